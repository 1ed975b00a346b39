// Reading and copying elements without knowing their C++ type.
#pragma once

#include <algorithm>
#include <cstring>

#include "runnel/core/dispatch.h"
#include "runnel/core/tensor.h"

namespace runnel {

/// Copies `count` elements between tensors of one type. Offsets are in elements, and unchecked.
inline void copy_elements(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset,
                          int64_t count) {
  if (from.dtype() == string) {
    std::copy_n(from.data<std::string>() + from_offset, count,
                to.mutable_data<std::string>() + to_offset);
  } else {
    const size_t size = size_of(from.dtype());
    std::memcpy(to.mutable_data() + to_offset * size, from.data() + from_offset * size,
                count * size);
  }
}

/// The total length of `count` strings from `offset` on, unchecked. It is 0 for any other type.
inline double text_bytes(const Tensor& tensor, int64_t offset, int64_t count) {
  if (tensor.dtype() != string) return 0;
  size_t bytes = 0;
  for (int64_t i = 0; i < count; ++i) bytes += tensor.data<std::string>()[offset + i].size();
  return static_cast<double>(bytes);
}
inline double text_bytes(const Tensor& tensor) { return text_bytes(tensor, 0, tensor.size()); }

/// Element `i` of an int32 or int64 tensor, unchecked.
inline int64_t index_at(const Tensor& indices, int64_t i) {
  return indices.dtype() == int32 ? indices.data<int32_t>()[i] : indices.data<int64_t>()[i];
}

/// The value of an int32 or int64 scalar. Throws otherwise, calling the tensor `what`.
inline int64_t to_index(const Tensor& scalar, const char* what) {
  if (!is_index(scalar.dtype()) || scalar.rank() != 0) {
    fail("Expected ", what, " to be an integer scalar, but got ", scalar, ".");
  }
  return index_at(scalar, 0);
}

/// The shape that an int32 or int64 vector lists, with -1 read as `unknown`.
inline Shape to_partial_shape(const Tensor& sizes) {
  if (!is_index(sizes.dtype()) || sizes.rank() != 1) {
    fail("Expected a shape as an integer vector, but got ", sizes, ".");
  }
  Shape shape;
  for (int64_t i = 0; i < sizes.size(); ++i) shape.push_back(index_at(sizes, i));
  return shape;
}

/// The same, but throws if a size is negative.
inline Shape to_shape(const Tensor& sizes) {
  const Shape shape = to_partial_shape(sizes);
  if (!shape.is_known()) fail("Sizes must not be negative, but got ", format_values(sizes), ".");
  return shape;
}

}  // namespace runnel
