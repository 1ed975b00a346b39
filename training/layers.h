// Thin builders for the usual layers. Features lie along the last axis.
#pragma once

#include <string>

#include "runnel/core/operand.h"

namespace runnel {

// These two make variables under `name`, so the last size of `x` must be known.

/// matmul(x, kernel) + bias, with a Glorot uniform kernel and a bias of zeros at first.
Value dense(const std::string& name, const Operand& x, int64_t units);
/// Brings the features to a mean of 0 and a variance of 1, then applies gamma and beta.
Value layer_norm(const std::string& name, const Operand& x, double epsilon = 1e-3);

/// x times the standard normal distribution function, or with `approximate` its tanh form.
Value gelu(const Operand& x, bool approximate = false);
/// x / sqrt(max(sum(x * x), epsilon)) over `axes`, or without them over all axes.
Value l2_normalize(const Operand& x);
Value l2_normalize(const Operand& x, const Operand& axes, double epsilon = 1e-12);

struct AttentionOptions {
  /// Bools that broadcast to (batch, heads, queries, keys): true where a query may see a key.
  Value mask = {};
  /// Whether query i sees only the keys up to i.
  bool is_causal = false;
};

/// softmax(query . key / sqrt(depth)) . value for each head. All have the shape (batch, steps,
/// heads, depth), as in Keras and JAX. A query that may see no key gives the mean of all values.
Value dot_product_attention(const Operand& query, const Operand& key, const Operand& value,
                            const AttentionOptions& options = {});

}  // namespace runnel
