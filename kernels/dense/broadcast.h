// Broadcasting as NumPy does it, and its inverse.
#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

/// The shape of an elementwise result. Throws if the shapes do not broadcast.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// `x` repeated to fill `shape`; `x` itself if it has that shape. Works on every dtype.
Tensor broadcast_to(const Device& device, Tensor x, const Shape& shape);

/// Sums `x` over the axes along which a tensor of `shape` would be repeated to match it.
Tensor sum_to_shape(const Device& device, Tensor x, const Shape& shape);

}  // namespace runnel::kernels
