// Fourier transforms of real signals, along the last axis. Shapes and types are not checked.
#pragma once

#include <utility>

#include "runnel/core/device.h"

namespace runnel::kernels {

/// The real and imaginary parts of the first n / 2 + 1 frequencies of each row of n > 0 floats.
std::pair<Tensor, Tensor> real_fourier(const Device& device, const Tensor& signals);

/// Its inverse, for rows of `length`.
Tensor inverse_real_fourier(const Device& device, const Tensor& real, const Tensor& imaginary,
                            int64_t length);

}  // namespace runnel::kernels
