// A loop variable that only adds up products `transpose(a) * b`, as a weight's gradient does, or
// sums of rows, as a bias's does, becomes a ProductSum.
#include "absl/container/flat_hash_set.h"
#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/fused/products.h"
#include "runnel/ops/math/matmul_ops.h"
#include "runnel/ops/support/traits.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

class Summer {
 public:
  explicit Summer(Graph& program)
      : state_(Access::state(program)), rewriter_(program), uses_(count_uses(program)) {
    for (const Node& node : state_.nodes) {
      waited_for_.insert(node.control_inputs.begin(), node.control_inputs.end());
    }
    for (const Block& block : state_.blocks) {
      waited_for_.insert(block.targets.begin(), block.targets.end());
    }
  }

  bool run() {
    rewriter_.walk([this](Node& node) {
      for (int i = 0; node.op == &kWhile && i < variable_count(node); ++i) {
        const std::vector<Node*> terms = terms_of(node, i);
        if (!terms.empty()) convert(node, i, terms);
      }
    });
    return rewriter_.has_replaced();
  }

 private:
  bool is_only_added(Output value) {
    return uses_[value] == 1 && !waited_for_.contains(value.node) &&
           value.node->control_inputs.empty();
  }

  static bool is_term(const Node& node, const Shape& sum) {
    if (node.outputs[0].shape != sum) return false;
    if (node.op == &kMatMul) {
      return node.attr<bool>("transpose_a") && !node.attr<bool>("transpose_b");
    }
    return node.op == &kSumToShape && sum.rank() == 1 && node.input(0).shape.rank() >= 2 &&
           node.input(0).shape.dim(-1) == sum[0];
  }

  // The nodes that each iteration adds to the variable, in order; none if it does anything else.
  std::vector<Node*> terms_of(const Node& loop, int index) {
    const Output variable = loop.blocks[0]->parameters[index];
    const Type& type = variable.type();
    const bool is_small = type.shape.rank() <= 2 && type.shape.is_known() &&
                          std::all_of(type.shape.begin(), type.shape.end(),
                                      [](int64_t size) { return size > 0 && size < 1 << 24; });
    if (!is_float(type.dtype) || type.array_depth > 0 || !is_small) return {};
    std::vector<Node*> terms;
    std::vector<Output> pending = {loop.blocks[1]->results[index]};
    bool has_variable = false;
    while (!pending.empty()) {
      const Output value = pending.back();
      pending.pop_back();
      Node& node = *value.node;
      if (!is_only_added(value) || (value != variable && node.block != loop.blocks[1])) return {};
      if (value == variable) {
        has_variable = true;
      } else if (role_of(node) == Role::add_n || role_of(node) == Role::add) {
        pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
      } else if (is_term(node, type.shape)) {
        terms.push_back(&node);
      } else {
        return {};
      }
    }
    std::sort(terms.begin(), terms.end(), [](Node* a, Node* b) { return a->id < b->id; });
    return has_variable ? terms : std::vector<Node*>();
  }

  void convert(Node& loop, int index, const std::vector<Node*>& terms) {
    loop.inputs[index] = state_.add_node(kStartSum, {loop.inputs[index]})->output();
    const Type handle = loop.input(index);
    Output sum = loop.blocks[0]->parameters[index];
    sum.node->outputs = {handle};
    for (Node* term : terms) {
      term->inputs = {sum, term->inputs[0], term->inputs[term->op == &kMatMul ? 1 : 0]};
      term->op = &kAddProduct;
      term->outputs = {handle};
      sum = term->output();
    }
    loop.blocks[1]->results[index] = sum;
    Node* end = rewriter_.add_after(kEndSum, {loop.output(index)});
    end->outputs = {std::exchange(loop.outputs[index], handle)};
    rewriter_.replace(loop.output(index), end->output());
  }

  GraphState& state_;
  Rewriter rewriter_;
  absl::flat_hash_map<Output, int> uses_;
  absl::flat_hash_set<const Node*> waited_for_;
};

}  // namespace

bool sum_products(Graph& program, const Planning& /*planning*/) {
  return Access::state(program).blocks.size() > 1 && Summer(program).run();
}

}  // namespace runnel::internal
