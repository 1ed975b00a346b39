#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "runnel/core/block.h"

namespace runnel::internal {

/// The part of a graph that gradients flow through: the float values that depend on some `x` and
/// that some `y` depends on, through differentiable ops.
class Activity {
 public:
  Activity(const std::vector<Output>& ys, const std::vector<Output>& xs);
  /// Just these values, for applying one rule.
  explicit Activity(const std::vector<Output>& values) : active_(values.begin(), values.end()) {}

  bool contains(Output value) const { return active_.contains(value); }
  /// The block's nodes that have such a value, last first.
  std::vector<Node*> nodes_of(const Block& block) const;

 private:
  absl::flat_hash_set<Output> active_;
  absl::flat_hash_map<const Block*, std::vector<Node*>> nodes_;
};

}  // namespace runnel::internal
