// Sums of chosen rows of a dense matrix. Integers wrap around on overflow.
#pragma once

#include "runnel/core/data.h"
#include "runnel/core/device.h"

namespace runnel::kernels {

Shape sparse_product_shape(const Shape& a, const Shape& b, bool transpose_a, bool transpose_b);
Tensor sparse_dense_matmul(const Device& device, const SparseTensor& a, const Tensor& b,
                           bool transpose_a, bool transpose_b);

/// What a segment's sum is divided by: 1, its number of rows, or the root of that.
enum class Pooling { sum, mean, sqrt_n };

/// Pools the rows `indices` of `data` by their sorted `segment_ids`. If `segments` is `unknown`,
/// the result ends with the last id.
Tensor pool_rows(const Device& device, const Tensor& data, const Tensor& indices,
                 const Tensor& segment_ids, int64_t segments, Pooling pooling);

}  // namespace runnel::kernels
