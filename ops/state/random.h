// Random values, drawn afresh each time their node runs. A draw depends only on the graph's seed
// (`Graph::set_random_seed`), on the op's own seed or else its place among the graph's random ops,
// and on how often the session has run the op. So a new session repeats the same draws, with any
// number of threads. They are not the numbers that TensorFlow draws, and not for cryptography.
#pragma once

#include <optional>

#include "runnel/core/graph.h"

namespace runnel {

struct RandomOptions {
  DType dtype = float32;
  /// Makes the draws independent of which other random ops the graph has.
  std::optional<int64_t> seed = {};
};

/// Floats or integers in [minval, maxval). For integers, the bounds must be scalars.
Value random_uniform(Graph& graph, const Operand& shape, const Operand& minval = 0,
                     const Operand& maxval = 1, RandomOptions options = {},
                     SourceLine line = SourceLine::here());

Value random_normal(Graph& graph, const Operand& shape, const Operand& mean = 0,
                    const Operand& stddev = 1, RandomOptions options = {},
                    SourceLine line = SourceLine::here());

/// The same, but values more than two standard deviations from the mean are drawn again.
Value truncated_normal(Graph& graph, const Operand& shape, const Operand& mean = 0,
                       const Operand& stddev = 1, RandomOptions options = {},
                       SourceLine line = SourceLine::here());

/// For each row of a matrix of logits, `num_samples` classes drawn from its softmax, as int64.
Value random_categorical(const Operand& logits, const Operand& num_samples,
                         std::optional<int64_t> seed = {});

/// The slices of `x` on its first axis, in random order. It has no gradient.
Value random_shuffle(const Operand& x, std::optional<int64_t> seed = {});

/// Zeroes each element with probability `rate`, a scalar in [0, 1), and divides the others by
/// `1 - rate`. A constant rate out of range is refused; a computed one is not checked.
Value dropout(const Operand& x, const Operand& rate, std::optional<int64_t> seed = {});

}  // namespace runnel
