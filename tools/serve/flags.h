#pragma once

#include <optional>
#include <string>

#include "runnel/tools/serve/transports.h"

namespace runnel::tools {

/// The command line of `runnel serve`. docs/serving.md is its contract.
struct Flags {
  std::string model_name = "default";
  std::string model_base_path;
  std::string model_config_file;
  double file_system_poll_wait_seconds = 1;
  double model_config_file_poll_wait_seconds = 0;
  bool enable_model_warmup = true;
  int num_request_iterations_for_warmup = 1;

  bool enable_batching = false;
  std::string batching_parameters_file;
  std::string monitoring_config_file;
  bool enable_serialization_as_tensor_content = false;

  std::string host = "127.0.0.1";
  int port = 8500;
  int rest_api_port = 0;
  std::string grpc_socket_path;

  int threads = 0;
  int max_concurrent_requests = 0;  // Unless it is given, it depends on the batching.
  int max_queued_requests = 1024;
  double shutdown_timeout_seconds = 30;
  Limits limits;
  HttpOptions http;
};

/// Nothing if it has printed the help or the version. Logs the flags that have no effect. Throws
/// `UsageError`.
std::optional<Flags> parse_flags(int argc, char** argv);

}  // namespace runnel::tools
