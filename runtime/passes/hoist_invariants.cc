#include <algorithm>
#include <limits>

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/runtime/passes/passes.h"

namespace runnel::internal {
namespace {

// The block's nodes with the invariant ones first, and how many those are.
std::pair<std::vector<Node*>, int> invariants_first(Block& block, Invariants& invariants) {
  std::vector<Node*> nodes = block.nodes;
  // What can fail must not overtake a write, or the assertion that guards it. Ids follow the order.
  const auto write = std::find_if(nodes.begin(), nodes.end(),
                                  [](Node* node) { return node->effect == Effect::writes; });
  const int first_write = write != nodes.end() ? (*write)->id : std::numeric_limits<int>::max();
  const auto rest = std::stable_partition(nodes.begin(), nodes.end(), [&](const Node* node) {
    return invariants.contains(*node) && (node->id < first_write || node->op == &kConst);
  });
  const auto count = static_cast<int>(rest - nodes.begin());
  // Only a constant is invariant while it waits for something, which must then run by itself.
  for (int i = 0; i < count; ++i) {
    for (Node* before : std::exchange(nodes[i]->control_inputs, {})) {
      block.targets.push_back(before);
    }
  }
  return {std::move(nodes), count};
}

// Returns whether any node but a constant was hoisted.
bool hoist(Node& loop) {
  Block& head = *loop.blocks[0];
  Block& body = *loop.blocks[1];
  Invariants invariants(loop);
  auto [head_nodes, leaving] = invariants_first(head, invariants);
  // The body's run only once the condition has held, so a loop of no steps cannot fail on them.
  auto [body_nodes, hoisted] = invariants_first(body, invariants);
  body.nodes = std::move(body_nodes);
  for (int i = 0; i < hoisted; ++i) body.nodes[i]->timing = Timing::first_iteration;

  // The head always runs, so its own can go before the loop.
  const auto staying = head_nodes.begin() + leaving;
  const auto is_constant = [](const Node* node) { return node->op == &kConst; };
  if (std::all_of(head_nodes.begin(), staying, is_constant)) {
    return !std::all_of(body.nodes.begin(), body.nodes.begin() + hoisted, is_constant);
  }
  std::vector<Node*>& outside = loop.block->nodes;
  outside.insert(std::find(outside.begin(), outside.end(), &loop), head_nodes.begin(), staying);
  for (int i = 0; i < leaving; ++i) {
    head_nodes[i]->block = loop.block;
    for (Block* inner : head_nodes[i]->blocks) {
      if (inner->parent == &head) inner->parent = loop.block;
    }
  }
  head.nodes.assign(staying, head_nodes.end());
  return true;
}

}  // namespace

// Inner loops come first, so what leaves one can be hoisted in the next.
bool hoist_invariants(Graph& program, const Planning& /*planning*/) {
  bool has_moved = false;
  for (Node& node : Access::state(program).nodes) {
    if (node.op == &kWhile) has_moved |= hoist(node);
  }
  return has_moved;
}

}  // namespace runnel::internal
