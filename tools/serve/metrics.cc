#include "runnel/tools/serve/metrics.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "runnel/tools/json_values.h"

namespace runnel::tools {
namespace {

constexpr const char* kCount = ":tensorflow:serving:request_count";
constexpr const char* kLatency = ":tensorflow:serving:request_latency";

// In microseconds.
double upper_bound(int bucket) { return 10 * std::pow(1.8, bucket); }

std::string model_label(const std::string& name) {
  return absl::StrFormat(
      R"(model_name="%s")",
      absl::StrReplaceAll(as_utf8(name), {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}));
}

}  // namespace

void Metrics::record(const Labels& labels, absl::StatusCode outcome,
                     std::chrono::duration<double, std::micro> time) {
  const std::string model = model_label(labels.model);
  const std::lock_guard guard(mutex_);
  ++counts_[absl::StrFormat(R"(%s,status="%s")", model, absl::StatusCodeToString(outcome))];
  if (outcome != absl::StatusCode::kOk) return;
  Histogram& latency = latencies_[absl::StrFormat(R"(%s,API="%s",entrypoint="%s")", model,
                                                  labels.api, labels.entrypoint)];
  int bucket = 0;
  while (bucket < kBuckets - 1 && time.count() > upper_bound(bucket)) ++bucket;
  ++latency.counts[bucket];
  latency.sum += time.count();
}

std::string Metrics::text() const {
  const std::lock_guard guard(mutex_);
  std::string text = absl::StrFormat("# TYPE %s counter\n", kCount);
  for (const auto& [labels, count] : counts_) {
    absl::StrAppendFormat(&text, "%s{%s} %d\n", kCount, labels, count);
  }
  absl::StrAppendFormat(&text, "# TYPE %s histogram\n", kLatency);
  for (const auto& [labels, latency] : latencies_) {
    int64_t count = 0;
    for (int bucket = 0; bucket < kBuckets; ++bucket) {
      count += latency.counts[bucket];
      const std::string bound =
          bucket < kBuckets - 1 ? absl::StrFormat("%g", upper_bound(bucket)) : "+Inf";
      absl::StrAppendFormat(&text, "%s_bucket{%s,le=\"%s\"} %d\n", kLatency, labels, bound, count);
    }
    absl::StrAppendFormat(&text, "%s_sum{%s} %.0f\n", kLatency, labels, latency.sum);
    absl::StrAppendFormat(&text, "%s_count{%s} %d\n", kLatency, labels, count);
  }
  return text;
}

}  // namespace runnel::tools
