// Packs the right operand of a product once for many uses, and adds sums inside products.
#include <tuple>

#include "runnel/control_flow/structure.h"
#include "runnel/kernels/dense/matmul.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/fused/products.h"
#include "runnel/ops/math/matmul_ops.h"
#include "runnel/ops/support/traits.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

bool is_float_product(const Node& node) {
  return node.op == &kMatMul && is_float(node.outputs[0].dtype) &&
         node.input(0).shape.rank() == 2 && node.input(1).shape.rank() == 2;
}

bool is_addition(const Node& node) {
  return (role_of(node) == Role::add || role_of(node) == Role::add_n) && node.input_count() == 2;
}

bool is_hoisted(const Node& node) { return node.timing == Timing::first_iteration; }

class Tuner {
 public:
  Tuner(Graph& program, const Planning& planning)
      : state_(Access::state(program)), planning_(planning), uses_(count_uses(program)) {}

  bool run() {
    bool has_changed = false;
    Rewriter(state_.graph).walk([&](Node& node) {
      if (is_float_product(node)) {
        node.inputs.push_back(packed_operand(node));
        node.op = &kPackedProduct;
        has_changed = true;
      } else if (node.op == &kLookAheadProduct) {
        node.inputs[2] = packed_operand(node);
        has_changed = true;
      } else if (is_addition(node) && !absorb(node, 1)) {
        absorb(node, 0);
      }
    });
    return has_changed;
  }

 private:
  Output constant(const Tensor& tensor) {
    const BlockScope top(state_, state_.root);
    const Override timing(state_.timing, Timing::in_order);
    return state_.graph.constant(tensor).output();
  }

  /// The outermost loop body that runs `product` again and again with one right operand, or null.
  Block* repeating_body(const Node& product) const {
    const Node* const b = product.inputs[1].node;
    Block* found = nullptr;
    for (const Node* node = &product; node->block != state_.root; node = node->block->owner) {
      Block* const block = node->block;
      const bool is_home = b->block->owner == block->owner;
      const bool is_body = block->owner->op == &kWhile && block == block->owner->blocks[1];
      if (is_body && !is_hoisted(*node) && (!is_home || is_hoisted(*b))) found = block;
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
      return packed = constant(planning_.shared(
                 kernels::pack_right_operand(planning_.device, b.type().value, transposed)));
    }
    const BlockScope inside(state_, block);
    const Override timing(state_.timing, Timing::first_iteration);
    return packed = state_.add_node(kPackOperand, {b}, {{"transpose_b", transposed}})->output();
  }

  /// Turns `addition` into a product that adds to a sum, if its input `side` is a product that
  /// nothing else uses, and the addition is known not to broadcast more than a row.
  bool absorb(Node& addition, int side) {
    const Node& product = *addition.inputs[side].node;
    if (product.op != &kPackedProduct || uses_[addition.inputs[side]] != 1 ||
        product.block != addition.block || product.timing != addition.timing ||
        !product.control_inputs.empty()) {
      return false;
    }
    const Output sum = addition.inputs[1 - side];
    const Shape& shape = sum.type().shape;
    const bool is_exact = role_of(addition) == Role::add_n && shape.rank() == 2;
    if (!is_exact &&
        !(shape.is_known() && kernels::can_add_matmul(shape, product.outputs[0].shape))) {
      return false;
    }
    addition.op = &kProductAndSum;
    addition.name = product.name;
    addition.line = product.line;
    addition.attrs = product.attrs;
    addition.inputs = product.inputs;
    addition.inputs.push_back(sum);
    return true;
  }

  GraphState& state_;
  const Planning& planning_;
  absl::flat_hash_map<Output, int> uses_;
  absl::flat_hash_map<std::tuple<Output, bool, Block*>, Output> packed_;
  Output nothing_;
};

}  // namespace

bool tune_matmuls(Graph& program, const Planning& planning) {
  return Tuner(program, planning).run();
}

}  // namespace runnel::internal
