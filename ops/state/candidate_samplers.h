// Drawing a few classes of many, for losses that do not score them all. Seeds work as in random.h.
#pragma once

#include <optional>
#include <vector>

#include "runnel/core/operand.h"

namespace runnel {

struct Candidates {
  /// int64 of shape (num_sampled). One draw serves the whole batch.
  Value sampled_candidates;
  /// How often each true class, and each drawn one, is expected in such a draw, as float32.
  Value true_expected_count;
  Value sampled_expected_count;
};

struct SamplerOptions {
  /// Whether the drawn classes all differ.
  bool unique = true;
  std::optional<int64_t> seed = {};
};

// `true_classes` has shape (batch, num_true), of which the second size must be known. Classes lie
// in [0, range_max).

Candidates uniform_candidate_sampler(const Operand& true_classes, int64_t num_sampled,
                                     int64_t range_max, SamplerOptions options = {});

/// Class c has a probability in proportion to log((c + 2) / (c + 1)), which suits words that are
/// numbered from the most frequent.
Candidates log_uniform_candidate_sampler(const Operand& true_classes, int64_t num_sampled,
                                         int64_t range_max, SamplerOptions options = {});

/// Class c has a probability in proportion to pow(unigrams[c], distortion).
Candidates fixed_unigram_candidate_sampler(const Operand& true_classes, int64_t num_sampled,
                                           const std::vector<float>& unigrams,
                                           double distortion = 1, SamplerOptions options = {});

}  // namespace runnel
