// The answers to requests. They work on strings, and know nothing of sockets or threads. Any number
// of threads may call them at once.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runnel/runtime/session.h"
#include "runnel/tools/serve/messages.h"
#include "runnel/tools/serve/metrics.h"

namespace runnel::tools {

class Catalog;

/// On one request.
struct Limits {
  /// As it arrives, once it is decompressed, and once its tensors' last values are repeated.
  int64_t max_request_bytes = int64_t{64} << 20;
  int64_t max_reply_bytes = int64_t{256} << 20;
  int64_t max_run_bytes = int64_t{2} << 30;
  int max_json_depth = 32;
};

struct Service {
  const Catalog& catalog;
  Limits limits = {};
  /// Whether gRPC replies hold numbers as tensor_content.
  bool packs_outputs = false;
  /// The REST route of the metrics. Empty if they are not shown.
  std::string metrics_path = {};
  mutable Metrics metrics = {};
};

using Clock = std::chrono::steady_clock;

/// What `answer(labels)` returns or throws, which is recorded under the labels that it leaves. If
/// it is cancelled after `deadline`, it is recorded as late.
template <class Answer>
absl::StatusOr<std::string> measured(const Service& service, Metrics::Labels labels, Answer answer,
                                     Clock::time_point deadline = Clock::time_point::max()) {
  const Clock::time_point start = Clock::now();
  auto reply = guarded<std::string>([&] { return answer(labels); });
  const Clock::time_point end = Clock::now();
  const bool is_late = absl::IsCancelled(reply.status()) && end > deadline;
  service.metrics.record(
      labels, is_late ? absl::StatusCode::kDeadlineExceeded : reply.status().code(), end - start);
  return reply;
}

/// The other gRPC methods are always answered quickly.
bool runs_a_model(std::string_view method);

/// Takes a method's full path and a serialized request, which may be compressed, and gives the
/// serialized reply. `options` has the call's deadline and cancellation.
absl::StatusOr<std::string> answer_grpc(const Service& service, std::string_view method,
                                        std::string_view request, RunOptions options = {});

struct RestRequest {
  std::string method;
  std::string path;  // Decoded, and with no query.
  std::string body = {};
  bool is_compressed = false;  // By gzip or zlib.
  /// When the transport will cancel it for taking too long.
  Clock::time_point deadline = Clock::time_point::max();
};

struct RestReply {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
};

RestReply answer_rest(const Service& service, const RestRequest& request, RunOptions options = {});

/// The reply that stands for a failure.
RestReply rest_error(const absl::Status& status);

}  // namespace runnel::tools
