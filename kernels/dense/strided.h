// Copying between regular patterns of elements. Slices, transposes, pads, reversals and joins are
// all this one operation.
#pragma once

#include <array>

#include "runnel/core/device.h"

namespace runnel::kernels {

/// Where the elements of some shape lie in a tensor: position p is at offset + sum(p * strides).
struct Layout {
  /// The row-major layout. All strides are 0 if the shape is not known.
  static Layout of(const Shape& shape);

  int64_t offset = 0;
  std::array<int64_t, Shape::kMaxRank> strides{};
};

/// A shape seen from one axis: the product of the sizes before it, its size, and that of the rest.
struct OuterAxisInner {
  OuterAxisInner(const Shape& shape, int axis) : size(shape[axis]) {
    for (int i = 0; i < axis; ++i) outer *= shape[i];
    for (int i = axis + 1; i < shape.rank(); ++i) inner *= shape[i];
  }

  int64_t outer = 1;
  int64_t size;
  int64_t inner = 1;
};

/// Calls `function<T>()` with a type that copies like the dtype, so that dtypes of one size share
/// their code.
template <class Function>
decltype(auto) dispatch_size(DType dtype, Function&& function) {
  if (dtype == string) return function.template operator()<std::string>();
  if (size_of(dtype) == 4) return function.template operator()<std::array<std::byte, 4>>();
  if (size_of(dtype) == 8) return function.template operator()<std::array<std::byte, 8>>();
  return function.template operator()<std::byte>();
}

// The layouts are not checked, and the tensors must have one dtype.

/// The elements of `x` that the layout picks; a view if they are contiguous.
Tensor read_strided(const Device& device, const Tensor& x, const Layout& layout,
                    const Shape& shape);

void copy_strided(const Device& device, const Shape& shape, const Tensor& from,
                  const Layout& from_layout, Tensor& to, const Layout& to_layout);

/// Adds the floats `from` to the elements of `to` that the layout picks.
void add_strided(const Device& device, const Tensor& from, Tensor& to, const Layout& to_layout);

}  // namespace runnel::kernels
