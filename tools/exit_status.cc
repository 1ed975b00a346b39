#include "runnel/tools/exit_status.h"

#include <iostream>

#include "absl/status/statusor.h"
#include "runnel/core/catching.h"
#include "runnel/platform/printable.h"

namespace runnel::tools {

int exit_status_of(absl::FunctionRef<int()> program) {
  try {
    const auto result = internal::catching<absl::StatusOr<int>>(program);
    if (result.ok()) return *result;
    std::cerr << "runnel: " << absl::StatusCodeToString(result.status().code()) << ": "
              << internal::printable_lines(to_string(result.status().message())) << '\n';
    return kRefused;
  } catch (const UsageError& error) {
    std::cerr << internal::printable_lines(error.what())
              << "\nRun with --help for more information.\n";
    return kWrongUsage;
  }
}

}  // namespace runnel::tools
