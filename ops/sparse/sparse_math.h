// Arithmetic on SparseTensors, and on rows chosen by them.
#pragma once

#include "runnel/ops/math/matmul.h"
#include "runnel/ops/math/reductions.h"

namespace runnel {

/// The sum of two values of one shape. If either is dense, so is the sum. Otherwise both must be in
/// row-major order, and where both have an entry, a sum smaller in size than `threshold` is
/// dropped: by default even a zero is kept.
Value sparse_add(const Operand& a, const Operand& b, double threshold = 0);

/// The dense product of a sparse matrix and a dense one.
Value sparse_dense_matmul(const Operand& a, const Operand& b, MatMulOptions options = {});

/// The dense sum over some axes, or over all.
Value sparse_reduce_sum(const Operand& sparse);
Value sparse_reduce_sum(const Operand& sparse, const Operand& axes, ReduceOptions options = {});

/// How rows are pooled: their weighted sum as it is, divided by the sum of the weights, or divided
/// by the root of the sum of the weights' squares. With no weights, each is 1.
enum class Combiner { sum, mean, sqrtn };

struct SparseEmbeddingOptions {
  /// A sparse value with the same indices as the ids, or None.
  Value weights = {};
  Combiner combiner = Combiner::mean;
};

/// Pools the rows of `table` that each row of a sparse matrix of ids lists. The ids must be ordered
/// by row. A row with no ids gives zeros, but as in TensorFlow the result ends at the last row that
/// has one. The table's gradient is IndexedSlices.
Value embedding_lookup_sparse(const Operand& table, const Operand& ids,
                              const SparseEmbeddingOptions& options = {});

}  // namespace runnel
