#pragma once

#include "runnel/io/checkpoint.h"
#include "runnel/io/checkpoint_slices.h"
#include "runnel/io/files.h"
#include "runnel/ops/state/variables.h"

namespace runnel::internal {

/// A checkpoint's tensor, or the `slice_named` of it. Throws unless that is there, undamaged, and
/// fits the variable.
inline Tensor read_for_variable(const CheckpointReader& checkpoint, const std::string& key,
                                const Variable& variable, const std::string& slice = "") {
  Tensor value = slice_named(slice, or_throw(checkpoint.read(key)));
  if (value.dtype() != variable.dtype() || !value.shape().refines(variable.shape())) {
    fail("The checkpoint's '", key, "' is ", value.dtype(), " of shape ", value.shape(),
         ", but the variable ", variable.name(), " is ", variable.dtype(), " of shape ",
         variable.shape(), ".");
  }
  return value;
}

}  // namespace runnel::internal
