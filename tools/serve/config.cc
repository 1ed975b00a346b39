#include "runnel/tools/serve/config.h"

#include <algorithm>

#include "runnel/io/files.h"
#include "runnel/io/model_file.h"
#include "runnel/platform/machine.h"
#include "runnel/tools/serve/messages.h"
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
  config.asks_for_logging = model.has_logging_config();
  return config;
}

template <class Message>
Message read_text(const std::string& path) {
  Message message;
  if (path.empty()) return message;
  const std::string problem =
      internal::parse_text(internal::read_file(path), message, /*skip_unknown_fields=*/false);
  if (!problem.empty()) fail(path, ", ", problem);
  return message;
}

}  // namespace

std::vector<ModelConfig> read_config_file(const std::string& path) {
  const auto file = read_text<proto::ModelServerConfig>(path);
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

BatchingConfig read_batching_file(const std::string& path) {
  const auto file = read_text<proto::BatchingParameters>(path);
  const auto within = [&](const char* name, int64_t value, int64_t least, int64_t most) {
    if (value < least || value > most) {
      fail(path, ": ", name, " must be from ", least, " to ", most, ", but is ", value, ".");
    }
    return value;
  };
  BatchingConfig config = {
      .max_rows = 1000,
      .timeout = std::chrono::microseconds(
          within("batch_timeout_micros", file.batch_timeout_micros().value(), 0, 60'000'000)),
      .threads = internal::available_cores(),
      .pads = file.pad_variable_length_inputs()};
  if (file.has_max_batch_size()) {
    config.max_rows = within("max_batch_size", file.max_batch_size().value(), 1, INT32_MAX);
  }
  if (file.enable_large_batch_splitting().value() && file.has_max_execution_batch_size()) {
    config.max_rows =
        within("max_execution_batch_size", file.max_execution_batch_size().value(), 1, INT32_MAX);
  }
  if (file.has_num_batch_threads()) {
    config.threads =
        static_cast<int>(within("num_batch_threads", file.num_batch_threads().value(), 1, 1024));
  }
  if (!file.allowed_batch_sizes().empty()) {
    log_line("allowed_batch_sizes has no effect: a batch may have any size.");
  }
  if (file.has_max_enqueued_batches()) {
    log_line("max_enqueued_batches has no effect: --max_queued_requests bounds the queue.");
  }
  return config;
}

std::string read_monitoring_file(const std::string& path) {
  const auto file = read_text<proto::MonitoringConfig>(path);
  if (!file.prometheus_config().enable()) return "";
  const std::string& route = file.prometheus_config().path();
  if (route.empty()) return "/monitoring/prometheus/metrics";
  if (!route.starts_with('/')) fail(path, ": The path must start with /, but is '", route, "'.");
  return route;
}

}  // namespace runnel::tools
