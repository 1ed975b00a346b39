// Converting and gathering ragged tensors, of any dtype.
#pragma once

#include "runnel/core/data.h"
#include "runnel/core/device.h"

namespace runnel::kernels {

/// A ragged tensor's parts. Unlike a `RaggedTensor`, it is made with no call to malloc.
struct Ragged {
  /// Makes the splits, int32 or int64, the new outermost axis. Throws unless they rise from 0 to
  /// the present number of rows.
  void group(const Device& device, const Tensor& row_splits);
  int64_t rows() const { return levels == 0 ? values.dim(0) : splits[0].size() - 1; }

  Tensor values;
  int levels = 0;
  std::array<Tensor, Shape::kMaxRank> splits = {};  // As int64, outermost first.
};

/// The splits of `rows` rows, from the row of each item. Throws unless those are sorted.
Tensor splits_of_row_ids(const Device& device, const Tensor& row_ids, int64_t rows);

/// The dense shape of a ragged tensor, as far as `requested` and the shape of its items tell it.
Shape padded_shape(const Shape& requested, int levels, const Shape& item, const Shape& padding);

/// Axes that `requested` leaves unknown are as long as their longest row.
Tensor ragged_to_tensor(const Device& device, const Ragged& x, const Shape& requested,
                        const Tensor& padding);

SparseTensor ragged_to_sparse(const Device& device, const Ragged& x);

/// The rows at `indices`, whose axes replace the first one.
Ragged ragged_gather(const Device& device, const Ragged& x, const Tensor& indices);

}  // namespace runnel::kernels
