// TensorFlow Serving's config files, which are protobuf text. Reading one throws on anything that
// cannot be honoured.
#pragma once

#include <chrono>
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
  bool asks_for_logging = false;

  friend bool operator==(const ModelConfig&, const ModelConfig&) = default;
};

std::vector<ModelConfig> read_config_file(const std::string& path);

struct BatchingConfig {
  int64_t max_rows = 0;
  /// How long a batch that is not full waits for more requests.
  std::chrono::microseconds timeout = {};
  int threads = 0;
  bool pads = false;
};

/// An empty path gives the defaults. It logs the fields that have no effect.
BatchingConfig read_batching_file(const std::string& path);

/// The route of the Prometheus metrics, or nothing if they are off.
std::string read_monitoring_file(const std::string& path);

}  // namespace runnel::tools
