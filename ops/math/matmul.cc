#include "runnel/ops/math/matmul.h"

#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/matmul.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/matmul_ops.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/op_lists.h"

namespace runnel {
namespace {

using kernels::Transposes;

Types infer_product(const Node& node, const Shape& a, const Shape& b, Transposes transposes) {
  require_same(node.input(0).dtype, node.input(1).dtype);
  require_number(node.input(0).dtype);
  return {Type(node.input(0).dtype, kernels::matmul_shape(a, b, transposes))};
}

/// The gradient by `a` (input 0) or `b`, before any batch axes that were broadcast are summed.
Value product_gradient(const Backward& backward, const Value& grad, Transposes transposes,
                       int input) {
  const Value other = backward.input(1 - input);
  if (input == 0) {
    if (transposes.a) {
      return matmul(other, grad, {.transpose_a = transposes.b, .transpose_b = true});
    }
    return matmul(grad, other, {.transpose_b = !transposes.b});
  }
  if (transposes.b) return matmul(grad, other, {.transpose_a = true, .transpose_b = transposes.a});
  return matmul(other, grad, {.transpose_a = !transposes.a});
}

Transposes transposes_of(const Node& node) {
  return {node.attr<bool>("transpose_a"), node.attr<bool>("transpose_b")};
}

Transposes adjoints_of(const Node& node) {
  return {node.attr<bool>("adj_x"), node.attr<bool>("adj_y")};
}

const OpDef kBatchMatMul = {
    .name = "BatchMatMulV2",
    .infer =
        [](const Node& node) {
          return infer_product(node, node.input(0).shape, node.input(1).shape, adjoints_of(node));
        },
    .bind = [](const Node& node, Resources& /*resources*/) -> Kernel {
      return [transposes = adjoints_of(node)](KernelContext& context) {
        context.output() =
            kernels::matmul(context.device(), context.input(0), context.input(1), transposes);
      };
    },
    .gradient =
        [](Backward& backward) {
          const Value grad = backward.grad();
          for (const int i : {0, 1}) {
            if (!backward.needs(i)) continue;
            const Value term = product_gradient(backward, grad, adjoints_of(backward.node()), i);
            backward.add(i, sum_to_shape_of(term, backward.input(i)));
          }
        },
};

}  // namespace

const OpDef internal::kMatMul = {
    .name = "MatMul",
    .infer =
        [](const Node& node) {
          return infer_product(node, node.input(0).shape.with_rank(2, "a"),
                               node.input(1).shape.with_rank(2, "b"), transposes_of(node));
        },
    .bind = [](const Node& node, Resources& /*resources*/) -> Kernel {
      return [transposes = transposes_of(node)](KernelContext& context) {
        const Tensor& a = context.input(0);
        const Tensor& b = context.input(1);
        if (a.rank() != 2 || b.rank() != 2) {
          fail("Expected two matrices, but got shapes ", a.shape(), " and ", b.shape(), ".");
        }
        context.output() = kernels::matmul(context.device(), a, b, transposes);
      };
    },
    .gradient =
        [](Backward& backward) {
          const Value grad = backward.grad();
          for (const int i : {0, 1}) {
            if (!backward.needs(i)) continue;
            backward.add(i, product_gradient(backward, grad, transposes_of(backward.node()), i));
          }
        },
};

Value matmul(const Operand& a, const Operand& b, MatMulOptions options) {
  const std::vector<Value> inputs = dense_inputs("MatMul", Operands{a, b}.matched());
  const auto may_have_batch = [](const Value& x) {
    return !x.shape().has_rank() || x.shape().rank() > 2;
  };
  if (may_have_batch(inputs[0]) || may_have_batch(inputs[1])) {
    return add_op(kBatchMatMul, inputs,
                  {{"adj_x", options.transpose_a}, {"adj_y", options.transpose_b}});
  }
  return add_op(internal::kMatMul, inputs,
                {{"transpose_a", options.transpose_a}, {"transpose_b", options.transpose_b}});
}

OpList internal::matmul_ops() {
  static constexpr const OpDef* kOps[] = {&kMatMul, &kBatchMatMul};
  return kOps;
}

}  // namespace runnel
