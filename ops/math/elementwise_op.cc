#include "runnel/ops/math/elementwise_op.h"

#include <array>

#include "runnel/core/access.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/add_op.h"

namespace runnel::internal {
namespace {

template <int arity>
Kernel make_kernel(kernels::RowKernel row) {
  return [row](KernelContext& context) {
    std::array<const std::byte*, arity> numbers;
    int ranks = 0;
    for (int i = 0; i < arity; ++i) {
      ranks |= context.input(i).rank();
      numbers[i] = context.input(i).data();
    }
    if (ranks == 0 && row.result != string) {
      return row.function(numbers.data(), Access::become_number(context.output(), row.result), 1);
    }
    std::array<Tensor, arity> operands;
    for (int i = 0; i < arity; ++i) operands[i] = context.take(i);
    context.output() = kernels::map_elements(context.device(), row, operands);
  };
}

// Whether broadcasting with `other` could make a tensor of this shape larger.
bool may_grow(const Shape& shape, const Shape& other) {
  if (other.rank() == 0) return false;
  if (!shape.has_rank() || !other.has_rank() || other.rank() > shape.rank()) return true;
  for (int back = 1; back <= other.rank(); ++back) {
    const int64_t size = shape.dim(-back);
    if ((size == 1 || size == unknown) && other.dim(-back) != 1) return true;
  }
  return false;
}

}  // namespace

Types infer_elementwise(const Node& node) {
  Shape shape = node.input(0).shape;
  for (int i = 1; i < node.input_count(); ++i) {
    shape = kernels::broadcast_shapes(shape, node.input(i).shape);
  }
  Type type(as_elementwise(node)->select(node).result, shape);
  if (role_of(node) == Role::cast && is_index(type.dtype)) type.sizes = node.input(0).sizes;
  return {type};
}

Kernel bind_elementwise(const Node& node, Resources& /*resources*/) {
  const kernels::RowKernel row = as_elementwise(node)->select(node);
  if (node.input_count() == 1) return make_kernel<1>(row);
  if (node.input_count() == 2) return make_kernel<2>(row);
  return make_kernel<3>(row);
}

Value add_binary(const ElementwiseOp& op, const Operand& x, const Operand& y) {
  return add_op(op, Operands{x, y}.matched());
}

void add_unbroadcast(Backward& backward, int input, const Value& term) {
  const Output operand = backward.node().inputs[input];
  for (const Output other : backward.node().inputs) {
    if (other != operand && may_grow(operand.type().shape, other.type().shape)) {
      return backward.add(input, sum_to_shape_of(term, Value(operand)));
    }
  }
  backward.add(input, term);
}

}  // namespace runnel::internal
