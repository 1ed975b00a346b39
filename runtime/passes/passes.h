// The passes. Each rewrites a program in place, keeps its results, effects and warnings, adds no
// error, and returns whether it left anything to prune. An owner's list of captures may go stale.
#pragma once

#include <memory>

#include "runnel/core/graph_state.h"
#include "runnel/runtime/session.h"

namespace runnel::internal {

/// Runs the chosen passes, in the order below.
std::unique_ptr<Graph> optimize(std::unique_ptr<Graph> program, const Passes& passes);

/// Computes now what depends on no input, and drops ops that only pass a value on.
bool fold_constants(Graph& program);
/// Computes equal values once.
bool merge_duplicates(Graph& program);
/// Leaves out large tensors that are made only to be measured or taken apart.
bool skip_copies(Graph& program);
/// Computes only the gathered rows of a value that nothing needs whole.
bool sink_gathers(Graph& program);
/// Multiplies a loop's inputs by their weights for many steps at a time.
bool batch_matmuls(Graph& program);
/// Sums a loop's weight gradients for many steps at a time.
bool sum_products(Graph& program);
/// Runs what is the same in every iteration of a loop in its first iteration only.
bool hoist_invariants(Graph& program);
/// Packs weights once, and accumulates products in place.
bool tune_matmuls(Graph& program);
/// Runs loops on scalars alone as one kernel, on registers. The program cannot be copied
/// afterwards.
void scalar_loops(Graph& program);
/// Lets independent loops run side by side.
void overlap_loops(Graph& program);
/// Runs chains of elementwise ops and small products as one pass over tiles.
void fuse_elementwise(Graph& program);
/// Lets threads take their own rows of a batch through many steps of a loop.
void split_batches(Graph& program);

}  // namespace runnel::internal
