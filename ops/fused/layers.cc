#include "runnel/ops/fused/layers.h"

#include "runnel/kernels/dense/matmul.h"
#include "runnel/ops/nn/convolution_op.h"

namespace runnel::internal {
namespace {

kernels::RowFunction activation_of(const Node& layer) {
  const auto* activation = static_cast<const Activation*>(layer.attachment.get());
  return activation != nullptr ? activation->function : nullptr;
}

kernels::Transposes transposes_of(const Node& product) {
  return {.b = product.attr<bool>("adj_y")};
}

}  // namespace

const OpDef kConvolutionLayer = {
    .name = "Conv2DLayer",
    .infer = infer_convolution,
    .bind = [](const Node& node,
               Resources& /*resources*/) { return bind_convolution(node, activation_of(node)); },
};

const OpDef kDenseLayer = {
    .name = "DenseLayer",
    .infer = [](const Node& node) -> Types {
      return {{node.input(0).dtype, kernels::matmul_shape(node.input(0).shape, node.input(1).shape,
                                                          transposes_of(node))}};
    },
    .bind = [](const Node& node, Resources& /*resources*/) -> Kernel {
      return
          [transposes = transposes_of(node), activation = activation_of(node)](KernelContext& c) {
            c.output() = c.input_count() == 3
                             ? kernels::matmul(c.device(), c.input(0), c.input(1), transposes,
                                               c.input(2), activation)
                             : kernels::add_matmul(c.device(), c.take(3), c.input(0), c.input(1),
                                                   transposes, c.input(2), activation);
          };
    },
};

}  // namespace runnel::internal
