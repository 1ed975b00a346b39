#include "runnel/tools/exit_status.h"

#include <iostream>

#include "runnel/io/files.h"

namespace runnel::tools {

int exit_status_of(absl::FunctionRef<int()> program) {
  try {
    const auto result = internal::catching<absl::StatusOr<int>>(program);
    if (result.ok()) return *result;
    std::cerr << "runnel: " << absl::StatusCodeToString(result.status().code()) << ": "
              << result.status().message() << '\n';
    return kRefused;
  } catch (const UsageError& error) {
    std::cerr << error.what() << "\nRun with --help for more information.\n";
    return kWrongUsage;
  }
}

}  // namespace runnel::tools
