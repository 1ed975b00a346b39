#include <algorithm>
#include <cstring>

#include "absl/hash/hash.h"
#include "absl/types/span.h"
#include "runnel/control_flow/structure.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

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

// All of an attribute is hashed, or many that differ only late would make planning quadratic.
template <class T>
const T& hashable(const T& content) {
  return content;
}
size_t hashable(const Shape& shape) {
  return absl::HashOf(absl::MakeConstSpan(shape.begin(), shape.end()));
}
size_t hashable(const Tensor& tensor) {
  return absl::HashOf(hashable(tensor.shape()),
                      tensor.dtype() == string ? absl::HashOf(absl::MakeConstSpan(
                                                     tensor.data<std::string>(), tensor.size()))
                                               : absl::HashOf(bytes_of(tensor)));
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
           a.node->attachment == b.node->attachment &&
           std::equal(x.begin(), x.end(), y.begin(), y.end(), same_attr);
  }

  template <class State>
  friend State AbslHashValue(State state, const Computation& computation) {
    const Node& node = *computation.node;
    state = State::combine(std::move(state), node.op, node.block, node.inputs,
                           computation.writes_before);
    for (const Attr& attr : node.attrs) {
      const auto combine = [&](const auto& content) {
        return State::combine(std::move(state), hashable(content));
      };
      state = std::visit(combine, attr.content);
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

bool merge_duplicates(Graph& program, const Planning& /*planning*/) {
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
