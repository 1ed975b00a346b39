// Notes and errors.
#pragma once

#include <string>
#include <vector>

#include "common/status.h"

namespace classify {

using examples::or_throw;

/// Writes to standard error, naming our flags where the library names members of `CsvFormat`.
void print_message(std::string message);

template <class... Pieces>
void note(const Pieces&... pieces) {
  print_message(runnel::to_string("note: ", pieces...));
}

/// The first few texts, in quotes and safe to print.
std::string listed(const std::vector<std::string>& texts);

}  // namespace classify
