#include <algorithm>
#include <tuple>

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/kernels/dense/matmul.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/math/matmul_ops.h"
#include "runnel/ops/support/op_lists.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/plan_ops.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

const OpDef kPack = {
    .name = "PackRightOperand",
    .infer = [](const Node& node) -> Types { return {Type(node.input(0).dtype, {unknown})}; },
    .bind = [](const Node& node, Resources& /*resources*/) -> Kernel {
      return [transposed = node.attr<bool>("transpose_b")](KernelContext& context) {
        context.output() =
            kernels::pack_right_operand(context.device(), context.input(0), transposed);
      };
    },
};

bool is_float_product(const Node& node) {
  return node.op == &kMatMul && is_float(node.outputs[0].dtype) &&
         node.input(0).shape.rank() == 2 && node.input(1).shape.rank() == 2;
}

bool is_addition(const Node& node) {
  return (is_op(node, "AddV2", elementwise_ops()) || is_op(node, "AddN", elementwise_ops())) &&
         node.input_count() == 2;
}

class Tuner {
 public:
  explicit Tuner(Graph& program) : state_(Access::state(program)), uses_(count_uses(program)) {
    for (const Block& block : state_.blocks) {
      hoisted_.insert(block.nodes.begin(), block.nodes.begin() + block.hoisted);
    }
  }

  bool run() {
    bool has_absorbed = false;
    const int count_before = static_cast<int>(state_.nodes.size());  // The list grows meanwhile.
    for (int id = 0; id < count_before; ++id) {
      Node& node = state_.nodes[id];
      if (is_float_product(node)) {
        node.inputs.push_back(packed_operand(node));
        node.op = &kTunedMatMul;
      } else if (node.op == &kBatchedMatMul) {
        node.inputs.push_back(packed_operand(node));
      } else if (is_addition(node) && (absorb(node, 1) || absorb(node, 0))) {
        has_absorbed = true;
      }
    }
    for (const auto& [block, count] : added_) {
      std::rotate(block->nodes.begin() + block->hoisted, block->nodes.end() - count,
                  block->nodes.end());
      if (block != state_.root) block->hoisted += count;
    }
    return has_absorbed;
  }

 private:
  /// Adds a node at the end of `block`, from where `run` moves it to the start of the program or to
  /// the hoisted part of a body.
  Output add_early(Block* block, const std::function<Output()>& build) {
    const BlockScope inside(state_, block);
    ++added_[block];
    return build();
  }

  Output constant(const Tensor& tensor) {
    return add_early(state_.root, [&] { return state_.graph.constant(tensor).output(); });
  }

  /// The outermost loop body that runs `product` again and again with one right operand, or null.
  Block* repeating_body(const Node& product) const {
    const Node* const b = product.inputs[1].node;
    Block* found = nullptr;
    for (const Node* node = &product; node->block != state_.root; node = node->block->owner) {
      Block* const block = node->block;
      const bool is_home = b->block->owner == block->owner;
      const bool is_body = block->owner->op == &kWhile && block == block->owner->blocks[1];
      if (is_body && !hoisted_.contains(node) && (!is_home || hoisted_.contains(b))) found = block;
      if (is_home) break;
    }
    return found;
  }

  // Packing cannot fail, so it may run for a product that a cond then skips.
  Output packed_operand(const Node& product) {
    const Output b = product.inputs[1];
    const bool transposed = product.attr<bool>("transpose_b");
    Block* const block = b.node->op == &kConst ? state_.root : repeating_body(product);
    if (block == nullptr) {
      if (nothing_.node == nullptr) nothing_ = constant(Tensor::zeros(float32, {0}));
      return nothing_;
    }
    Output& packed = packed_[{b, transposed, block}];
    if (packed.node != nullptr) return packed;
    if (block == state_.root) {
      return packed = constant(kernels::pack_right_operand({}, b.type().value, transposed));
    }
    state_.line = product.line;
    return packed = add_early(block, [&] {
             return state_.add_node(kPack, {b}, {{"transpose_b", transposed}})->output();
           });
  }

  /// Turns `addition` into a product that adds to a sum, if its input `side` is a product that
  /// nothing else uses, and the addition is known not to broadcast more than a row.
  bool absorb(Node& addition, int side) {
    const Node& product = *addition.inputs[side].node;
    if (product.op != &kTunedMatMul || product.input_count() != 3 ||
        uses_[addition.inputs[side]] != 1 || product.block != addition.block ||
        hoisted_.contains(&product) != hoisted_.contains(&addition) ||
        !product.control_inputs.empty()) {
      return false;
    }
    const Output sum = addition.inputs[1 - side];
    const Shape& shape = sum.type().shape;
    const bool is_exact = addition.op->name == "AddN" && shape.rank() == 2;
    if (!is_exact &&
        !(shape.is_known() && kernels::can_add_matmul(shape, product.outputs[0].shape))) {
      return false;
    }
    addition.op = product.op;
    addition.name = product.name;
    addition.line = product.line;
    addition.attrs = product.attrs;
    addition.inputs = product.inputs;
    addition.inputs.push_back(sum);
    return true;
  }

  GraphState& state_;
  absl::flat_hash_map<Output, int> uses_;
  absl::flat_hash_set<const Node*> hoisted_;
  absl::flat_hash_map<Block*, int> added_;
  absl::flat_hash_map<std::tuple<Output, bool, Block*>, Output> packed_;
  Output nothing_;
};

}  // namespace

const OpDef kTunedMatMul = {
    .name = "MatMul",
    .bind = [](const Node& node, Resources& /*resources*/) -> Kernel {
      const kernels::Transposes transposes = {node.attr<bool>("transpose_a"),
                                              node.attr<bool>("transpose_b")};
      return [transposes](KernelContext& context) {
        const Tensor& a = context.input(0);
        const Tensor& b = context.input(1);
        const Tensor& packed = context.input(2);
        context.output() =
            context.input_count() == 3
                ? kernels::matmul(context.device(), a, b, transposes, packed)
                : kernels::add_matmul(context.device(), context.take(3), a, b, transposes, packed);
      };
    },
};

bool tune_matmuls(Graph& program) { return Tuner(program).run(); }

}  // namespace runnel::internal
