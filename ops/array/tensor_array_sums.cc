#include "runnel/ops/array/tensor_array_sums.h"

#include "runnel/kernels/dense/array.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/add_op.h"

namespace runnel::internal {
namespace {

using kernels::Array;

Types infer_zeros(const Node& node) {
  Type type(node.attr<DType>("dtype"), Shape::any());
  type.array_depth = static_cast<int>(node.attr<int64_t>("depth"));
  return {type};
}

Kernel bind_zeros(const Node& node, Resources& /*resources*/) {
  const Type& type = node.outputs[0];
  const Array::Rules rules = {.dtype = type.dtype, .is_gradient = true, .depth = type.array_depth};
  return [rules](KernelContext& context) {
    context.output() = Array::create(context.device(), rules, 0);
  };
}

void compute_add(KernelContext& context) {
  Tensor sum = context.take(0);
  Tensor term = context.take(1);
  if (Array::of(sum).size() < Array::of(term).size()) std::swap(sum, term);
  Array::edit(context.device(), sum).accumulate(context.device(), Array::of(term));
  context.output() = std::move(sum);
}

void add_gradient(Backward& backward) {
  backward.add(0, backward.raw_grad());
  backward.add(1, backward.raw_grad());
}

}  // namespace

const OpDef kArrayZeros = {.name = "TensorArrayZeros", .infer = infer_zeros, .bind = bind_zeros};
const OpDef kArrayAdd = {.name = "TensorArrayAdd",
                         .infer = same_type_as_input,
                         .compute = compute_add,
                         .gradient = add_gradient};

Value zero_gradient_array(Graph& graph, const Type& type) {
  return add_op(graph, kArrayZeros, {}, {{"dtype", type.dtype}, {"depth", type.array_depth}});
}

Value array_add(const Value& a, const Value& b) {
  return add_op(kArrayAdd, {a.output(), b.output()});
}

}  // namespace runnel::internal
