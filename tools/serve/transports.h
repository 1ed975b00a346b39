// The two ways in. Only their sources include gRPC and cpp-httplib.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "runnel/tools/serve/service.h"
#include "runnel/tools/serve/workers.h"

namespace runnel::tools {

struct Address {
  std::string host;
  int port = 0;

  /// HOST:PORT, with an IPv6 host in brackets.
  std::string text() const {
    const bool is_v6 = host.find(':') != std::string::npos;
    return (is_v6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
  }
};

/// Serves on threads of its own until it is destroyed, which waits for the requests in flight.
class Transport {
 public:
  virtual ~Transport() = default;
  /// Takes no more requests, and gives those in flight until the deadline. It does not wait.
  /// Without it, they get no time at all.
  virtual void finish_by(Clock::time_point deadline) = 0;
};

struct HttpOptions {
  /// For a request to arrive and be answered, and again for its reply to be taken.
  std::chrono::milliseconds timeout{30'000};
  size_t max_connections = 512;
};

// These throw if the address cannot be had. The service and the workers must outlive the result.

/// Takes HOST:PORT or unix:PATH.
std::unique_ptr<Transport> serve_grpc(const std::string& address, const Service& service,
                                      Workers& workers);
std::unique_ptr<Transport> serve_http(const Address& address, const Service& service,
                                      Workers& workers, const HttpOptions& options);

}  // namespace runnel::tools
