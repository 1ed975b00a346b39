// Reading by index. An index outside its axis, negative ones included, fails the run.
#pragma once

#include <optional>

#include "runnel/core/operand.h"

namespace runnel {

/// The slices of `params` at `indices` along `axis`, which the axes of `indices` replace. Their
/// first `batch_dims` axes pair up with those of `params`, and must come before `axis`.
///
/// On axis 0 the gradient is IndexedSlices, and a variable is read in place with no snapshot.
Value gather(const Operand& params, const Operand& indices, const Operand& axis = 0,
             int64_t batch_dims = 0);

/// The last axis of `indices` holds positions along the first axes of `params`. If `indices` has
/// shape (n, 1), whole rows are read, and the gradient is IndexedSlices.
Value gather_nd(const Operand& params, const Operand& indices);

struct EmbeddingOptions {
  /// Each embedding whose L2 norm is larger is scaled down to this one.
  std::optional<double> max_norm = std::nullopt;
};

/// The rows `ids` of the table `params`.
Value embedding_lookup(const Operand& params, const Operand& ids, EmbeddingOptions options = {});

/// Adds an axis of size `depth` that is 1 at each index and 0 elsewhere, as float32. An index that
/// is out of range gives all zeros.
Value one_hot(const Operand& indices, const Operand& depth);
/// The same with two scalars of any type, and with the new axis at `axis`.
Value one_hot(const Operand& indices, const Operand& depth, const Operand& on_value,
              const Operand& off_value, int64_t axis = -1);

}  // namespace runnel
