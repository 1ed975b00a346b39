#include "runnel/tools/serve/config.h"

#include <algorithm>

#include "runnel/io/files.h"
#include "runnel/io/model_file.h"
#include "runnel/tools/serve/serving.pb.h"

namespace runnel::tools {
namespace {

ModelConfig from_proto(const proto::ModelServerConfig::Model& model) {
  if (model.name().empty()) fail("A config has no name.");
  if (model.base_path().empty()) fail("The model '", model.name(), "' has no base_path.");
  if (!model.model_platform().empty() && model.model_platform() != "tensorflow") {
    fail("The model_platform of '", model.name(), "' must be 'tensorflow', but is '",
         model.model_platform(), "'.");
  }
  ModelConfig config = {.name = model.name(), .base_path = model.base_path()};
  const proto::ModelServerConfig::Policy& policy = model.model_version_policy();
  config.version_count = policy.has_all() || policy.has_specific()
                             ? SIZE_MAX
                             : std::max<size_t>(policy.latest().num_versions(), 1);
  for (const int64_t version : policy.specific().versions()) config.only_versions.insert(version);
  if (policy.has_specific() && config.only_versions.empty()) {
    fail("The policy 'specific' of '", model.name(), "' lists no versions.");
  }
  for (const auto& label : model.version_labels()) config.labels[label.key()] = label.value();
  return config;
}

}  // namespace

std::vector<ModelConfig> read_config_file(const std::string& path) {
  proto::ModelServerConfig file;
  const std::string problem =
      internal::parse_text(internal::read_file(path), file, /*skip_unknown_fields=*/false);
  if (!problem.empty()) fail(path, ", ", problem);
  // An empty file is more likely to be half written than to mean that nothing is served.
  if (!file.has_model_config_list()) fail(path, " has no model_config_list.");

  std::vector<ModelConfig> configs;
  std::set<std::string> names;
  for (const auto& model : file.model_config_list().config()) {
    configs.push_back(internal::concerning(path, [&] { return from_proto(model); }));
    if (!names.insert(model.name()).second) fail(path, " lists '", model.name(), "' twice.");
  }
  return configs;
}

}  // namespace runnel::tools
