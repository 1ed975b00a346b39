// The nodes that run chains.
#pragma once

#include <vector>

#include "runnel/core/graph.h"
#include "runnel/runtime/fusion/chain.h"

namespace runnel::internal {

/// Runs its chain as one pass or, if a run's shapes do not suit that, its members one by one. If it
/// is given a `RowTape` after the chain's inputs, it may leave the pass to that.
extern const OpDef kFused;

const Chain& chain_of(const Node& fused);

/// Puts a fused node in the place of the last member of each group, and drops the members. Nothing
/// before that place may use their values. The program cannot be copied afterwards.
void fuse_groups(Graph& program, const std::vector<std::vector<Node*>>& groups);

}  // namespace runnel::internal
