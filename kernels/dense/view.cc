#include "runnel/kernels/dense/view.h"

namespace runnel::internal {

bool View::is_contiguous() const {
  int64_t stride = 1;
  for (int axis = shape.rank(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] != 1 && layout.strides[axis] != stride) return false;
  }
  return true;
}

View View::broadcast(const Shape& to) const {
  View view = *this;
  view.shape = to;
  for (int axis = 0; axis < to.rank(); ++axis) {
    const int old = axis - (to.rank() - shape.rank());
    view.layout.strides[axis] = old < 0 || shape[old] == 1 ? 0 : layout.strides[old];
  }
  return view;
}

View View::narrowed(int axis, int64_t start, int64_t size) const {
  View view = *this;
  view.shape[axis] = size;
  view.layout.offset += start * layout.strides[axis];
  return view;
}

std::optional<View> View::reshaped(const Shape& to) const {
  View view = *this;
  view.shape = to;
  view.layout.strides = kernels::Layout::of(to).strides;
  if (is_contiguous()) return view;
  // Otherwise only axes of size 1 can come and go.
  int old = 0;
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (to[axis] == 1) continue;
    while (shape[old] == 1) ++old;
    if (shape[old] != to[axis]) return std::nullopt;
    view.layout.strides[axis] = layout.strides[old++];
  }
  return view;
}

Shape Tiling::local(Shape shape) const {
  for (int axis = 0; axis < axes(); ++axis) shape[axis] = axis + 1 < axes() ? 1 : rows;
  return shape;
}

std::optional<View> Tiling::rows_of(View whole) const {
  std::optional<int64_t> stride;
  int64_t rows_within = 1;
  for (int axis = axes(); axis-- > 0; rows_within *= leading[axis]) {
    if (leading[axis] == 1) continue;
    if (!stride) stride = whole.layout.strides[axis];
    if (whole.layout.strides[axis] != *stride * rows_within) return std::nullopt;
  }
  whole.shape = local(whole.shape);
  whole.layout.strides[axes() - 1] = stride.value_or(0);
  whole.row_bytes = stride.value_or(0) * whole.element_bytes();
  whole.is_partial = true;
  return whole;
}

}  // namespace runnel::internal
