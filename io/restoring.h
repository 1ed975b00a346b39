#pragma once

#include "runnel/ops/state/variables.h"

namespace runnel::internal {

/// Gives back a value that a checkpoint has under `key`. Throws unless it fits the variable.
inline Tensor checked_for(const Variable& variable, const std::string& key, Tensor value) {
  if (value.dtype() != variable.dtype() || !value.shape().refines(variable.shape())) {
    fail("The checkpoint's '", key, "' is ", value.dtype(), " of shape ", value.shape(),
         ", but the variable ", variable.name(), " is ", variable.dtype(), " of shape ",
         variable.shape(), ".");
  }
  return value;
}

}  // namespace runnel::internal
