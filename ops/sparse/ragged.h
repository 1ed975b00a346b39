// RaggedTensors in a graph. Row splits must rise from 0 to the number of items; the ops that read
// them check that.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

/// Row `i` is `values[row_splits[i] : row_splits[i + 1]]`. Ragged `values` gain a ragged axis.
Value ragged_from_row_splits(const Operand& values, const Operand& row_splits);
/// The same, from the length of each row.
Value ragged_from_row_lengths(const Operand& values, const Operand& row_lengths);

/// A dense value, with short rows padded by zeros or else by `default_value`, which broadcasts to
/// one item. A `shape` pads or crops the first axis and the ragged ones; -1 there stands for the
/// size that fits.
Value ragged_to_tensor(const Operand& ragged);
Value ragged_to_tensor(const Operand& ragged, const Operand& default_value,
                       const Operand& shape = -1);

/// A sparse value with an entry for each element.
Value ragged_to_sparse(const Operand& ragged);

/// The rows at `indices`, whose rank must be known. Each of their axes after the first adds a
/// ragged one, and a scalar removes one. The gradient of the values is IndexedSlices.
Value ragged_gather(const Operand& ragged, const Operand& indices);

}  // namespace runnel
