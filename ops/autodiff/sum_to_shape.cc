// The op that undoes broadcasting in a gradient.
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/autodiff/backward.h"

namespace runnel::internal {
namespace {

Types infer_sum_to_shape(const Node& node) {
  require_float(node.input(0).dtype);
  return {{node.input(0).dtype, node.input(1).as_shape()}};
}

void compute_sum_to_shape(KernelContext& context) {
  const Shape shape = to_shape(context.input(1));
  context.output() = kernels::sum_to_shape(context.device(), context.take(0), shape);
}

void sum_to_shape_gradient(Backward& backward) {
  backward.add(0, broadcast_to(backward.grad(), shape_of(backward.input(0))));
}

}  // namespace

const OpDef kSumToShape = {.name = "SumToShape",
                           .infer = infer_sum_to_shape,
                           .compute = compute_sum_to_shape,
                           .gradient = sum_to_shape_gradient};

}  // namespace runnel::internal
