#include "runnel/ops/array/tensor_list_sums.h"

#include "runnel/kernels/dense/array.h"
#include "runnel/kernels/pacer.h"
#include "runnel/ops/autodiff/backward.h"

namespace runnel::internal {
namespace {

using kernels::Array;

Tensor zeros_like_list(const Device& device, const Array& list) {
  Array::Rules rules = list.rules();
  rules.most_pushed = -1;
  Tensor handle = Array::create(device, rules, list.size());
  Array& zeros = Array::edit(device, handle);
  Tensor last;  // Elements of one shape share their zeros.
  kernels::Pacer pacer(device);
  for (int64_t i = 0; i < list.size(); ++i, pacer.advance()) {
    const Tensor element = list.find(i);
    if (!element.has_value()) continue;
    if (rules.depth > 1) {
      last = zeros_like_list(device, Array::of(element));
    } else if (!last.has_value() || last.shape() != element.shape()) {
      last = device.zeros(element.dtype(), element.shape());
    }
    zeros.write(i, last);
  }
  return handle;
}

Types infer_sum(const Node& node) {
  Type sum = node.input(0);
  const Type& other = node.input(1);
  if (sum.dtype != other.dtype || sum.array_depth != other.array_depth) {
    fail("Trying to add two lists whose elements have different types.");
  }
  sum.shape = sum.shape.join(other.shape);
  return {sum};
}

void add_lists(KernelContext& context) {
  const Tensor term = context.input(1);
  context.output() = context.take(0);
  Array& sum = Array::edit(context.device(), context.output());
  const Array& other = Array::of(term);
  if (sum.size() != other.size()) {
    fail("Trying to add two lists of tensors with different lengths. One is ", sum.size(),
         " and the other is ", other.size(), ".");
  }
  sum.rules().element_shape.merge(other.rules().element_shape);
  sum.accumulate(context.device(), other);
}

}  // namespace

const OpDef kListZerosLike = {
    .name = "TensorListZerosLike",
    .infer = [](const Node& node) { return Types{node.input(0)}; },
    .compute =
        [](KernelContext& c) { c.output() = zeros_like_list(c.device(), Array::of(c.input(0))); },
    .gradient = no_gradient};
const OpDef kListAdd = {
    .name = "TensorListAdd", .infer = infer_sum, .compute = add_lists, .gradient = [](Backward& b) {
      for (const int i : {0, 1}) b.add(i, b.raw_grad());
    }};

}  // namespace runnel::internal
