#include "runnel/tools/serve/metrics.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "runnel/tools/json_values.h"

namespace runnel::tools {
namespace {

constexpr const char* kCount = ":tensorflow:serving:request_count";
constexpr const char* kLatency = ":tensorflow:serving:request_latency";

// The upper bound of the first bucket, in microseconds, and the ratio of each to the one before.
constexpr double kFirstBound = 10;
constexpr double kGrowth = 1.8;

std::string model_label(const std::string& name) {
  return absl::StrFormat(
      R"(model_name="%s")",
      absl::StrReplaceAll(as_utf8(name), {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}));
}

}  // namespace

void Metrics::record(const Labels& labels, absl::StatusCode outcome,
                     std::chrono::duration<double, std::micro> time) {
  const std::lock_guard guard(mutex_);
  ++counts_[std::pair(labels.model, outcome)];
  if (outcome != absl::StatusCode::kOk) return;
  Histogram& latency = latencies_[std::tuple(labels.model, labels.api, labels.entrypoint)];
  int bucket = 0;
  for (double bound = kFirstBound; bucket < kBuckets - 1 && time.count() > bound; ++bucket) {
    bound *= kGrowth;
  }
  ++latency.counts[bucket];
  latency.sum += time.count();
}

std::string Metrics::text() const {
  const std::lock_guard guard(mutex_);
  std::string text = absl::StrFormat("# TYPE %s counter\n", kCount);
  for (const auto& [key, count] : counts_) {
    absl::StrAppendFormat(&text, "%s{%s,status=\"%s\"} %d\n", kCount, model_label(key.first),
                          absl::StatusCodeToString(key.second), count);
  }
  absl::StrAppendFormat(&text, "# TYPE %s histogram\n", kLatency);
  for (const auto& [key, latency] : latencies_) {
    const auto& [model, api, entrypoint] = key;
    const std::string labels =
        absl::StrFormat(R"(%s,API="%s",entrypoint="%s")", model_label(model), api, entrypoint);
    int64_t count = 0;
    double bound = kFirstBound;
    for (int bucket = 0; bucket < kBuckets; ++bucket, bound *= kGrowth) {
      count += latency.counts[bucket];
      const std::string most = bucket < kBuckets - 1 ? absl::StrFormat("%g", bound) : "+Inf";
      absl::StrAppendFormat(&text, "%s_bucket{%s,le=\"%s\"} %d\n", kLatency, labels, most, count);
    }
    absl::StrAppendFormat(&text, "%s_sum{%s} %.0f\n", kLatency, labels, latency.sum);
    absl::StrAppendFormat(&text, "%s_count{%s} %d\n", kLatency, labels, count);
  }
  return text;
}

}  // namespace runnel::tools
