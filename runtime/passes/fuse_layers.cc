// Turns a convolution, or a batch's product with one matrix, into a layer: an op that also adds the
// bias and applies the activation that follow, to each tile while that is in the cache.
#include "runnel/kernels/dense/matmul.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/fused/layers.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/ops/nn/convolution_op.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

bool is_dense_product(const Node& node) {
  if (role_of(node) != Role::batch_product) return false;
  const Shape& weights = node.input(1).shape;
  return is_float(node.outputs[0].dtype) && !node.attr<bool>("adj_x") && weights.rank() == 2 &&
         weights.is_known() && weights.num_elements() > 0 && node.input(0).shape.has_rank();
}

bool is_activation(const Node& node) {
  return as_elementwise(node) != nullptr && node.input_count() == 1 &&
         node.outputs[0].dtype == node.input(0).dtype;
}

class LayerFuser {
 public:
  LayerFuser(Graph& program, const Planning& planning)
      : state_(Access::state(program)), planning_(planning), uses_(count_uses(program)) {}

  bool run() {
    Rewriter(state_.graph).walk([&](Node& node) {
      // In a loop, a product is better left to the schedule.
      if (node.block == state_.root && is_dense_product(node)) {
        node.inputs.push_back(packed_weights(node));
        node.op = &kDenseLayer;
        has_changed_ = true;
      } else if (role_of(node) == Role::add) {
        if (!absorb_addition(node, 1)) absorb_addition(node, 0);
      } else if (is_activation(node) && can_absorb(node, 0)) {
        auto activation = std::make_shared<Activation>(as_elementwise(node)->select(node).function);
        absorb(node, 0);
        node.attachment = std::move(activation);
      }
    });
    return has_changed_;
  }

 private:
  Output packed_weights(const Node& product) {
    const Output b = product.inputs[1];
    const bool transposed = product.attr<bool>("adj_y");
    Output& packed = packed_[{b, transposed}];
    if (packed.node != nullptr) return packed;
    const Tensor tensor = b.node->op == &kConst ? kernels::pack_right_operand(
                                                      planning_.device, b.type().value, transposed)
                                                : Tensor::zeros(float32, {0});
    return packed = state_.graph.constant(planning_.shared(tensor)).output();
  }

  // Whether input `side` is from a layer with no activation yet, which nothing else uses.
  bool can_absorb(const Node& node, int side) {
    const Node& layer = *node.inputs[side].node;
    return (is_convolution(layer) || layer.op == &kConvolutionLayer || layer.op == &kDenseLayer) &&
           layer.attachment == nullptr && uses_[node.inputs[side]] == 1 &&
           layer.block == node.block && layer.timing == node.timing && layer.control_inputs.empty();
  }

  // Makes the node a copy of that layer, which is left unused.
  void absorb(Node& node, int side) {
    const Node& layer = *node.inputs[side].node;
    node.op = is_convolution(layer) ? &kConvolutionLayer : layer.op;
    node.name = layer.name;
    node.line = layer.line;
    node.attrs = layer.attrs;
    node.inputs = layer.inputs;
    has_changed_ = true;
  }

  // A layer adds a bias. A dense one also adds a value of its own shape.
  bool absorb_addition(Node& addition, int side) {
    if (!can_absorb(addition, side)) return false;
    const Node& layer = *addition.inputs[side].node;
    const Output term = addition.inputs[1 - side];
    const Shape& shape = term.type().shape;
    const bool takes_it = is_convolution(layer)
                              ? shape.rank() == 1
                              : layer.op == &kDenseLayer && layer.input_count() == 3;
    if (!takes_it || !shape.is_known() || !kernels::can_add_matmul(shape, layer.outputs[0].shape)) {
      return false;
    }
    absorb(addition, side);
    addition.inputs.push_back(term);
    return true;
  }

  GraphState& state_;
  const Planning& planning_;
  absl::flat_hash_map<Output, int> uses_;
  absl::flat_hash_map<std::pair<Output, bool>, Output> packed_;
  bool has_changed_ = false;
};

}  // namespace

bool fuse_layers(Graph& program, const Planning& planning) {
  return LayerFuser(program, planning).run();
}

}  // namespace runnel::internal
