// The answers to requests. They work on strings, and know nothing of sockets or threads. Any number
// of threads may call them at once.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runnel/runtime/session.h"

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
};

/// Whether the method runs a model. The others are always answered quickly.
bool is_grpc_predict(std::string_view method);

/// Takes a method's full path and a serialized request, which may be compressed, and gives the
/// serialized reply. `options` has the call's deadline and cancellation.
absl::StatusOr<std::string> answer_grpc(const Service& service, std::string_view method,
                                        std::string_view request, RunOptions options = {});

struct RestRequest {
  std::string method;
  std::string path;  // Decoded, and with no query.
  std::string body = {};
  bool is_compressed = false;  // By gzip or zlib.
};

struct RestReply {
  int status = 200;
  std::string body;  // JSON.
};

RestReply answer_rest(const Service& service, const RestRequest& request, RunOptions options = {});

/// The reply that stands for a failure.
RestReply rest_error(const absl::Status& status);

}  // namespace runnel::tools
