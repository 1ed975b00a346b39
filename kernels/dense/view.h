#pragma once

#include <optional>

#include "runnel/kernels/dense/strided.h"

namespace runnel::internal {

/// Where a value's elements lie in a schedule's storage. Slicing, broadcasting and transposing only
/// make another view.
struct View {
  /// All of a storage, in row-major order.
  static View of(int storage, DType dtype, const Shape& shape) {
    return {storage, dtype, shape, kernels::Layout::of(shape)};
  }

  int64_t byte_size() const { return shape.num_elements() * element_bytes(); }
  int64_t element_bytes() const { return static_cast<int64_t>(size_of(dtype)); }
  bool is_contiguous() const;

  View broadcast(const Shape& to) const;
  /// The `size` positions from `start` along an axis.
  View narrowed(int axis, int64_t start, int64_t size) const;
  /// Nothing if that would need a copy.
  std::optional<View> reshaped(const Shape& to) const;

  int storage;
  DType dtype;
  Shape shape;
  kernels::Layout layout;
  /// Whether it holds only the rows of one machine, which `shape` then counts.
  bool is_partial = false;
  /// If the storage holds all rows, how far apart they are.
  int64_t row_bytes = 0;
};

/// How machines share a batch. Its rows are the positions along the `leading` axes, and each
/// machine takes `rows` of them. With no such axes, one machine does all.
struct Tiling {
  int axes() const { return leading.rank(); }
  /// Whether a value of this shape has the batch's rows.
  bool covers(const Shape& shape) const { return axes() > 0 && shape.slice(0, axes()) == leading; }
  /// The shape of one machine's rows of such a value.
  Shape local(Shape shape) const;
  /// One machine's rows of such a value. Nothing if they are not evenly spaced.
  std::optional<View> rows_of(View whole) const;

  Shape leading = {};
  int64_t rows = 0;
};

}  // namespace runnel::internal
