// Reading a tensor by index.
#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

/// Throws unless every index is below `limit`, and not negative unless that is allowed.
void check_indices(const Tensor& indices, int64_t limit, bool allow_negative = false);

/// int32 or int64 as int64.
Tensor widened(const Device& device, const Tensor& integers);

/// Asks for the start of a row to be brought into the cache; the hardware follows a longer one.
inline void prefetch_row(const std::byte* row, int64_t bytes) {
  for (int64_t line = 0; line < std::min<int64_t>(bytes, 512); line += 64) {
    __builtin_prefetch(row + line);
  }
}

/// The shape of a gather's result. Negative axes count from the end: `axis` of the parameters', and
/// `batch_dims` of the indices'. Throws if the arguments do not fit together.
Shape gather_shape(const Shape& params, const Shape& indices, int64_t axis, int64_t batch_dims);

/// A copy of the slices of `params` at `indices`. Throws if an index is out of range.
Tensor gather(const Device& device, const Tensor& params, const Tensor& indices, int64_t axis = 0,
              int64_t batch_dims = 0);

// In the rest, the last axis of `indices` holds positions along the first axes of `shape`.

/// The shape of the slices at all those positions. Throws if there are too few axes.
Shape gather_nd_shape(const Shape& shape, const Shape& indices);

/// `shape` with its first `depth` axes merged, so that each such slice is a row.
Shape as_rows(const Shape& shape, int64_t depth);

/// The row of each position, as int64. Throws if one is out of range.
Tensor flatten_positions(const Device& device, const Tensor& indices, const Shape& shape);

}  // namespace runnel::kernels
