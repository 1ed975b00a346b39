// Reading, saving and running return a status. In the examples, any failure ends the program.
#pragma once

#include "absl/status/statusor.h"
#include "runnel/core/error.h"

namespace examples {

inline void or_throw(const absl::Status& status) {
  if (!status.ok()) throw runnel::Error(status);
}

template <class T>
T or_throw(absl::StatusOr<T> result) {
  or_throw(result.status());
  return *std::move(result);
}

}  // namespace examples
