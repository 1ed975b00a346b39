// Writing a tensor's rows by index.
#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

enum class Scatter { update, add, subtract, multiply, divide, maximum, minimum };

/// Changes the rows `indices` of `table`, which the caller must own, in order. `rows` has the shape
/// of `indices` followed by that of a row, or is a scalar. Throws, before anything is written, if a
/// type, shape or index is wrong. A float32 row that gets hundreds of terms is summed in double.
/// For bools, the maximum is "or".
void scatter_rows(const Device& device, Tensor& table, const Tensor& indices, const Tensor& rows,
                  Scatter how);

/// The same, but the rows of negative indices are dropped.
void scatter_segments(const Device& device, Tensor& table, const Tensor& indices,
                      const Tensor& rows, Scatter how);

}  // namespace runnel::kernels
