// Combining elements along axes. The order of combining depends on the shape alone.
#pragma once

#include <bitset>

#include "runnel/core/device.h"

namespace runnel::kernels {

using AxisSet = std::bitset<Shape::kMaxRank>;

/// For bools, the minimum is "all" and the maximum is "any".
enum class Reduction { sum, mean, product, maximum, minimum };

/// `x` reduced over `axes`, which stay with size 1.
Tensor reduce(const Device& device, Tensor x, AxisSet axes, Reduction how);

/// The position of the first maximum or minimum along an axis that is not empty, as `dtype`, which
/// must be able to hold it.
Tensor arg_extreme(const Device& device, const Tensor& x, int axis, Reduction how, DType dtype);

/// The running sums or products along an axis.
Tensor accumulate(const Device& device, const Tensor& x, int axis, Reduction how, bool exclusive,
                  bool reverse);

}  // namespace runnel::kernels
