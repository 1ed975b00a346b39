#include "runnel/ops/sparse/sparse.h"

#include "runnel/core/allocator.h"
#include "runnel/core/elements.h"
#include "runnel/core/graph_state.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/sparse/sparse.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/sparse/sparse_parts.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using namespace internal;

// The gradient of an op that takes a SparseTensor first, and gives some of its values second.
void gradient_of_moved_values(Backward& b) {
  if (!b.needs(1) || !b.raw_grad(1)) return;
  const Value numbers = row_numbers(b.input(1));
  Operands inputs;
  for (int i = 0; i < b.node().input_count(); ++i) {
    inputs.emplace_back(i == 1 ? numbers : b.input(i));
  }
  const Value sources = add_op_with_outputs(*b.node().op, inputs)[1];
  b.add(1, unsorted_segment_sum(b.grad(1), sources, size(numbers, int64)));
}

// Inputs: indices, dense shape, values, default. As well as a matrix, the indices may be a vector
// or a scalar, for a result of rank 1. The values may be one scalar for all.
Shape as_index_matrix(const Shape& indices) {
  if (indices.rank() > 2) fail("The indices must have rank 2 at most, but got ", indices, ".");
  if (!indices.has_rank()) return Shape::of_rank(2);
  return indices.rank() == 2 ? indices : Shape{indices.num_elements(), 1};
}

const OpDef kSparseToDense = {
    .name = "SparseToDense",
    .infer = [](const Node& node) -> Types {
      require_inputs(node, 4);
      const Type& indices = node.input(0);
      const Type& values = node.input(2);
      require_index(indices.dtype);
      require_same(values.dtype, node.input(3).dtype);
      node.input(3).shape.with_rank(0, "the default value");
      const Shape rank = Shape::of_rank(as_index_matrix(indices.shape)[1]);
      return {{values.dtype, node.input(1).as_shape().merge(rank)}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [validate = node.attr<bool>("validate_indices")](KernelContext& c) {
        const Tensor indices = c.input(0).reshaped(as_index_matrix(c.input(0).shape()));
        Tensor values = c.input(2);
        if (values.rank() == 0) {
          values = kernels::broadcast_to(c.device(), values, {indices.dim(0)});
        }
        c.output() = kernels::sparse_to_dense(c.device(), {indices, values, c.input(1)}, c.input(3),
                                              validate);
      };
    },
    .gradient =
        [](Backward& b) {
          Value indices = b.input(0);
          if (indices.shape().rank() != 2) indices = reshape(indices, {-1, size(b.input(1))});
          const Value grad = b.grad(), taken = gather_nd(grad, indices);
          if (b.needs(2)) b.add(2, sum_to_shape_of(taken, b.input(2)));
          if (b.needs(3)) b.add(3, reduce_sum(grad) - reduce_sum(taken));
        },
};

const OpDef kSparseReorder = {
    .name = "SparseReorder",
    .infer =
        [](const Node& node) {
          require_inputs(node, 3);
          Types parts = SparseType::of(node, 0).parts();
          parts.pop_back();
          return parts;
        },
    .compute =
        [](KernelContext& c) {
          const SparseTensor ordered = kernels::sparse_reorder(c.device(), sparse_input(c, 0));
          c.output(0) = ordered.indices();
          c.output(1) = ordered.values();
        },
    .gradient = gradient_of_moved_values,
};

// Inputs: indices, dense shape, new shape. Outputs: indices, dense shape.
const OpDef kSparseReshape = {
    .name = "SparseReshape",
    .infer = [](const Node& node) -> Types {
      require_inputs(node, 3);
      SparseType x = SparseType::of(node.input(0), {uint8, {unknown}}, node.input(1));
      const Type& sizes = node.input(2);
      x.shape = sizes.value.has_value() ? kernels::reshaped_sparse_shape(x.shape, sizes.as_shape())
                                        : sizes.as_shape();
      return {x.parts()[0], x.parts()[2]};
    },
    .compute =
        [](KernelContext& c) {
          const int64_t entries = c.input(0).shape().with_rank(2, "the indices")[0];
          const SparseTensor x(c.input(0), c.device().allocate(uint8, {entries}), c.input(1));
          const Shape shape =
              kernels::reshaped_sparse_shape(to_shape(c.input(1)), to_partial_shape(c.input(2)));
          const SparseTensor reshaped = kernels::sparse_reshape(c.device(), x, shape);
          c.output(0) = reshaped.indices();
          c.output(1) = reshaped.dense_shape();
        },
    .gradient = no_gradient,
};

// Inputs: every part's indices, then their values, then their dense shapes.
const OpDef kSparseConcat = {
    .name = "SparseConcat",
    .infer =
        [](const Node& node) {
          const int n = node.input_count() / 3;
          if (n == 0 || node.input_count() != 3 * n) fail("Expected three inputs for each part.");
          const auto part = [&](int i) {
            return SparseType::of(node.input(i), node.input(n + i), node.input(2 * n + i));
          };
          SparseType all = part(0);
          for (int i = 1; i < n; ++i) {
            const SparseType next = part(i);
            require_same(all.dtype, next.dtype);
            all.shape = kernels::joined_sparse_shape(all.shape, next.shape,
                                                     node.attr<int64_t>("concat_dim"));
            all.entries = unknown;
          }
          return all.parts();
        },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [axis = node.attr<int64_t>("concat_dim")](KernelContext& c) {
        const int n = c.input_count() / 3;
        std::vector<SparseTensor, Pooled<SparseTensor>> parts(
            Pooled<SparseTensor>(Access::allocator(c.device())));
        parts.reserve(n);
        for (int i = 0; i < n; ++i) {
          parts.emplace_back(c.input(i), c.input(n + i), c.input(2 * n + i));
        }
        set_sparse_output(c, kernels::sparse_concat(c.device(), parts, axis));
      };
    },
    .gradient = no_gradient,
};

