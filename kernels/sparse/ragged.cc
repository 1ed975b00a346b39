#include "runnel/kernels/sparse/ragged.h"

#include <limits>
#include <numeric>

#include "runnel/core/elements.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/pacer.h"
#include "runnel/kernels/sparse/sparse.h"

namespace runnel::kernels {
namespace {

Shape bounding_shape(const Ragged& x) {
  Shape shape = {x.rows()};
  for (int level = 0; level < x.levels; ++level) {
    const std::span<const int64_t> splits = x.splits[level].values<int64_t>();
    int64_t longest = 0;
    for (size_t i = 1; i < splits.size(); ++i) {
      longest = std::max(longest, splits[i] - splits[i - 1]);
    }
    shape.push_back(longest);
  }
  return shape + x.values.shape().slice(1);
}

// Copies what fits of the rows [first, last) of an axis to the block of `dense` at `offset`.
void place_rows(Pacer& pacer, const Ragged& x, int axis, int64_t first, int64_t last, Tensor& dense,
                int64_t offset) {
  const int64_t count = std::min(last - first, dense.shape()[axis]);
  const int64_t stride = dense.shape().slice(axis + 1).num_elements();
  pacer.advance(axis == x.levels ? count * stride + 1 : 1);
  if (axis == x.levels) {
    return copy_elements(x.values, first * stride, dense, offset, count * stride);
  }
  const int64_t* splits = x.splits[axis].data<int64_t>() + first;
  for (int64_t i = 0; i < count; ++i) {
    place_rows(pacer, x, axis + 1, splits[i], splits[i + 1], dense, offset + i * stride);
  }
}

}  // namespace

void Ragged::group(const Device& device, const Tensor& row_splits) {
  values.shape().require_rank_at_least(1, "a RaggedTensor's values");
  if (levels + values.rank() >= Shape::kMaxRank) fail("A RaggedTensor has too many axes.");
  const Tensor wide = widened(device, row_splits);
  const std::span<const int64_t> at = wide.values<int64_t>();
  if (wide.rank() != 1 || at.empty() || at.front() != 0 || at.back() != rows() ||
      !std::is_sorted(at.begin(), at.end())) {
    fail("A RaggedTensor's row splits must be a vector that rises from 0 to ", rows(), ", but got ",
         format_values(wide), ".");
  }
  std::move_backward(splits.begin(), splits.begin() + levels, splits.begin() + levels + 1);
  splits[0] = wide;
  ++levels;
}

Tensor splits_of_row_ids(const Device& device, const Tensor& row_ids, int64_t rows) {
  row_ids.shape().with_rank(1, "the row ids");
  if (rows < 0 || rows == std::numeric_limits<int64_t>::max()) fail("Cannot have ", rows, " rows.");
  Tensor result = device.zeros(int64, {rows + 1});
  const std::span<int64_t> splits = result.mutable_values<int64_t>();
  Pacer pacer(device);
  for (int64_t i = 0, lowest = 0; i < row_ids.size(); ++i, pacer.advance()) {
    const int64_t row = index_at(row_ids, i);
    if (row < lowest || row >= rows) {
      fail("Row ids must be sorted and in [0, ", rows, "), but id ", i, " is ", row, ".");
    }
    ++splits[row + 1];
    lowest = row;
  }
  std::partial_sum(splits.begin(), splits.end(), splits.begin());
  return result;
}

Shape padded_shape(const Shape& requested, int levels, const Shape& item, const Shape& padding) {
  const Shape own = Shape::of_rank(levels + 1) + item;
  if (!requested.compatible_with(own)) {
    fail("A RaggedTensor of shape ", own, " cannot be padded to shape ", requested, ".");
  }
  if (item.is_known() && padding.is_known() && broadcast_shapes(padding, item) != item) {
    fail("The default value has shape ", padding, ", which does not broadcast to ", item, ".");
  }
  return requested.merge(own);
}

Tensor ragged_to_tensor(const Device& device, const Ragged& x, const Shape& requested,
                        const Tensor& padding) {
  Shape shape = padded_shape(requested, x.levels, x.values.shape().slice(1), padding.shape());
  const Shape bounds = bounding_shape(x);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == unknown) shape[axis] = bounds[axis];
  }
  Tensor dense = device.own(broadcast_to(device, padding, shape));
  Pacer pacer(device);
  if (dense.size() > 0) place_rows(pacer, x, 0, 0, x.rows(), dense, 0);
  return dense;
}

SparseTensor ragged_to_sparse(const Device& device, const Ragged& x) {
  const Shape shape = bounding_shape(x);
  const int rank = shape.rank();
  Tensor indices = device.allocate(int64, {x.values.size(), rank});
  std::array<int64_t, Shape::kMaxRank> rows = {};  // At each level, the row that holds the element.
  Pacer pacer(device);
  for (int64_t element = 0; element < x.values.size(); ++element, pacer.advance()) {
    int64_t* index = indices.mutable_data<int64_t>() + element * rank;
    int64_t at = element;
    for (int axis = rank - 1; axis > x.levels; --axis) {
      index[axis] = at % shape[axis];
      at /= shape[axis];
    }
    for (int level = x.levels - 1; level >= 0; --level) {
      const auto* splits = x.splits[level].data<int64_t>();
      while (splits[rows[level] + 1] <= at) ++rows[level];
      index[level + 1] = at - splits[rows[level]];
      at = rows[level];
    }
    index[0] = at;
  }
  return {indices, x.values.reshaped({x.values.size()}), sizes_of(device, shape)};
}

Ragged ragged_gather(const Device& device, const Ragged& x, const Tensor& indices) {
  check_indices(indices, x.rows());
  Tensor chosen = widened(device, indices).reshaped({indices.size()});
  if (indices.rank() + x.levels > Shape::kMaxRank) fail("The result would have too many axes.");

  Ragged result;
  Pacer pacer(device);
  for (int axis = 1; axis < indices.rank(); ++axis) {
    Tensor& even = result.splits[result.levels++];
    even = device.allocate(int64, {indices.shape().slice(0, axis).num_elements() + 1});
    for (int64_t i = 0; i < even.size(); ++i) {
      even.mutable_data<int64_t>()[i] = i * indices.dim(axis);
    }
  }
  for (int level = 0; level < x.levels; ++level) {
    const auto* from = x.splits[level].data<int64_t>();
    const std::span<const int64_t> rows = chosen.values<int64_t>();
    Tensor splits = device.zeros(int64, {chosen.size() + 1});
    int64_t* to = splits.mutable_data<int64_t>();
    for (size_t i = 0; i < rows.size(); ++i, pacer.advance()) {
      if (__builtin_add_overflow(to[i], from[rows[i] + 1] - from[rows[i]], &to[i + 1])) {
        fail("The result would have more items than int64 can count.");
      }
    }
    Tensor items = device.allocate(int64, {to[rows.size()]});
    int64_t* item = items.mutable_data<int64_t>();
    for (size_t i = 0; i < rows.size(); ++i) {
      pacer.advance(to[i + 1] - to[i] + 1);
      std::iota(item + to[i], item + to[i + 1], from[rows[i]]);
    }
    chosen = std::move(items);
    // A scalar index removes the outermost axis.
    if (level > 0 || indices.rank() > 0) result.splits[result.levels++] = std::move(splits);
  }
  result.values = gather(device, x.values, chosen);
  return result;
}

}  // namespace runnel::kernels
