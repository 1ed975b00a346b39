// Applying a function to each element. The function is compiled once for each type, as a loop over
// contiguous rows; broadcasting, threads and fusion are built around that loop.
#pragma once

#include <span>

#include "runnel/core/device.h"
#include "runnel/kernels/dense/row_function.h"

namespace runnel::kernels {

inline constexpr int kMostOperands = 3;

struct RowKernel {
  RowFunction function = nullptr;
  DType result = float32;
};

/// Applies the kernel to operands that broadcast together. One that nothing else holds may become
/// the result.
Tensor map_elements(const Device& device, RowKernel kernel, std::span<Tensor> operands);

/// Adds two rows of a numeric type.
RowFunction add_row(DType dtype);

/// `sum + term`, of one shape and numeric type, in place if nothing else holds `sum`.
Tensor add_same_shape(const Device& device, Tensor sum, Tensor term);

}  // namespace runnel::kernels
