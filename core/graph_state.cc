#include "runnel/core/graph_state.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "runnel/core/evaluate.h"

namespace runnel::internal {
namespace {

// Bounds the stack that gradients, passes and runs need. A loop's body lies inside its condition.
constexpr int kMostBlockDepth = 512;

[[noreturn]] void refuse_inner_value(const Node& node) {
  fail("Cannot use ", node.label(), " (built at ", node.line, ") here, because it belongs to the ",
       "inside of a while_loop or cond. Return it from the loop or the branch, or collect it in a ",
       "TensorArray.");
}

void require_own(const Graph& graph, const Node& node) {
  if (node.graph != &graph) {
    fail(node.label(), " (built at ", node.line, ") belongs to another Graph.");
  }
}

}  // namespace

std::string UniqueNames::claim(const std::string& name) {
  std::string candidate = name;
  while (!uses_.try_emplace(candidate, 0).second) {
    candidate = name + '_' + std::to_string(++uses_[name]);
  }
  return candidate;
}

Output GraphState::visible(Output value) {
  require_own(graph, *value.node);
  const Block* home = value.node->block;
  if (home->encloses(block)) return value;
  for (Block* open = block; open != nullptr; open = open->parent) {
    if (open->recall && home->owner != nullptr && home->owner == open->mirrored->owner &&
        home->encloses(open->mirrored)) {
      const BlockScope scope(*this, open);
      return open->recall(value);
    }
  }
  refuse_inner_value(*value.node);
}

Node* GraphState::append(Node node) {
  node.graph = &graph;
  node.id = static_cast<int>(nodes.size());
  node.block = block;
  block->nodes.push_back(&nodes.emplace_back(std::move(node)));
  return block->nodes.back();
}

Node* GraphState::add_node(const OpDef& op, std::vector<Output> inputs, Attrs attrs,
                           const std::string& name, std::shared_ptr<const Attachment> attachment) {
  Node node;
  node.op = &op;
  node.name = name_scope + (name.empty() ? std::string(op.name) : name);
  node.line = line;
  node.attrs = std::move(attrs);
  node.inputs = std::move(inputs);
  node.control_inputs = control_inputs;
  node.effect = op.effect;
  node.gradient_of = gradient_of;
  node.attachment = std::move(attachment);
  node.timing = timing;
  try {
    for (Output& input : node.inputs) input = visible(input);
    for (const Node* before : node.control_inputs) {
      require_own(graph, *before);
      if (!before->block->encloses(block)) refuse_inner_value(*before);
    }
    if (op.infer != nullptr) infer_types(node);
  } catch (const Error& error) {
    throw error.at(node.label(), node.line);
  }
  node.name = names.claim(node.name);
  return append(std::move(node));
}

Node* GraphState::add_owner(const OpDef& op, std::vector<Output> inputs, std::vector<Block*> owned,
                            Types outputs, const std::string& name) {
  Node* owner = add_node(op, std::move(inputs), {}, name);
  owner->outputs = std::move(outputs);
  owner->blocks = std::move(owned);
  for (Block* inner : owner->blocks) {
    inner->owner = owner;
    inner->recall = nullptr;
  }
  capture_outer_values(*owner);
  return owner;
}

Block* GraphState::add_block() {
  int depth = 0;
  for (const Block* outer = block; outer != nullptr; outer = outer->parent) ++depth;
  if (depth > kMostBlockDepth) {
    fail("Loops and conds nest too deep: the limit is ", kMostBlockDepth / 2, " loops or ",
         kMostBlockDepth, " conds. Build a recursion as a while_loop.");
  }
  Block& added = blocks.emplace_back();
  added.parent = block;
  return &added;
}

void capture_outer_values(Node& owner) {
  absl::flat_hash_set<Output> captured;
  const auto capture = [&](Output value) {
    if (value.node->block->owner != &owner && captured.insert(value).second) {
      owner.inputs.push_back(value);
    }
  };
  const auto is_inner = [&](const Node* node) { return node->block->owner == &owner; };
  for (Block* block : owner.blocks) {
    for (Node* node : block->nodes) {
      owner.effect = std::max(owner.effect, node->effect);
      for (const Output input : node->inputs) capture(input);
      // What must precede an inner node from outside precedes the owner instead.
      std::vector<Node*>& before = node->control_inputs;
      const auto outer = std::stable_partition(before.begin(), before.end(), is_inner);
      owner.control_inputs.insert(owner.control_inputs.end(), outer, before.end());
      before.erase(outer, before.end());
    }
    for (const Output result : block->results) capture(result);
    for (const Block::Saved& saved : block->saved) capture(saved.value);
  }
}

}  // namespace runnel::internal
