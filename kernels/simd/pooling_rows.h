// Pooling, and its gradients, for some windows that lie side by side.
#pragma once

#include <cstdint>

#include "runnel/kernels/levels.h"

namespace runnel::kernels {

/// Offsets are those of a pixel's first channel.
struct WindowRow {
  int64_t count;     // Of windows.
  int64_t pooled;    // The offset of the first one's result.
  int64_t top_left;  // The offset of the first pixel in the first row that the windows cover.
  int64_t height;    // The rows that they cover.
  int64_t left;      // The column where the first one starts, which is negative in the padding.
  int64_t window, stride, image_width, channels;
};

/// See dense/convolution.h for what each computes. Those of one operand ignore the other.
template <class T>
struct PoolingKernels {
  using Function = void (*)(const WindowRow& row, const T* images, const T* values, T* out);
  Function avg_pool, avg_unpool, max_pool, pick_at_maxima, add_at_maxima;
};

}  // namespace runnel::kernels
