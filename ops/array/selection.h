// Ops that pick elements by their values.
#pragma once

#include <vector>

#include "runnel/core/operand.h"

namespace runnel {

/// Elements, and where they stand.
struct Selection {
  Value values;
  Value indices;
};

/// The distinct elements of a vector in order of first appearance, and for each element of `x` its
/// position among them.
Selection unique(const Operand& x, DType index_dtype = int32);

/// The `k` largest elements along the last axis, largest first. Of equals, the earlier comes first.
Selection top_k(const Operand& x, const Operand& k = 1);

/// The positions of the elements that are true or not zero, as int64 of shape (count, rank).
Value where(const Operand& condition);

/// The slices of `x` at which `mask` is true. The shape of `mask` starts that of `x`.
Value boolean_mask(const Operand& x, const Operand& mask);

/// Adds a last axis that is true at the positions below each length. By default it is as long as
/// the greatest length.
Value sequence_mask(const Operand& lengths);
Value sequence_mask(const Operand& lengths, const Operand& max_length);

/// Result i holds, in order, the slices of `data` whose entry in `partitions` is i.
std::vector<Value> dynamic_partition(const Operand& data, const Operand& partitions, int64_t count);

/// Interleaves slices: row `indices[m][i]` of the result is `data[m][i]`. Of repeats the last wins,
/// and rows that no index names are zeros.
Value dynamic_stitch(const Operands& indices, const Operands& data);

}  // namespace runnel
