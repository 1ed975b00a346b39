// Winograd's algorithm F(2 x 2, 3 x 3), as in Lavin and Gray, "Fast Algorithms for Convolutional
// Neural Networks" (2016). A square of 2 x 2 results takes 16 multiplications in place of 36.
#pragma once

#include "runnel/kernels/dense/convolution.h"

namespace runnel::kernels {

/// Fills `result` as `convolve` would, or returns false and leaves it unspecified. It declines the
/// shapes that it would not speed up, and infinities, as its differences would turn those into NaN.
bool convolve_by_winograd(const Device& device, const Slides& slides, const Tensor& images,
                          const Tensor& filters, const Epilogue& epilogue, Tensor& result);

}  // namespace runnel::kernels
