// The passes. Each rewrites a program in place, keeps its results, effects and warnings, adds no
// error, and returns whether it changed anything. An owner's list of captures may go stale.
#pragma once

#include <memory>
#include <span>

#include "runnel/core/graph_state.h"
#include "runnel/runtime/session.h"

namespace runnel::internal {

/// What a pass may use besides the program.
struct Planning {
  /// A tensor equal to a new constant, whose memory the session's plans share if it is large.
  Tensor shared(const Tensor& constant) const;

  Device device = {};  // Says when to give up.
  Resources* resources = nullptr;
};

struct Pass {
  std::string_view name;
  bool Passes::*is_chosen;
  /// Null for a switch that only the planner reads.
  bool (*run)(Graph& program, const Planning& planning);
  /// Whether it can leave nodes that nothing needs.
  bool needs_pruning = true;
};

/// In the order of running.
std::span<const Pass> all_passes();

/// Runs the chosen passes, and adds those that changed anything to `fired`.
std::unique_ptr<Graph> optimize(std::unique_ptr<Graph> program, const Passes& passes,
                                const Planning& planning = {},
                                std::vector<std::string_view>* fired = nullptr);

/// Has `optimize` verify the program after each pass, in this whole process. For tests and fuzzers.
void verify_after_each_pass();

/// Constant folding: computes now what depends on no input, and drops ops that only pass a value
/// on.
bool fold_constants(Graph& program, const Planning& planning);
/// Common subexpression elimination: computes equal values once.
bool merge_duplicates(Graph& program, const Planning& planning);
/// Leaves out large tensors that are made only to be measured or taken apart.
bool skip_copies(Graph& program, const Planning& planning);
/// Computes only the gathered rows of a value that nothing needs whole.
bool sink_gathers(Graph& program, const Planning& planning);
/// Multiplies a loop's inputs by their weights for many steps at a time.
bool batch_matmuls(Graph& program, const Planning& planning);
/// Sums a loop's weight gradients for many steps at a time.
bool sum_products(Graph& program, const Planning& planning);
/// Loop-invariant code motion: runs what is the same in every iteration in the first only.
bool hoist_invariants(Graph& program, const Planning& planning);
/// Adds biases and applies activations inside convolutions and dense layers.
bool fuse_layers(Graph& program, const Planning& planning);
/// Packs weights once, and accumulates products in place.
bool tune_matmuls(Graph& program, const Planning& planning);
/// Lets independent loops run side by side.
bool overlap_loops(Graph& program, const Planning& planning);
/// Marks chains of elementwise and row-wise ops, which then run as one pass over tiles.
bool fuse_elementwise(Graph& program, const Planning& planning);

}  // namespace runnel::internal
