#pragma once

#include "runnel/tools/serve/connection.h"

namespace runnel::tools {

/// Answers a connection's HTTP requests, one after another, until it is to be closed.
void answer_requests(Connection& connection, const Service& service, Workers& workers,
                     std::chrono::milliseconds timeout);

}  // namespace runnel::tools
