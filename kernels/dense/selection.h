// Finding elements by their values.
#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

struct Found {
  Tensor values;
  Tensor indices;
};

/// The distinct elements of a vector in order of first appearance, and each element's position
/// among them. Every NaN is distinct.
Found unique(const Device& device, const Tensor& x, DType index_dtype);

/// The `k` largest of each row, which must have that many, and their int32 positions. NaN counts as
/// the largest number.
Found top_k(const Device& device, const Tensor& x, int64_t k);

/// The positions of the elements that are true or not zero, as int64 of shape (count, rank).
Tensor nonzero_positions(const Device& device, const Tensor& x);

}  // namespace runnel::kernels
