// The op that undoes broadcasting in a gradient.
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/traits.h"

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

RowInputs summed_rows(const Node& node, int axes) {
  const Shape& x = node.input(0).shape;
  const Shape& result = node.outputs[0].shape;
  const Shape rows = x.slice(0, axes);
  if (x.rank() != result.rank() || !rows.is_known() || rows != result.slice(0, axes)) return {};
  return std::vector{0};
}

void sum_to_shape_gradient(Backward& backward) {
  backward.add(0, broadcast_to(backward.grad(), shape_of(backward.input(0))));
}

}  // namespace

const OpDef kSumToShape = {.name = "SumToShape",
                           .infer = infer_sum_to_shape,
                           .compute = compute_sum_to_shape,
                           .gradient = sum_to_shape_gradient,
                           .traits = &kTraits<Role::sum_to_shape, summed_rows>};

}  // namespace runnel::internal
