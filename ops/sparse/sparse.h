// SparseTensors in a graph: making them, converting them and moving their entries. Row-major order
// is the usual one for indices, and ops that need it say so.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

/// A sparse value from indices of shape (n, rank), values of shape (n,) and `rank` sizes. At least
/// one of the three must be a graph value. Indices and sizes become int64.
Value sparse_tensor(const Operand& indices, const Operand& values, const Operand& dense_shape);

/// The elements that are not zero, false or empty, in row-major order.
Value sparse_from_dense(const Operand& dense);

/// A dense value with zeros, or else `default_value`, between the entries. An index out of range
/// fails the run. So does one that is out of order or repeated, unless `validate_indices` is false:
/// then the last repeat wins.
Value sparse_to_dense(const Operand& sparse);
Value sparse_to_dense(const Operand& sparse, const Operand& default_value,
                      bool validate_indices = true);

/// The same entries, in row-major order.
Value sparse_reorder(const Operand& sparse);

/// Axis `i` of the result is axis `permutation[i]`. With none, the axes are reversed. The result is
/// in row-major order.
Value sparse_transpose(const Operand& sparse);
Value sparse_transpose(const Operand& sparse, const Operand& permutation);

/// As `reshape`: one size may be -1.
Value sparse_reshape(const Operand& sparse, const Operand& shape);

/// Joins values whose other sizes agree. The result is in row-major order. As in TensorFlow, no
/// gradient passes through it.
Value sparse_concat(const Operands& parts, int64_t axis);

/// The entries in a window, which is cut where it passes the end of an axis.
Value sparse_slice(const Operand& sparse, const Operand& start, const Operand& size);

struct FilledRows {
  Value sparse;     // Ordered by row; each row's entries keep their order.
  Value was_empty;  // A bool for each row.
};

/// Gives each row that has no entry a `default_value` in its first position.
FilledRows sparse_fill_empty_rows(const Operand& sparse, const Operand& default_value);

}  // namespace runnel