const OpDef kSparseSlice = {
    .name = "SparseSlice",
    .infer =
        [](const Node& node) {
          require_inputs(node, 5);
          const SparseType x = SparseType::of(node, 0);
          for (const int i : {3, 4}) {
            require_index(node.input(i).dtype);
            node.input(i).shape.merge({x.shape.rank()});
          }
          return SparseType{x.dtype, unknown, Shape::of_rank(x.shape.rank())}.parts();
        },
    .compute =
        [](KernelContext& c) {
          set_sparse_output(
              c, kernels::sparse_slice(c.device(), sparse_input(c, 0), c.input(3), c.input(4)));
        },
    .gradient = gradient_of_moved_values,
};

// Outputs: indices, values, which rows were empty, and where each given entry went.
const OpDef kSparseFillEmptyRows = {
    .name = "SparseFillEmptyRows",
    .infer = [](const Node& node) -> Types {
      require_inputs(node, 4);
      const SparseType x = SparseType::of(node, 0);
      x.shape.require_rank_at_least(1, "the SparseTensor");
      require_same(x.dtype, node.input(3).dtype);
      node.input(3).shape.with_rank(0, "the default value");
      return {{int64, {unknown, x.shape.rank()}},
              {x.dtype, {unknown}},
              {boolean, {x.shape.dim(0)}},
              {int64, {x.entries}}};
    },
    .compute =
        [](KernelContext& c) {
          const kernels::FilledRows filled =
              kernels::sparse_fill_empty_rows(c.device(), sparse_input(c, 0), c.input(3));
          c.output(0) = filled.sparse.indices();
          c.output(1) = filled.sparse.values();
          c.output(2) = filled.was_empty;
          c.output(3) = filled.destinations;
        },
    .gradient =
        [](Backward& b) {
          const Value grad = b.grad(1), taken = gather(grad, b.output(3));
          b.add(1, taken);
          if (b.needs(3)) b.add(3, reduce_sum(grad) - reduce_sum(taken));
        },
};

const Value& sparse_value(std::string_view op_name, const Operand& operand) {
  return require_kind(op_name, operand, Value::Kind::sparse);
}

}  // namespace

Value sparse_tensor(const Operand& indices, const Operand& values, const Operand& dense_shape) {
  Graph* graph = values.graph();
  if (graph == nullptr) graph = indices.graph();
  if (graph == nullptr) graph = dense_shape.graph();
  if (graph == nullptr) {
    fail("sparse_tensor needs a graph value among its parts: see Graph::constant.");
  }
  const std::vector<Value> parts =
      dense_inputs("sparse_tensor", {as_int64(*graph, "sparse_tensor", indices), values,
                                     as_int64(*graph, "sparse_tensor", dense_shape)});
  blaming("sparse_tensor", Access::state(*graph).line, [&] {
    SparseType::of(parts[0].output().type(), parts[1].output().type(), parts[2].output().type());
  });
  return assemble_sparse(parts);
}

