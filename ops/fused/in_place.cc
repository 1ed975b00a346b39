#include "runnel/ops/fused/in_place.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "runnel/core/access.h"
#include "runnel/core/graph_state.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/traits.h"

namespace runnel::internal {
namespace {

using Position = std::vector<Node*>::iterator;

constexpr size_t kMostPartsMoved = 16;

const OpDef kCopy = {
    .name = "Copy",
    .infer = [](const Node& node) -> Types { return {node.input(0).without_content()}; },
    .compute = [](KernelContext& c) { c.output() = c.device().copy(c.input(0)); },
};

bool adds_part(const Node& node) {
  return role_of(node) == Role::scatter_add || role_of(node) == Role::add_to_slice;
}

bool updates_part(const Node& node) { return adds_part(node) || role_of(node) == Role::scatter; }

bool may_give_view(const Node& node) {
  return role_of(node) == Role::slice || role_of(node) == Role::gather;
}

bool reads_little(const Node& node) {
  const Role role = role_of(node);
  return may_give_view(node) || role == Role::gather_nd || role == Role::shape ||
         role == Role::count;
}

bool is_zeros(const Node& node) {
  return role_of(node) == Role::fill &&
         node.input(1).value == Tensor::zeros(node.input(1).dtype, {});
}

// Moves the reader, and the nodes between that it needs, before the update. Does nothing if the
// reader needs the update, or an effect would move.
bool hoist(Position update, Position reader) {
  absl::flat_hash_set<const Node*> needed = {*reader};
  for (auto next = reader; next != update; --next) {
    const Node& node = **next;
    if (!needed.contains(&node)) continue;
    if (node.effect != Effect::pure || !node.control_inputs.empty()) return false;
    for (const Output input : node.inputs) needed.insert(input.node);
  }
  if (needed.contains(*update)) return false;
  std::stable_partition(update, reader + 1, [&](const Node* x) { return needed.contains(x); });
  return true;
}

void copy_result(Node& reader) {
  GraphState& state = Access::state(*reader.graph);
  std::vector<Node*>& nodes = reader.block->nodes;
  const BlockScope inside(state, reader.block);
  const Override line(state.line, reader.line);
  Node* view = state.add_node(*reader.op, reader.inputs, reader.attrs);
  view->name = reader.name;
  view->control_inputs = reader.control_inputs;
  std::rotate(std::find(nodes.begin(), nodes.end(), &reader), nodes.end() - 1, nodes.end());
  reader.op = &kCopy;
  reader.inputs = {view->output()};
}

}  // namespace

Value add_dense_terms(const Value& sum, const Value& term) {
  GraphState& state = Access::state(sum.graph());
  std::vector<const Node*> parts;
  const Node* node = sum.output().node;
  while (adds_part(*node) && node->gradient_of != nullptr && node->block == state.block &&
         state.block != state.root && parts.size() < kMostPartsMoved) {
    parts.push_back(node);
    node = node->inputs[0].node;
  }
  if (parts.empty() || !is_zeros(*node)) return sum + term;
  Output total = term.output();
  for (; !parts.empty(); parts.pop_back()) {
    std::vector<Output> inputs = parts.back()->inputs;
    inputs[0] = total;
    total = state.add_node(*parts.back()->op, std::move(inputs), parts.back()->attrs)->output();
  }
  return Value(total);
}

bool read_before_updates(Block& block) {
  std::vector<Node*>& nodes = block.nodes;
  absl::flat_hash_map<Output, Node*> updates;  // By their buffers.
  absl::flat_hash_set<Output> buffers;         // Before an update, or after it.
  for (Node* node : nodes) {
    if (!updates_part(*node) || node->inputs[0].node->block->owner != block.owner) continue;
    updates[node->inputs[0]] = node;
    buffers.insert({node->inputs[0], node->output()});
  }
  bool has_changed = false;
  for (Node* reader : std::vector(nodes)) {
    if (!reads_little(*reader) || !buffers.contains(reader->inputs[0])) continue;
    if (const auto found = updates.find(reader->inputs[0]); found != updates.end()) {
      const auto position = std::find(nodes.begin(), nodes.end(), reader);
      const auto update = std::find(nodes.begin(), position, found->second);
      has_changed |= update != position && hoist(update, position);
    }
    if (!may_give_view(*reader)) continue;
    copy_result(*reader);
    has_changed = true;
  }
  return has_changed;
}

}  // namespace runnel::internal
