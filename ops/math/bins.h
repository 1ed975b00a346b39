// Sorting numbers into bins, and counting them.
#pragma once

#include <vector>

#include "runnel/core/operand.h"

namespace runnel {

enum class Side { left, right };

/// Where each of `values` would go in its row of `sorted`, to the left or the right of its equals.
/// Both are matrices with as many rows. The result is int32, of the shape of `values`.
Value searchsorted(const Operand& sorted, const Operand& values, Side side = Side::left);

/// For each element, how many of the rising `boundaries` are no greater, as int32.
Value bucketize(const Operand& x, const std::vector<float>& boundaries);

/// How often each of 0 to `size` - 1 is among the integers `x`, as int32. Others are left out.
Value bincount(const Operand& x, const Operand& size);

}  // namespace runnel
