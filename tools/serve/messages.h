// Failures and news, for the log and for clients. They quote names and paths that anybody may have
// chosen.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "runnel/io/files.h"

namespace runnel::tools {

/// What `action` returns, or the status of whatever it throws: no request or model ends the server.
template <class Result, class Action>
absl::StatusOr<Result> guarded(Action&& action) {
  return internal::catching<absl::StatusOr<Result>>(action, absl::StatusCode::kInternal);
}

/// Writes the text to standard error as one line: line breaks become spaces, and other control
/// characters are escaped. Any thread may call it.
void log_line(std::string_view text);

/// Such as "NOT_FOUND: There is no model".
std::string with_code(const absl::Status& status);

/// The status's message as valid UTF-8, less its middle if it would not fit a gRPC header.
std::string message_for_client(const absl::Status& status);

}  // namespace runnel::tools
