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

  std::string host = "127.0.0.1";
  int port = 8500;
  int rest_api_port = 0;

  int threads = 0;
  int max_concurrent_requests = 0;
  int max_queued_requests = 1024;
  double shutdown_timeout_seconds = 30;
  Limits limits;
  HttpOptions http;
};

/// Nothing if it has printed the help or the version. Throws `UsageError`.
std::optional<Flags> parse_flags(int argc, char** argv);

}  // namespace runnel::tools
