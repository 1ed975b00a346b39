#include <algorithm>
#include <cstring>

#include "absl/hash/hash.h"
#include "runnel/control_flow/structure.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

constexpr size_t kMostBytesHashed = 256;

std::string_view bytes_of(const Tensor& tensor) {
  return {tensor.data<char>(), tensor.byte_size()};
}

// By bits, so that 0 and -0 stay apart.
bool same_attr(const Attr& a, const Attr& b) {
  const auto* x = std::get_if<Tensor>(&a.content);
  const auto* y = std::get_if<Tensor>(&b.content);
  if (a.name != b.name) return false;
  if (x == nullptr || y == nullptr || x->dtype() == string) return a.content == b.content;
  return x->dtype() == y->dtype() && x->shape() == y->shape() && bytes_of(*x) == bytes_of(*y);
}

// What a node computes. Reads are alike only if no write comes between them.
struct Computation {
  const Node* node;
  int writes_before;

  friend bool operator==(const Computation& a, const Computation& b) {
    const Attrs& x = a.node->attrs;
    const Attrs& y = b.node->attrs;
    return a.node->op == b.node->op && a.node->block == b.node->block &&
           a.writes_before == b.writes_before && a.node->inputs == b.node->inputs &&
           std::equal(x.begin(), x.end(), y.begin(), y.end(), same_attr);
  }

  template <class State>
  friend State AbslHashValue(State state, const Computation& computation) {
    const Node& node = *computation.node;
    state = State::combine(std::move(state), node.op, node.block, node.inputs,
                           computation.writes_before);
    for (const Attr& attr : node.attrs) {
      if (const auto* text = std::get_if<std::string>(&attr.content)) {
        state = State::combine(std::move(state), *text);
      } else if (const auto* number = std::get_if<int64_t>(&attr.content)) {
        state = State::combine(std::move(state), *number);
      } else if (const auto* tensor = std::get_if<Tensor>(&attr.content); tensor == nullptr) {
        continue;
      } else if (tensor->dtype() != string) {
        state = State::combine(std::move(state), tensor->size(),
                               bytes_of(*tensor).substr(0, kMostBytesHashed));
      } else if (tensor->size() > 0) {
        state = State::combine(std::move(state), *tensor->data<std::string>());
      }
    }
    return state;
  }
};

bool can_merge(const Node& node) {
  if (node.op->sources != nullptr || node.outputs.empty() || !node.control_inputs.empty()) {
    return false;
  }
  // A shared array would be copied by the first write to it.
  if (node.outputs[0].array_depth > 0) return false;
  const auto is_variable = [](Output input) { return input.type().is_resource; };
  return node.effect == Effect::pure ||
         (node.effect == Effect::reads &&
          std::any_of(node.inputs.begin(), node.inputs.end(), is_variable));
}

void merge_histories(Node& owner, Rewriter& rewriter) {
  for (const Block* block : owner.blocks) {
    absl::flat_hash_map<Output, int> histories;
    for (const auto& [value, output] : block->saved) {
      const auto [first, is_new] = histories.try_emplace(value, output);
      if (!is_new) rewriter.replace(owner.output(output), owner.output(first->second));
    }
  }
}

}  // namespace

bool merge_duplicates(Graph& program) {
  Rewriter rewriter(program);
  absl::flat_hash_map<Computation, Node*> seen;
  int writes = 0;
  rewriter.walk([&](Node& node) {
    if (node.effect == Effect::writes) ++writes;
    merge_histories(node, rewriter);
    if (!can_merge(node)) return;
    const auto [first, is_new] =
        seen.try_emplace(Computation{&node, node.effect == Effect::reads ? writes : 0}, &node);
    for (int i = 0; !is_new && i < node.output_count(); ++i) {
      rewriter.replace(node.output(i), first->second->output(i));
    }
  });
  return rewriter.has_replaced();
}

}  // namespace runnel::internal
