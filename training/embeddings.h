// Large tables: looking rows up across shards, and losses that score only some classes.
#pragma once

#include <optional>
#include <vector>

#include "runnel/ops/array/gather.h"
#include "runnel/ops/autodiff/gradients.h"
#include "runnel/ops/state/candidate_samplers.h"

namespace runnel {

/// How a table's rows are dealt to its shards. Either way, if they do not divide evenly, the first
/// shards have one more.
enum class PartitionStrategy {
  mod,  // In turn: row i is in shard i % count.
  div,  // In runs, as if the shards were concatenated.
};

/// The rows `ids` of a table that is held in several shards. Each shard's gradient is slices.
Value embedding_lookup(const Values& shards, const Operand& ids, PartitionStrategy strategy,
                       EmbeddingOptions options = {});

struct SampledLossOptions {
  /// What a sampler drew for these labels. By default, `log_uniform_candidate_sampler` draws.
  std::optional<Candidates> sampled_values = {};
  /// Whether a drawn class is left out for the examples whose label it is. By default it is for
  /// `sampled_softmax_loss`, and is not for `nce_loss`.
  std::optional<bool> remove_accidental_hits = {};
  /// For weights and biases in several shards.
  PartitionStrategy partition_strategy = PartitionStrategy::div;
  std::optional<int64_t> seed = {};
};

// Each gives one loss for each example, from the logits of its labels and of `num_sampled` drawn
// classes, less the logarithms of their expected counts. The shapes are: `weights` (num_classes,
// depth), `biases` (num_classes), `labels` (batch, num_true) and `inputs` (batch, depth). The
// gradients of the first two are slices.

/// Noise-contrastive estimation: the sum of a logistic loss for each of those classes.
Value nce_loss(const Values& weights, const Values& biases, const Operand& labels,
               const Operand& inputs, int64_t num_sampled, int64_t num_classes,
               const SampledLossOptions& options = {});

/// The cross entropy of a softmax over those classes. It underestimates that over all of them, so
/// use it only to train.
Value sampled_softmax_loss(const Values& weights, const Values& biases, const Operand& labels,
                           const Operand& inputs, int64_t num_sampled, int64_t num_classes,
                           const SampledLossOptions& options = {});

}  // namespace runnel
