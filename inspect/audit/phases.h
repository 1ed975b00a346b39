// Which part of a training step each node of a graph belongs to.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runnel/inspect/sparsity_audit.h"
#include "runnel/runtime/liveness.h"

namespace runnel::internal {

/// Where a scope starts in a node's name, or npos. It may be numbered, as in "save_1/".
size_t find_scope(std::string_view name, std::string_view wanted);
/// The same for the scopes that TensorFlow puts gradients in.
size_t find_gradient_scope(std::string_view name);

/// TensorFlow's own gradient nodes are known by their names, as nothing else marks them.
class Phases {
 public:
  using Phase = SparsityAudit::Phase;

  Phases(const Graph& graph, const Request& request);

  Phase of(const Node& node) const;
  /// Whether it is a gradient, or is computed from one.
  bool follows_gradient(const Node& node) const { return follows_gradient_[node.id]; }
  /// Whether the step runs it, or is fed its value.
  bool is_in_step(const Node& node) const { return live_.contains(node) || is_fed_[node.id]; }
  /// Whether the step has gradients that Runnel built.
  bool has_own_gradients() const { return has_own_gradients_; }

  /// The forward op whose gradient this node helps to compute, if that is known; else the node.
  const Node& user_op(const Node& node) const;
  /// The graph's node of this name, or null.
  const Node* find(std::string_view name) const;

 private:
  Liveness live_;
  absl::flat_hash_map<std::string, const Node*> by_name_;
  absl::flat_hash_map<std::string, const Node*> last_in_scope_;
  bool has_gradients_ = false;
  bool has_own_gradients_ = false;
  // By the node's id.
  std::vector<bool> is_fed_;
  std::vector<bool> follows_gradient_;
  std::vector<bool> is_read_;  // By a gradient or a fetch.
};

}  // namespace runnel::internal
