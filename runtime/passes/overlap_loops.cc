#include <algorithm>

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/runtime/passes/passes.h"

namespace runnel::internal {
namespace {

// Regroups the top level's nodes. After a loop, whatever depends on it waits, and the rest goes
// ahead of it. A second loop that does not depend on it joins it.
class Regrouper {
 public:
  void add(Node* node) {
    if (node->effect == Effect::writes || (node->op == &kWhile && must_wait(*node))) flush();
    if (node->effect == Effect::writes || (node->op != &kWhile && !must_wait(*node))) {
      return order_.push_back(node);
    }
    (node->op == &kWhile ? loops_ : waiting_).push_back(node);
    held_.insert(node);
  }

  std::vector<Node*> finish() {
    flush();
    return std::move(order_);
  }

 private:
  bool must_wait(const Node& node) const {
    const std::vector<Node*>& before = node.control_inputs;
    return std::any_of(node.inputs.begin(), node.inputs.end(),
                       [this](Output input) { return held_.contains(input.node); }) ||
           std::any_of(before.begin(), before.end(), [this](Node* x) { return held_.contains(x); });
  }

  void flush() {
    for (size_t i = 1; i < loops_.size(); ++i) loops_[i - 1]->timing = Timing::with_next;
    order_.insert(order_.end(), loops_.begin(), loops_.end());
    order_.insert(order_.end(), waiting_.begin(), waiting_.end());
    loops_.clear();
    waiting_.clear();
    held_ = {};
  }

  std::vector<Node*> order_;
  std::vector<Node*> loops_;
  std::vector<Node*> waiting_;
  absl::flat_hash_set<const Node*> held_;  // The loops, and what waits for them.
};

}  // namespace

bool overlap_loops(Graph& program, const Planning& /*planning*/) {
  std::vector<Node*>& nodes = Access::state(program).root->nodes;
  Regrouper regrouper;
  for (Node* node : nodes) regrouper.add(node);
  nodes = regrouper.finish();
  return std::any_of(nodes.begin(), nodes.end(),
                     [](const Node* node) { return node->timing == Timing::with_next; });
}

}  // namespace runnel::internal
