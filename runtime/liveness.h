#pragma once

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "runnel/runtime/program.h"

namespace runnel::internal {

/// What a request needs of a graph. A While or an If is needed output by output.
class Liveness {
 public:
  Liveness(const Graph& graph, const Request& request);

  bool contains(const Node& node) const { return is_live_[node.id]; }
  /// For an output of a While or an If.
  bool contains(Output output) const { return outputs_.contains(output); }
  const std::vector<const Node*>& nodes() const { return nodes_; }

 private:
  void need(Output value);
  void need(const Node* node);
  void visit(const Node& node);

  absl::flat_hash_set<Output> fed_;
  std::vector<bool> is_live_;
  std::vector<const Node*> nodes_;
  absl::flat_hash_set<Output> outputs_;
  std::vector<Output> pending_;  // Outputs whose sources have not been followed yet.
};

}  // namespace runnel::internal
