// Notes and errors.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/core/error.h"

namespace classify {

/// Writes to standard error, naming our flags where the library names members of `CsvFormat`.
void print_message(std::string message);

template <class... Pieces>
void note(const Pieces&... pieces) {
  print_message(runnel::to_string("note: ", pieces...));
}

/// The first few texts, in quotes and safe to print.
std::string listed(const std::vector<std::string>& texts);

/// Reading and running return a status. Here any failure ends the program.
template <class T>
T or_throw(absl::StatusOr<T> result) {
  if (!result.ok()) throw runnel::Error(result.status());
  return *std::move(result);
}

}  // namespace classify
