#pragma once

#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>

#include "absl/status/status.h"

namespace runnel::tools {

/// Counts and times requests, under TensorFlow Serving's names. Any thread may use it.
class Metrics {
 public:
  /// A series is kept for ever, so none of these may be a client's own choice.
  struct Labels {
    std::string model;  // Empty unless the request named a model of the config.
    std::string api;
    std::string entrypoint;
  };

  /// Only an answered request's time counts.
  void record(const Labels& labels, absl::StatusCode outcome,
              std::chrono::duration<double, std::micro> time = {});

  /// In Prometheus's text format.
  std::string text() const;

 private:
  static constexpr int kBuckets = 34;  // The last has no bound.

  struct Histogram {
    std::array<int64_t, kBuckets> counts = {};
    double sum = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::pair<std::string, absl::StatusCode>, int64_t> counts_;  // By model and outcome.
  std::map<std::tuple<std::string, std::string, std::string>, Histogram> latencies_;  // By labels.
};

}  // namespace runnel::tools
