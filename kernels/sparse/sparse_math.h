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

Shape sparse_reduced_shape(const Shape& shape, const Tensor& axes, bool keep_dims);
Tensor sparse_reduce_sum(const Device& device, const SparseTensor& x, const Tensor& axes,
                         bool keep_dims);

}  // namespace runnel::kernels
