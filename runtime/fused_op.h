// A chain of nodes that runs as one pass over tiles of rows, each of which stays in the cache. This
// is what makes the arithmetic of an LSTM or GRU cell, or a user's own, one kernel.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runnel/core/graph_state.h"

namespace runnel::internal {

/// The most inputs and outputs, summed over its members, that a chain may have.
inline constexpr int kMostFusedValues = 192;

/// What a node does to the rows of its operands, whose last axis is a row.
enum class RowRole {
  map,      // An elementwise op.
  split,    // Cuts each row into parts.
  concat,   // Joins rows.
  keep,     // A SumToShape that is expected to have nothing to sum.
  measure,  // A Shape, which then does not force its operand to be stored.
};

/// Nothing for a node that cannot be in a chain.
std::optional<RowRole> row_role(const Node& node);

/// The positions [first, last) of the node's inputs that hold rows, rather than axes or sizes.
std::pair<int, int> row_operands(const Node& node);

/// The input that gives a split's or a concat's axis.
int axis_input(const Node& node);

/// Adds a node that gives these outputs of `members`, which are in running order. If a run's shapes
/// do not suit one pass, it runs the members one by one.
Node* add_fused(GraphState& state, const std::vector<Node*>& members,
                const std::vector<Output>& outputs);

}  // namespace runnel::internal
