#include "runnel/runtime/passes/rewriter.h"

#include <utility>

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"

namespace runnel::internal {

void Rewriter::walk(const std::function<void(Node&)>& visit) { walk(*state_.root, visit); }

void Rewriter::walk(Block& block, const std::function<void(Node&)>& visit) {
  const BlockScope inside(state_, &block);
  for (Node* node : std::exchange(block.nodes, {})) {
    for (Output& input : node->inputs) update(input);
    for (Block* inner : node->blocks) walk(*inner, visit);
    state_.line = node->line;
    const Override timing(state_.timing, node->timing);
    visit(*node);
    block.nodes.push_back(node);
    for (Node* follower : std::exchange(followers_, {})) block.nodes.push_back(follower);
  }
  for (Output& result : block.results) update(result);
  for (Block::Saved& saved : block.saved) update(saved.value);
}

Node* Rewriter::add_after(const OpDef& op, std::vector<Output> inputs) {
  followers_.push_back(state_.add_node(op, std::move(inputs)));
  state_.block->nodes.pop_back();
  return followers_.back();
}

void Rewriter::update(Output& value) const {
  if (const auto found = replacements_.find(value); found != replacements_.end()) {
    value = found->second;
  }
}

absl::flat_hash_map<Output, int> count_uses(const Graph& program) {
  absl::flat_hash_map<Output, int> uses;
  for (const Block& block : Access::state(program).blocks) {
    for (const Node* node : block.nodes) {
      for (int i = 0; i < own_input_count(*node); ++i) ++uses[node->inputs[i]];
    }
    for (const Output result : block.results) ++uses[result];
    for (const Block::Saved& saved : block.saved) ++uses[saved.value];
  }
  return uses;
}

}  // namespace runnel::internal
