#include "runnel/training/embeddings.h"

#include <limits>

#include "runnel/core/scopes.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/matmul.h"
#include "runnel/ops/nn/nn.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

// The rows of all the shards. Throws unless they are dealt as both strategies deal them.
int64_t total_rows(const Values& shards) {
  const int64_t count = std::ssize(shards);
  int64_t total = 0;
  for (const Value& shard : shards) total += shard.shape().rank() > 0 ? shard.shape()[0] : 0;
  for (int64_t i = 0; i < count; ++i) {
    const Shape shape = shards[i].shape();
    const int64_t share = total / count + (i < total % count ? 1 : 0);
    if (shape.rank() > 0 && shape.is_known() && shape[0] == share) continue;
    refuse(shards[i].graph(), "embedding_lookup",
           to_string("Shards must have known shapes, and share the rows evenly, the first ones ",
                     "having any extra. But shard ", i, " of ", count, " has shape ", shape, "."));
  }
  return total;
}

// For each id, its shard and its row there.
std::pair<Value, Value> places_of(const Value& ids, int64_t total, int64_t count,
                                  PartitionStrategy strategy) {
  const int64_t share = total / count, extras = total % count;
  if (strategy == PartitionStrategy::mod || share == 0) return {ids % count, floor_div(ids, count)};
  const Value shard = maximum(floor_div(ids, share + 1), floor_div(ids - extras, share));
  return {shard, ids - shard * share - minimum(shard, extras)};
}

struct Scores {
  Value logits;   // Of shape (batch, num_true + num_sampled).
  Value targets;  // The same shape.
};

Scores sampled_scores(const char* name, const Values& weights, const Values& biases,
                      const Operands& labels_and_inputs, int64_t num_sampled, int64_t num_classes,
                      const SampledLossOptions& options, bool removes_hits) {
  const std::vector<Value> in = dense_inputs(name, labels_and_inputs);
  const Value& inputs = in[1];
  Graph& graph = inputs.graph();
  const int64_t num_true = in[0].shape().rank() == 2 ? in[0].shape()[1] : unknown;
  if (!is_index(in[0].dtype()) || num_true < 1 || inputs.shape().rank() != 2) {
    refuse(
        graph, name,
        to_string("Expected integer labels of shape (batch, num_true), with num_true known, and ",
                  "inputs of shape (batch, depth), but got ", in[0], " and ", inputs, "."));
  }
  const NameScope scope(graph, name);
  const Value labels = cast(in[0], int64);
  const Candidates drawn =
      options.sampled_values
          ? *options.sampled_values
          : log_uniform_candidate_sampler(labels, num_sampled, num_classes, {.seed = options.seed});
  const Value sampled = cast(drawn.sampled_candidates, int64);
  const auto rows = [&](const Values& table, const Value& ids) {
    return cast(embedding_lookup(table, ids, options.partition_strategy), inputs.dtype());
  };
  const auto log_of = [&](const Value& count) {
    return log(cast(stop_gradient(count), inputs.dtype()));
  };

  const Value true_logits = reduce_sum(rows(weights, labels) * expand_dims(inputs, 1), 2) +
                            rows(biases, labels) - log_of(drawn.true_expected_count);
  Value drawn_logits = matmul(inputs, rows(weights, sampled), {.transpose_b = true}) +
                       (rows(biases, sampled) - log_of(drawn.sampled_expected_count));
  if (options.remove_accidental_hits.value_or(removes_hits)) {
    const Value is_hit = reduce_any(equal(expand_dims(labels, 2), sampled), 1);
    drawn_logits = where(is_hit, std::numeric_limits<float>::lowest(), drawn_logits);
  }
  return {concat({true_logits, drawn_logits}, 1),
          concat({ones_like(true_logits) / num_true, zeros_like(drawn_logits)}, 1)};
}

}  // namespace

Value embedding_lookup(const Values& shards, const Operand& ids, PartitionStrategy strategy,
                       EmbeddingOptions options) {
  if (shards.empty()) fail("embedding_lookup needs at least one shard.");
  if (shards.size() == 1) return embedding_lookup(shards[0], ids, options);
  Graph& graph = shards[0].graph();
  const Value given = dense_inputs("embedding_lookup", {graph.constant(0), ids})[1];
  const int64_t total = total_rows(shards), count = std::ssize(shards);
  // Gathering from empty rows refuses a bad id by its number in the whole table.
  const ControlDependencies checked(graph, {gather(graph.zeros({total, 0}), given)});
  const Value flat = cast(reshape(given, {-1}), int64);
  const auto [shard, row] = places_of(flat, total, count, strategy);
  const Value partition = cast(shard, int32);
  std::vector<Value> found = dynamic_partition(row, partition, count);
  for (int64_t i = 0; i < count; ++i) found[i] = embedding_lookup(shards[i], found[i], options);
  const Value joined =
      dynamic_stitch(dynamic_partition(range(size(flat)), partition, count), found);
  return reshape(joined,
                 concat({shape(given), graph.constant(shards[0].shape().slice(1), int32)}, 0));
}

Value nce_loss(const Values& weights, const Values& biases, const Operand& labels,
               const Operand& inputs, int64_t num_sampled, int64_t num_classes,
               const SampledLossOptions& options) {
  const auto [logits, targets] = sampled_scores("nce_loss", weights, biases, {labels, inputs},
                                                num_sampled, num_classes, options, false);
  return reduce_sum(sigmoid_cross_entropy_with_logits(targets, logits), 1);
}

Value sampled_softmax_loss(const Values& weights, const Values& biases, const Operand& labels,
                           const Operand& inputs, int64_t num_sampled, int64_t num_classes,
                           const SampledLossOptions& options) {
  const auto [logits, targets] =
      sampled_scores("sampled_softmax_loss", weights, biases, {labels, inputs}, num_sampled,
                     num_classes, options, true);
  return softmax_cross_entropy_with_logits(stop_gradient(targets), logits);
}

}  // namespace runnel
