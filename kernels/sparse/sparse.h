// Checking sparse tensors, and moving their entries. Works on every dtype.
#pragma once

#include "runnel/core/data.h"
#include "runnel/core/device.h"

namespace runnel::kernels {

/// The index of one entry.
inline std::span<const int64_t> index_of(const SparseTensor& x, int64_t entry) {
  const int64_t rank = x.dense_shape().size();
  return {x.indices().data<int64_t>() + entry * rank, static_cast<size_t>(rank)};
}

/// Whether one index comes before another in row-major order.
inline bool precedes(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
}

/// The row-major position of an index in `shape`, whose axes are the index's first ones.
inline int64_t offset_in(const Shape& shape, std::span<const int64_t> index) {
  int64_t offset = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) offset = offset * shape[axis] + index[axis];
  return offset;
}

/// Throws unless every index is within the dense shape on its first `axes` axes.
void require_in_range(const Device& device, const SparseTensor& x, int axes = Shape::kMaxRank);
/// Throws unless the indices are in row-major order, with no repeats.
void require_ordered(const Device& device, const SparseTensor& x);

/// A tensor of int64 that lists the sizes.
Tensor sizes_of(const Device& device, const Shape& shape);

Tensor sparse_to_dense(const Device& device, const SparseTensor& x, const Tensor& default_value,
                       bool validate);

/// Entries with the same index keep their order.
SparseTensor sparse_reorder(const Device& device, const SparseTensor& x);

/// The shape with its unknown size, if any, chosen to give it as many elements as `from`.
Shape reshaped_sparse_shape(const Shape& from, Shape to);
/// `to` is as that function gives it.
SparseTensor sparse_reshape(const Device& device, const SparseTensor& x, const Shape& to);

/// The shape of two sparse tensors that are joined along an axis.
Shape joined_sparse_shape(const Shape& a, const Shape& b, int64_t axis);
SparseTensor sparse_concat(const Device& device, std::span<const SparseTensor> parts, int64_t axis);

SparseTensor sparse_slice(const Device& device, const SparseTensor& x, const Tensor& start,
                          const Tensor& size);

struct FilledRows {
  SparseTensor sparse;
  Tensor was_empty;
  Tensor destinations;  // Where each of the given entries now stands.
};

FilledRows sparse_fill_empty_rows(const Device& device, const SparseTensor& x,
                                  const Tensor& default_value);

}  // namespace runnel::kernels
