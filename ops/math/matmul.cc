#include "runnel/ops/math/matmul.h"

#include <numeric>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/matmul.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/matmul_ops.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::kTraits;
using internal::Role;
using internal::RowInputs;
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

bool is_one_matrix(const Shape& shape) {
  for (int axis = 0; axis < shape.rank() - 2; ++axis) {
    if (shape[axis] != 1) return false;
  }
  return shape.has_rank();
}

/// The rows of all the matrices in `x`, or all their columns, as the rows of one.
Value stacked_rows(Value x, bool takes_columns) {
  if (takes_columns) {
    std::vector<int32_t> axes(x.shape().rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::swap(axes[axes.size() - 2], axes.back());
    x = transpose(x, axes);
  }
  const int64_t width = x.shape().has_rank() ? x.shape().dim(-1) : unknown;
  if (width > 0) return reshape(x, std::vector<int64_t>{-1, width});
  // A size of -1 would be ambiguous if the other were 0.
  const Value sizes = shape(x, int64);
  return reshape(x, {reduce_prod(subscript(sizes, {Range{0, -1}})), subscript(sizes, {-1})});
}

/// The gradient by an input of a batched product.
Value batch_gradient(const Backward& backward, const Value& grad, Transposes transposes,
                     int input) {
  const Value own = backward.input(input);
  const Value other = backward.input(1 - input);
  const bool other_takes_columns = input == 0 ? !transposes.b : transposes.a;
  const bool has_ranks = other.shape().has_rank() && grad.shape().has_rank();
  if (!is_one_matrix(own.shape()) || (!has_ranks && (input == 0 || other_takes_columns))) {
    return sum_to_shape_of(product_gradient(backward, grad, transposes, input), own);
  }
  // The batch shares this matrix, as a dense layer's weights. One product then sums over the batch.
  Value left = stacked_rows(other, other_takes_columns);
  Value right = stacked_rows(grad, input == 0);
  if (input == 0 ? !transposes.a : transposes.b) std::swap(left, right);
  const Value term = matmul(left, right, {.transpose_a = true});
  return own.shape().rank() == 2 ? term : reshape(term, shape_of(own));
}

Transposes transposes_of(const Node& node) {
  return {node.attr<bool>("transpose_a"), node.attr<bool>("transpose_b")};
}

Transposes adjoints_of(const Node& node) {
  return {node.attr<bool>("adj_x"), node.attr<bool>("adj_y")};
}

RowInputs product_rows(const Node& node, int axes) {
  if (axes > 1 || transposes_of(node).a) return {};
  return internal::rows_of_first(node, axes);
}

RowInputs batch_rows(const Node& node, int axes) {
  if (node.outputs[0].shape.rank() < axes + 2) return {};
  return internal::rows_of_unbroadcast(node, axes);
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
            backward.add(i, batch_gradient(backward, grad, adjoints_of(backward.node()), i));
          }
        },
    .traits = &kTraits<Role::batch_product, batch_rows>,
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
    .traits = &kTraits<Role::product, product_rows>,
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
