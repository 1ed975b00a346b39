// In `matmul(concat({x[i], h}, 1), w)`, the part that is `x[i]` times the top of `w` does not wait
// for the previous step. So it is computed for a run of steps in one large product.
#include <memory>

#include "runnel/control_flow/array_ops.h"
#include "runnel/control_flow/structure.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/steps_ahead.h"
#include "runnel/ops/basic_ops.h"
#include "runnel/ops/matmul_ops.h"
#include "runnel/ops/op_lists.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

using kernels::StepsAhead;

// Hoisted, so each run of the loop has one. The products that use it change it in place.
const OpDef kStepsAhead = {
    .name = "StepsAhead",
    .infer =
        [](const Node& /*node*/) {
          return Types{{uint8, {0}}};
        },
    .compute =
        [](KernelContext& context) { context.output() = StepsAhead::create(context.device()); }};

// Its inputs are the StepsAhead, the source of steps, the index, that step, the weight, and perhaps
// what is joined to the step. It keeps the op's name, for errors.
const OpDef kBatchedMatMul = {
    .name = "MatMul", .bind = [](const Node& node, Resources& /*resources*/) -> Kernel {
      return [from_array = node.input(1).array_depth > 0](KernelContext& context) {
        const StepsAhead::Step step = {context.input(1), from_array, index_at(context.input(2), 0),
                                       context.input(3)};
        context.output() = StepsAhead::of(context.input(0))
                               .multiply(context.device(), step,
                                         context.input_count() > 5 ? &context.input(5) : nullptr,
                                         context.input(4));
      };
    }};

class LoopBatcher {
 public:
  explicit LoopBatcher(Node& loop) : loop_(loop), body_(*loop.blocks[1]), invariants_(loop) {}

  bool run() {
    std::vector<Node*> added;
    for (Node* node : std::vector(body_.nodes)) {
      if (std::optional<std::vector<Output>> inputs = match(*node)) {
        GraphState& state = loop_.graph->state();
        const BlockScope inside(state, &body_);
        added.push_back(state.add_node(kStepsAhead, {}));
        body_.nodes.pop_back();
        inputs->insert(inputs->begin(), added.back()->output());
        node->inputs = *std::move(inputs);
        node->op = &kBatchedMatMul;
      }
    }
    body_.nodes.insert(body_.nodes.begin(), added.begin(), added.end());
    body_.hoisted += static_cast<int>(added.size());
    return !added.empty();
  }

 private:
  bool is_invariant(Output value) {
    return value.node->block->owner != &loop_ || invariants_.contains(*value.node);
  }

  // Whether it is the iteration's number, or a variable that rises by 1.
  bool counts_up(Output index) const {
    const std::vector<Output>& variables = loop_.blocks[0]->parameters;
    const auto position = std::find(variables.begin(), variables.end(), index) - variables.begin();
    if (position >= variable_count(loop_)) return position == variable_count(loop_);
    const Node& next = *body_.results[position].node;
    return is_op(next, "AddV2", elementwise_ops()) && next.inputs[0] == index &&
           next.input(1).as_index() == 1;
  }

  // The node that reads `step` from an invariant array or tensor, or null.
  const Node* reader_of(Output step) {
    const Node* node = step.node->op == &kEnsureShape ? step.node->inputs[0].node : step.node;
    const bool reads_row = node->op == &kArrayGet || (is_op(*node, "GatherV2", gather_ops()) &&
                                                      node->input(2).as_index() == 0);
    return reads_row && node->input(1).shape.rank() == 0 && is_invariant(node->inputs[0]) &&
                   counts_up(node->inputs[1])
               ? node
               : nullptr;
  }

  std::optional<std::vector<Output>> match(const Node& product) {
    if (product.op != &kMatMul || !is_float(product.outputs[0].dtype) ||
        product.attr<bool>("transpose_a") || product.attr<bool>("transpose_b") ||
        !is_invariant(product.inputs[1])) {
      return std::nullopt;
    }
    const Node& left = *product.inputs[0].node;
    const bool is_joined = is_op(left, "ConcatV2", joining_ops()) && left.input_count() == 3 &&
                           (left.input(2).as_index() == 1 || left.input(2).as_index() == -1);
    const Output step = is_joined ? left.inputs[0] : product.inputs[0];
    const Node* reader = reader_of(step);
    if (reader == nullptr) return std::nullopt;
    std::vector<Output> inputs = {reader->inputs[0], reader->inputs[1], step, product.inputs[1]};
    if (is_joined) inputs.push_back(left.inputs[1]);
    return inputs;
  }

  Node& loop_;
  Block& body_;
  Invariants invariants_;
};

}  // namespace

bool batch_matmuls(Graph& program) {
  bool has_changed = false;
  for (const Block& block : program.state().blocks) {
    for (Node* node : block.nodes) {
      if (node->op == &kWhile) has_changed |= LoopBatcher(*node).run();
    }
  }
  return has_changed;
}

}  // namespace runnel::internal
