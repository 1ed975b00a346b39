#include <algorithm>

#include "runnel/core/graph_state.h"
#include "runnel/mpi/all_reduce.h"
#include "runnel/mpi/distributed.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/training/minimize.h"

namespace runnel::mpi {
namespace {

// For each node of the graph, by its id, whether it is one of `sources` or is computed from one.
std::vector<bool> downstream_of(const Graph& graph, const std::vector<const Node*>& sources) {
  std::vector<bool> reached(Access::state(graph).nodes.size());
  for (const Node& node : Access::state(graph).nodes) {
    reached[node.id] = std::count(sources.begin(), sources.end(), &node) > 0 ||
                       std::any_of(node.inputs.begin(), node.inputs.end(),
                                   [&](Output input) { return reached[input.node->id]; });
  }
  return reached;
}

// Sums the repeated rows of slices that are about to be sent.
std::vector<GradientAndVariable> compacted(const World& world,
                                           std::vector<GradientAndVariable> gradients) {
  for (GradientAndVariable& pair : gradients) {
    if (pair.gradient.is_slices() && world.size() > 1) pair.gradient = deduplicate(pair.gradient);
  }
  return gradients;
}

}  // namespace

Value DistributedOptimizer::minimize(const Value& loss, const MinimizeOptions& options,
                                     SourceLine line) {
  const std::vector<GradientAndVariable> local = optimizer_.compute_gradients(
      loss, options.variables, {.keep_sparse = options.keep_sparse}, line);
  std::vector<GradientAndVariable> pairs = averaged(compacted(world_, local), line);
  internal::clip_gradients(pairs, options);
  return optimizer_.apply_gradients(pairs, options.global_step, line);
}

std::vector<GradientAndVariable> DistributedOptimizer::compute_gradients(
    const Value& loss, const std::vector<Variable>& variables, GradientOptions options,
    SourceLine line) {
  std::vector<GradientAndVariable> gradients =
      averaged(optimizer_.compute_gradients(loss, variables, options, line), line);
  const auto some = std::find_if(gradients.begin(), gradients.end(),
                                 [](const auto& pair) { return pair.gradient.has_value(); });
  if (some != gradients.end()) computed_.push_back(some->gradient.output().node);
  return gradients;
}

Value DistributedOptimizer::apply_gradients(const std::vector<GradientAndVariable>& gradients,
                                            const Variable& global_step, SourceLine line) {
  if (gradients.empty()) return optimizer_.apply_gradients(gradients, global_step, line);
  Graph& graph = gradients[0].variable.graph();
  Access::state(graph).set_line(line);
  const std::vector<bool> is_averaged = downstream_of(graph, computed_);

  std::vector<GradientAndVariable> local = gradients;
  for (auto& [gradient, variable] : local) {
    if (gradient && &gradient.graph() == &graph && is_averaged[gradient.output().node->id]) {
      gradient = Value();
    }
  }
  std::vector<GradientAndVariable> all = averaged(compacted(world_, local), line);
  for (size_t i = 0; i < all.size(); ++i) {
    if (!all[i].gradient) all[i] = gradients[i];
  }
  return optimizer_.apply_gradients(all, global_step, line);
}

std::vector<GradientAndVariable> DistributedOptimizer::averaged(
    std::vector<GradientAndVariable> gradients, SourceLine line) const {
  std::vector<Value> values;
  Reduction reduction = {.weight = batch_size_};
  for (const auto& [gradient, variable] : gradients) {
    values.push_back(gradient);
    reduction.variables.push_back(variable);
  }
  values = add_all_reduce(world_, values, reduction, line);
  for (size_t i = 0; i < values.size(); ++i) gradients[i].gradient = values[i];
  return gradients;
}

}  // namespace runnel::mpi