Value sparse_from_dense(const Operand& dense) {
  const Value x = dense_input("sparse_from_dense", dense);
  const Value indices = where(not_equal(x, Tensor::zeros(x.dtype(), {})));
  return assemble_sparse({indices, gather_nd(x, indices), shape(x, int64)});
}

Value sparse_to_dense(const Operand& sparse) {
  return sparse_to_dense(sparse, Tensor::zeros(sparse.dtype(), {}));
}

Value sparse_to_dense(const Operand& sparse, const Operand& default_value, bool validate_indices) {
  const Value& x = sparse_value("sparse_to_dense", sparse);
  return add_op(kSparseToDense,
                {x.indices(), x.dense_shape(), x.values(), Access::as(default_value, x.dtype())},
                {{"validate_indices", validate_indices}});
}

Value sparse_reorder(const Operand& sparse) {
  const std::vector<Value> parts =
      add_op_with_outputs(kSparseReorder, sparse_operands("sparse_reorder", {sparse}));
  return assemble_sparse({parts[0], parts[1], sparse.value().dense_shape()});
}

Value sparse_transpose(const Operand& sparse) {
  const Value& x = sparse_value("sparse_transpose", sparse);
  return sparse_transpose(x, range(size(x.dense_shape()) - 1, -1, -1));
}

Value sparse_transpose(const Operand& sparse, const Operand& permutation) {
  const Value& x = sparse_value("sparse_transpose", sparse);
  // Inverting twice refuses a list that repeats an axis, and the reshape one that is too short.
  const Value listed = as_int64(x.graph(), "sparse_transpose", permutation);
  const Value axes =
      invert_permutation(invert_permutation(reshape(listed, shape(x.dense_shape()))));
  return sparse_reorder(
      assemble_sparse({gather(x.indices(), axes, 1), x.values(), gather(x.dense_shape(), axes)}));
}

Value sparse_reshape(const Operand& sparse, const Operand& shape) {
  const Value& x = sparse_value("sparse_reshape", sparse);
  const std::vector<Value> parts = add_op_with_outputs(
      kSparseReshape, {x.indices(), x.dense_shape(), as_int64(x.graph(), "sparse_reshape", shape)});
  return assemble_sparse({parts[0], x.values(), parts[1]});
}

Value sparse_concat(const Operands& parts, int64_t axis) {
  if (parts.empty()) fail("sparse_concat needs at least one value.");
  if (parts.size() == 1) return sparse_reorder(parts[0]);
  Operands inputs;
  for (int i = 0; i < 3; ++i) {
    for (const Operand& part : parts) {
      inputs.emplace_back(sparse_value("sparse_concat", part).parts()[i]);
    }
  }
  return assemble_sparse(add_op_with_outputs(kSparseConcat, inputs, {{"concat_dim", axis}}));
}

Value sparse_slice(const Operand& sparse, const Operand& start, const Operand& size) {
  Graph& graph = sparse_value("sparse_slice", sparse).graph();
  const Operands window = {as_int64(graph, "sparse_slice", start),
                           as_int64(graph, "sparse_slice", size)};
  return assemble_sparse(
      add_op_with_outputs(kSparseSlice, sparse_operands("sparse_slice", {sparse}, window)));
}

FilledRows sparse_fill_empty_rows(const Operand& sparse, const Operand& default_value) {
  const std::vector<Value> outputs = add_op_with_outputs(
      kSparseFillEmptyRows, sparse_operands("sparse_fill_empty_rows", {sparse},
                                            {Access::as(default_value, sparse.dtype())}));
  return {assemble_sparse({outputs[0], outputs[1], sparse.value().dense_shape()}), outputs[2]};
}

OpList internal::sparse_ops() {
  static constexpr std::array kOps = {&kSparseConcat,  &kSparseFillEmptyRows, &kSparseReorder,
                                      &kSparseReshape, &kSparseSlice,         &kSparseToDense};
  return kOps;
}

}  // namespace runnel
