// Transposing a matrix a square of registers at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runnel/kernels/levels.h"

namespace runnel::kernels {

struct TransposeKernels {
  /// to[r * to_stride + c] = from[c * from_stride + r], for elements of any type of this size.
  void (*of_4_bytes)(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                     int64_t rows, int64_t columns);
};

}  // namespace runnel::kernels
