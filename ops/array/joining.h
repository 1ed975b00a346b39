// Joining tensors along an axis, and taking them apart. A negative axis counts from the end.
#pragma once

#include <vector>

#include "runnel/core/operand.h"

namespace runnel {

/// Joins values whose other axes have the same sizes.
Value concat(const Operands& values, const Operand& axis);

/// Cuts `x` into equal parts, given their number as a literal, or into parts whose sizes a vector
/// lists. One of those sizes may be -1, for the rest. Parts along axis 0 are views.
std::vector<Value> split(const Operand& x, const Operand& count_or_sizes, const Operand& axis = 0);

/// Joins values of one shape along a new axis.
Value stack(const Operands& values, int64_t axis = 0);

/// The inverse of `stack`. Give `count` if the size of the axis is not known yet.
std::vector<Value> unstack(const Operand& x, int64_t axis = 0, int64_t count = unknown);

}  // namespace runnel
