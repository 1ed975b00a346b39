// In `matmul(concat({x[i], h}, 1), w)`, the part that is `x[i]` times the top of `w` does not wait
// for the previous step. So it is computed for a run of steps in one large product.
#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/fused/products.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/matmul_ops.h"
#include "runnel/ops/support/traits.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"
#include "runnel/runtime/schedule/step_count.h"

namespace runnel::internal {
namespace {

struct Match {
  Output step;
  const Node* reader;  // It takes the step from an array or a tensor.
  Output joined;       // What is joined to the step, if anything.
  int64_t width;       // Of the step, if something is joined to it.
};

class Matcher {
 public:
  explicit Matcher(const Node& loop) : loop_(loop), invariants_(loop) {}

  std::optional<Match> match(const Node& product) {
    if (product.op != &kMatMul || !is_float(product.outputs[0].dtype) ||
        product.attr<bool>("transpose_a") || product.attr<bool>("transpose_b") ||
        !is_invariant(product.inputs[1])) {
      return std::nullopt;
    }
    const Node& left = *product.inputs[0].node;
    const bool is_joined = role_of(left) == Role::concat && left.input_count() == 3 &&
                           (left.input(2).as_index() == 1 || left.input(2).as_index() == -1);
    const Output step = is_joined ? left.inputs[0] : product.inputs[0];
    const Node* reader = reader_of(step);
    if (reader == nullptr) return std::nullopt;
    if (!is_joined) return Match{step, reader, {}, 0};
    const int64_t depth = product.input(1).shape.dim(0);
    const int64_t rest = left.input(1).shape.dim(1);
    const int64_t width = rest != unknown ? depth - rest : step.type().shape.dim(1);
    if (depth == unknown || width < 0 || width > depth) return std::nullopt;
    return Match{step, reader, left.inputs[1], width};
  }

 private:
  bool is_invariant(Output value) {
    return value.node->block->owner != &loop_ || invariants_.contains(*value.node);
  }

  // The node that reads `step` from an invariant array or tensor, or null.
  const Node* reader_of(Output step) {
    const Node* node = step.node->op == &kEnsureShape ? step.node->inputs[0].node : step.node;
    const bool reads_row = node->op == &kArrayGet ||
                           (role_of(*node) == Role::gather && node->input(2).as_index() == 0);
    return reads_row && node->input(1).shape.rank() == 0 && is_invariant(node->inputs[0]) &&
                   increment_of(loop_, node->inputs[1]) == 1
               ? node
               : nullptr;
  }

  const Node& loop_;
  Invariants invariants_;
};

// The weight's rows for the step, and those for what is joined to it.
std::vector<Value> split_weight(Graph& program, Output weight, int64_t width) {
  const int64_t depth = weight.type().shape[0];
  if (weight.node->op != &kConst) return split(Value(weight), Shape{width, depth - width}, 0);
  const Tensor& whole = weight.type().value;
  return {program.constant(whole.rows(0, width)), program.constant(whole.rows(width, depth))};
}

// Returns what takes the place of the product's result.
Output batch(Node& product, const Match& match, Output ahead) {
  GraphState& state = Access::state(*product.graph);
  const auto multiply = [&](Output a, Output b) {
    Node* node = state.add_node(kMatMul, {a, b}, product.attrs);
    node->name = product.name;
    node->control_inputs = product.control_inputs;
    return node;
  };
  const bool is_joined = match.joined.node != nullptr;
  const std::vector<Value> weights = is_joined
                                         ? split_weight(state.graph, product.inputs[1], match.width)
                                         : std::vector{Value(product.inputs[1])};
  const Output unpacked = state.graph.constant(Tensor::zeros(float32, {0})).output();
  Node* batched = multiply(match.step, weights[0].output());
  batched->op = &kLookAheadProduct;
  batched->inputs.insert(batched->inputs.end(),
                         {unpacked, ahead, match.reader->inputs[0], match.reader->inputs[1]});
  if (!is_joined) return batched->output();
  return add_n({batched->output(), multiply(match.joined, weights[1].output())->output()}).output();
}

}  // namespace

bool batch_matmuls(Graph& program, const Planning& /*planning*/) {
  GraphState& state = Access::state(program);
  absl::flat_hash_map<const Node*, std::pair<Match, Output>> matches;
  for (Block& body : state.blocks) {
    if (body.owner == nullptr || body.owner->op != &kWhile || &body != body.owner->blocks[1]) {
      continue;
    }
    Matcher matcher(*body.owner);
    std::vector<std::pair<const Node*, Match>> found;
    for (const Node* node : body.nodes) {
      if (const std::optional<Match> match = matcher.match(*node)) found.emplace_back(node, *match);
    }
    const BlockScope inside(state, &body);
    const Override timing(state.timing, Timing::first_iteration);
    for (const auto& [node, match] : found) {
      matches[node] = {match, state.add_node(kStepsAhead, {})->output()};
    }
    std::rotate(body.nodes.begin(), body.nodes.end() - std::ssize(found), body.nodes.end());
  }
  if (matches.empty()) return false;

  Rewriter rewriter(program);
  rewriter.walk([&](Node& node) {
    const auto found = matches.find(&node);
    if (found == matches.end()) return;
    auto [match, ahead] = found->second;
    // What is joined to the step may be an earlier product, which has just been replaced.
    if (match.joined.node != nullptr) match.joined = node.inputs[0].node->inputs[1];
    rewriter.replace(node.output(), batch(node, match, ahead));
  });
  return true;
}

}  // namespace runnel::internal
