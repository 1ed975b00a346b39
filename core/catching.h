// From exceptions to statuses.
#pragma once

#include <optional>

#include "runnel/core/error.h"

namespace runnel::internal {

/// In a `catch` block, the exception as an `Error`. A failed allocation is RESOURCE_EXHAUSTED. Any
/// other standard exception gets the code `otherwise` or, if there is none, is rethrown.
Error current_error(std::optional<absl::StatusCode> otherwise = {});

/// What `action` returns, or the status of `current_error`. `Result` is a Status or a StatusOr.
template <class Result, class Action>
Result catching(Action&& action, std::optional<absl::StatusCode> otherwise = {}) {
  try {
    return action();
  } catch (const std::exception&) {
    return current_error(otherwise).status();
  }
}

}  // namespace runnel::internal
