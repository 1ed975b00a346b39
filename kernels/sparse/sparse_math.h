// Arithmetic on sparse tensors. Integers wrap around on overflow.
#pragma once

#include "runnel/core/data.h"
#include "runnel/core/device.h"

namespace runnel::kernels {

/// Merges two lists of entries. Where both have an index, the sum is kept if it is at least as
/// large as the scalar `threshold`.
SparseTensor sparse_add(const Device& device, const SparseTensor& a, const SparseTensor& b,
                        const Tensor& threshold);

/// The value that `x` has at each of `indices`, or zero. Both lists are in row-major order.
Tensor values_at(const Device& device, const SparseTensor& x, const Tensor& indices);

/// The shape of a sum. Throws unless the two are compatible.
Shape same_shape(const Shape& a, const Shape& b);

Tensor add_to_dense(const Device& device, const SparseTensor& x, Tensor dense);

Shape sparse_product_shape(const Shape& a, const Shape& b, bool transpose_a, bool transpose_b);
Tensor sparse_dense_matmul(const Device& device, const SparseTensor& a, const Tensor& b,
                           bool transpose_a, bool transpose_b);

Shape sparse_reduced_shape(const Shape& shape, const Tensor& axes, bool keep_dims);
Tensor sparse_reduce_sum(const Device& device, const SparseTensor& x, const Tensor& axes,
                         bool keep_dims);

/// What a segment's sum is divided by: 1, its number of rows, or the root of that.
enum class Pooling { sum, mean, sqrt_n };

/// Pools the rows `indices` of `data` by their sorted `segment_ids`. If `segments` is `unknown`,
/// the result ends with the last id.
Tensor pool_rows(const Device& device, const Tensor& data, const Tensor& indices,
                 const Tensor& segment_ids, int64_t segments, Pooling pooling);

}  // namespace runnel::kernels
