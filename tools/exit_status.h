// How the command and its server end.
#pragma once

#include <stdexcept>

#include "absl/functional/function_ref.h"

namespace runnel::tools {

inline constexpr int kRefused = 1;
inline constexpr int kWrongUsage = 2;

/// The command line is wrong.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What `program` returns. If it throws, this prints why, and returns one of the two above.
int exit_status_of(absl::FunctionRef<int()> program);

}  // namespace runnel::tools
