#pragma once

#include <functional>

#include "runnel/core/graph_state.h"

namespace runnel::internal {

/// Walks a program in running order, and lets a pass replace values as it goes.
class Rewriter {
 public:
  explicit Rewriter(Graph& program) : state_(Access::state(program)) {}

  /// Calls `visit` on each node, an owner after the nodes inside it, with its inputs already
  /// replaced. Nodes that `visit` builds come just before the node, and have its line and timing.
  void walk(const std::function<void(Node&)>& visit);

  /// Builds a node that comes just after the one that is being visited.
  Node* add_after(const OpDef& op, std::vector<Output> inputs);

  /// Makes all later uses of `old` use `value`. The old node stays until the program is pruned.
  void replace(Output old, Output value) { replacements_[old] = value; }
  bool has_replaced() const { return !replacements_.empty(); }

 private:
  void walk(Block& block, const std::function<void(Node&)>& visit);
  void update(Output& value) const;

  GraphState& state_;
  absl::flat_hash_map<Output, Output> replacements_;
  std::vector<Node*> followers_;
};

/// How often each value is an op's input, a block's result or saved. Captures do not count.
absl::flat_hash_map<Output, int> count_uses(const Graph& program);

}  // namespace runnel::internal
