// Reductions and softmax on raw, row-major memory and on the calling thread, for float and double.
// The kernels on tensors call these, and give the same bits.
#pragma once

#include <cstdint>

#include "runnel/kernels/levels.h"

namespace runnel::kernels {

// Rounding errors must not grow with a sum's length. So a long sum is cut into chunks, each is
// summed in the elements' type, and those sums are added in order, in double.

/// The terms in a chunk, if they are adjacent and if they are rows.
inline constexpr int64_t kElementsInChunk = 2048;
inline constexpr int64_t kRowsInChunk = 128;

/// Any size may be 0.
template <class T>
struct RowReductions {
  using OnRows = void (*)(const T* in, T* out, int64_t rows, int64_t width);

  /// These write one number for each row. NaN spreads, and the maximum of nothing is -infinity.
  OnRows sum, maximum;
  /// These write a row for each row. `out` may be `in`.
  OnRows softmax, log_softmax;

  /// Sums (outer, count, inner) to (outer, inner).
  void (*sum_middle)(const T* in, T* out, int64_t outer, int64_t count, int64_t inner);
  /// Sums the first `columns` of `rows` rows, which start `stride` apart.
  void (*sum_columns)(const T* in, T* out, int64_t rows, int64_t columns, int64_t stride);

  /// The loss of one row, whose softmax minus labels goes to `backprop`. That may be `logits`.
  /// A class whose label is 0 adds nothing to the loss, even if its logit is -infinity.
  T (*cross_entropy)(const T* logits, const T* labels, T* backprop, int64_t width);
  T (*sparse_cross_entropy)(const T* logits, int64_t label, T* backprop, int64_t width);
};

template <class T>
const RowReductions<T>& row_reductions() {
  return simd_kernels<RowReductions<T>>();
}

}  // namespace runnel::kernels
