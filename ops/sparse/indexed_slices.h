// IndexedSlices in a graph: some rows of a dense tensor, as the gradient of a gather is. `add_n`
// and `cast` keep them sparse too. Any other op converts them, and may warn.
#pragma once

#include <functional>

#include "runnel/core/operand.h"

namespace runnel {

/// Slices in which `values[i]` adds to the row `indices[i]` of zeros of `dense_shape`.
Value indexed_slices(const Operand& indices, const Operand& values, const Operand& dense_shape);

/// `scalar * x`, which stays IndexedSlices if `x` is.
Value scalar_mul(const Operand& scalar, const Operand& x);

/// Slices with each index once, in order of first appearance, and repeated rows summed.
Value deduplicate(const Operand& slices);

/// Applies an elementwise function to the rows that slices list, after summing repeated ones. The
/// other rows stay zero, so if the function keeps 0 as it is, this is the function of the dense
/// tensor. A dense `x` is passed to it whole.
Value map_slices(const std::function<Value(const Value&)>& function, const Operand& x);

/// Slices as a dense value. Asking for it says that the cost is accepted, so there is no warning.
/// A dense value is returned as it is.
Value densify(const Operand& slices);

}  // namespace runnel
