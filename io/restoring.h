#pragma once

#include "runnel/io/checkpoint.h"
#include "runnel/io/files.h"
#include "runnel/ops/state/variables.h"

namespace runnel::internal {

/// A checkpoint's tensor. Throws unless it is there, whole, and fits the variable.
inline Tensor read_for_variable(const CheckpointReader& checkpoint, const std::string& key,
                                const Variable& variable) {
  Tensor value = or_throw(checkpoint.read(key));
  if (value.dtype() != variable.dtype() || !value.shape().refines(variable.shape())) {
    fail("The checkpoint's '", key, "' is ", value.dtype(), " of shape ", value.shape(),
         ", but the variable ", variable.name(), " is ", variable.dtype(), " of shape ",
         variable.shape(), ".");
  }
  return value;
}

}  // namespace runnel::internal
