// The sums and differences on either side of the products of dense/winograd.h, for one square.
#pragma once

#include <cstdint>

#include "runnel/kernels/levels.h"

namespace runnel::kernels {

/// A square has 16 terms for each channel. Term `i`'s channels start at `terms + i * step`.
struct WinogradKernels {
  /// Makes the terms of 4 x 4 pixels, which are listed row by row.
  void (*to_terms)(const float* const* pixels, int64_t channels, float* terms, int64_t step);
  /// Makes 2 x 2 pixels from their terms and a bias. Returns whether they are all finite.
  bool (*to_pixels)(const float* terms, int64_t step, const float* bias, int64_t channels,
                    float* const* pixels);
};

}  // namespace runnel::kernels
