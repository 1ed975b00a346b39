// SparseTensors as strings, in TensorFlow's format byte for byte: the indices, the values and the
// dense shape, each as a TensorProto.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

/// The three strings. Indices are not checked against the shape.
Value serialize_sparse(const Operand& sparse);

/// Three strings for each position on the first axis, of shape (rows, 3). The rank must be 2 or
/// more, and the indices in range and in row-major order.
Value serialize_many_sparse(const Operand& sparse);

/// The sparse value that strings of shape (..., 3) stand for. The leading axes become its first
/// ones, and each other size is the largest among the items. Malformed bytes, another dtype and
/// mixed ranks fail the run. Dense ops refuse the result: see `sparse_to_dense`.
///
/// The result's rank is known only when it runs, unless `rank` is given; then it is enforced.
Value deserialize_sparse(const Operand& serialized, DType dtype, int64_t rank = unknown);

/// The same, for strings of shape (rows, 3).
Value deserialize_many_sparse(const Operand& serialized, DType dtype, int64_t rank = unknown);

}  // namespace runnel
