// Which models to serve.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace runnel::tools {

struct ModelConfig {
  std::string name;
  /// A folder of numbered versions.
  std::string base_path;
  /// How many are served: the highest that load.
  size_t version_count = 1;
  /// Unless this is empty, other versions are ignored.
  std::set<int64_t> only_versions = {};
  std::map<std::string, int64_t> labels = {};

  friend bool operator==(const ModelConfig&, const ModelConfig&) = default;
};

/// Reads TensorFlow Serving's ModelServerConfig, as text. Throws on anything that it cannot honour.
std::vector<ModelConfig> read_config_file(const std::string& path);

}  // namespace runnel::tools
