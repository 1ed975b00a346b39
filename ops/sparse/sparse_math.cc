#include "runnel/ops/sparse/sparse_math.h"

#include <cmath>

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/sparse/products.h"
#include "runnel/kernels/sparse/sparse_math.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/gather_ops.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/sparse/indexed_slices_math.h"
#include "runnel/ops/sparse/sparse_parts.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using namespace internal;
using kernels::Pooling;

Value column(const Value& indices, int64_t axis) { return subscript(indices, {Range{}, axis}); }

// Inputs: the gradient of a sum's values, then the indices of its two terms and its own.
const OpDef kSparseAddGrad = {
    .name = "SparseAddGrad",
    .infer = [](const Node& node) -> Types {
      require_inputs(node, 4);
      const auto entries = [&](int i) {
        return SparseType::of(node.input(i), {uint8, {unknown}}, {int64, {unknown}}).entries;
      };
      SparseType::of(node.input(3), node.input(0), {int64, {unknown}});
      return {{node.input(0).dtype, {entries(1)}}, {node.input(0).dtype, {entries(2)}}};
    },
    .compute =
        [](KernelContext& c) {
          const int64_t rank = c.input(3).shape().with_rank(2, "the indices")[1];
          const SparseTensor sum(c.input(3), c.input(0), c.device().zeros(int64, {rank}));
          c.output(0) = kernels::values_at(c.device(), sum, c.input(1));
          c.output(1) = kernels::values_at(c.device(), sum, c.input(2));
        },
};

void sparse_add_gradient(Backward& b) {
  // Places in the sum count from 1, which leaves 0 for the entries that were dropped.
  const std::vector<Value> places = add_op_with_outputs(
      kSparseAddGrad, {row_numbers(b.output(1)) + 1, b.input(0), b.input(3), b.output(0)});
  const Value padded = pad(b.grad(1), Tensor(std::vector{1, 0}, {1, 2}));
  if (b.needs(1)) b.add(1, gather(padded, places[0]));
  if (b.needs(4)) b.add(4, gather(padded, places[1]));
}

const OpDef kSparseAdd = {
    .name = "SparseAdd",
    .infer =
        [](const Node& node) {
          require_inputs(node, 7);
          const SparseType a = SparseType::of(node, 0), b = SparseType::of(node, 3);
          require_same(a.dtype, b.dtype);
          require_number(a.dtype);
          require_number(node.input(6).dtype);
          return SparseType{a.dtype, unknown, kernels::same_shape(a.shape, b.shape)}.parts();
        },
    .compute =
        [](KernelContext& c) {
          set_sparse_output(c, kernels::sparse_add(c.device(), sparse_input(c, 0),
                                                   sparse_input(c, 3), c.input(6)));
        },
    .gradient = sparse_add_gradient,
};

// For the two ops that take a SparseTensor, whose indices may be int32, and then a dense one.
SparseType check_sparse_and_dense(const Node& node) {
  require_inputs(node, 4);
  Type indices = node.input(0), sizes = node.input(2);
  for (Type* type : {&indices, &sizes}) {
    if (type->dtype == int32) type->dtype = int64;
  }
  const SparseType sparse = SparseType::of(indices, node.input(1), sizes);
  require_same(sparse.dtype, node.input(3).dtype);
  require_number(sparse.dtype);
  return sparse;
}

const OpDef kSparseTensorDenseAdd = {
    .name = "SparseTensorDenseAdd",
    .infer = [](const Node& node) -> Types {
      const SparseType a = check_sparse_and_dense(node);
      return {{a.dtype, kernels::same_shape(a.shape, node.input(3).shape)}};
    },
    .compute =
        [](KernelContext& c) {
          const SparseTensor a = sparse_input(c, 0);
          c.output() = kernels::add_to_dense(c.device(), a, c.take(3));
        },
    .gradient =
        [](Backward& b) {
          const Value grad = b.grad();
          if (b.needs(1)) b.add(1, gather_nd(grad, b.input(0)));
          b.add(3, grad);
        },
};

// The axis of the sparse matrix that runs along the rows of the dense one.
int inner_axis(const Node& product) { return product.attr<bool>("adjoint_a") ? 0 : 1; }

// The indices and dense shape of the sparse matrix, for a dense one of `height` rows in which each
// entry's row is at `positions`.
std::array<Value, 2> renumbered(const Node& product, const Value& height, const Value& positions) {
  const int inner = inner_axis(product);
  const Value indices(product.inputs[0]);
  const Value sizes(product.inputs[2]);
  std::vector<Value> columns(2, column(indices, 1 - inner));
  std::vector<Value> new_sizes(2, subscript(sizes, {1 - inner}));
  columns[inner] = cast(positions, indices.dtype());
  new_sizes[inner] = cast(height, sizes.dtype());
  return {stack(columns, 1), stack(new_sizes)};
}

constexpr RowReading kProductReading = {
    .table = 3,
    .list = 1,
    .applies = [](const Node& node) { return !node.attr<bool>("adjoint_b"); },
    .ids = [](const Node& node) { return column(Value(node.inputs[0]), inner_axis(node)); },
    .redirect =
        [](Node& node, const Value& rows, const Value& positions) {
          const auto [indices, sizes] = renumbered(node, dim(rows, 0), positions);
          node.inputs = {indices.output(), node.inputs[1], sizes.output(), rows.output()};
        },
};
constexpr OpTraits kProductTraits = {.role = Role::sparse_product, .reading = &kProductReading};

void matmul_gradient(Backward& b) {
  const bool transpose_a = b.node().attr<bool>("adjoint_a");
  const bool transpose_b = b.node().attr<bool>("adjoint_b");
  const Value grad = b.grad(), indices = b.input(0);
  const auto oriented = [&](const Value& x) { return transpose_b ? transpose(x, {1, 0}) : x; };
  if (b.needs(1)) {
    const Value rows = gather(grad, column(indices, transpose_a ? 1 : 0));
    const Value columns = gather(oriented(b.input(3)), column(indices, transpose_a ? 0 : 1));
    b.add(1, reduce_sum(rows * columns, 1));
  }
  if (!b.needs(3)) return;
  const auto product = [&](const Value& its_indices, const Value& sizes) {
    return add_op(*b.node().op, {its_indices, b.input(1), sizes, grad},
                  {{"adjoint_a", !transpose_a}, {"adjoint_b", false}});
  };
  if (transpose_b || !wants_slices(b, 3)) return b.add(3, oriented(product(indices, b.input(2))));
  const auto [ids, positions] = unique(kProductReading.ids(b.node()));
  const auto [new_indices, sizes] = renumbered(b.node(), dim(ids, 0), positions);
  b.add(3, indexed_slices(ids, product(new_indices, sizes), shape_of(b.input(3)))
               .with_origin({.gather = &b.node()}));
}

const OpDef kSparseTensorDenseMatMul = {
    .name = "SparseTensorDenseMatMul",
    .infer = [](const Node& node) -> Types {
      const SparseType a = check_sparse_and_dense(node);
      return {{a.dtype, kernels::sparse_product_shape(a.shape, node.input(3).shape,
                                                      node.attr<bool>("adjoint_a"),
                                                      node.attr<bool>("adjoint_b"))}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [a = node.attr<bool>("adjoint_a"),
              b = node.attr<bool>("adjoint_b")](KernelContext& c) {
        c.output() = kernels::sparse_dense_matmul(c.device(), sparse_input(c, 0), c.input(3), a, b);
      };
    },
    .gradient = matmul_gradient,
    .traits = &kProductTraits,
};

const OpDef kSparseReduceSum = {
    .name = "SparseReduceSum",
    .infer = [](const Node& node) -> Types {
      require_inputs(node, 4);
      const SparseType x = SparseType::of(node, 0);
      const Type& axes = node.input(3);
      const bool keep = node.attr<bool>("keep_dims");
      require_number(x.dtype);
      require_index(axes.dtype);
      if (!axes.value.has_value()) {
        return {{x.dtype, Shape::of_rank(keep ? x.shape.rank() : unknown)}};
      }
      return {{x.dtype, kernels::sparse_reduced_shape(x.shape, axes.value, keep)}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [keep = node.attr<bool>("keep_dims")](KernelContext& c) {
        c.output() = kernels::sparse_reduce_sum(c.device(), sparse_input(c, 0), c.input(3), keep);
      };
    },
    .gradient =
        [](Backward& b) {
          const Value sizes = b.input(2);
          const Value axes = b.input(3);
          const Value rank = size(sizes, axes.dtype());
          const Value kept = equal(unsorted_segment_sum(ones_like(axes), axes % rank, rank), 0);
          b.add(1, gather_nd(reshape(b.grad(), where(kept, sizes, 1)), where(kept, b.input(0), 0)));
        },
};

// The SparseSegment ops take data, indices, segment ids and, for some, the number of segments.
Shape pooled_shape(const Shape& data, const Shape& indices, const Shape& ids,
                   std::optional<int64_t> segments) {
  data.require_rank_at_least(1, "the data");
  if (!indices.with_rank(1, "the indices").compatible_with(ids)) {
    fail("The indices have shape ", indices, ", but the segment ids have shape ", ids, ".");
  }
  if (segments && *segments < 0) {
    fail("num_segments must not be negative, but it is ", *segments, ".");
  }
  return Shape{segments.value_or(unknown)} + data.slice(1);
}

// Multiplies each row of `x` by a number.
Value scale_rows(const Value& x, const Value& factors) {
  return x * reshape(factors, where(equal(range(rank(x)), 0), shape(x), 1));
}

void pooling_gradient(Backward& b, Pooling pooling) {
  const Value ids = b.input(2);
  Value grad = b.grad();
  if (pooling != Pooling::sum) {
    const Value ones = cast(ones_like(ids), grad.dtype());
    const Value sizes = maximum(unsorted_segment_sum(ones, ids, dim(grad, 0)), 1);
    grad = scale_rows(grad, pooling == Pooling::mean ? reciprocal(sizes) : rsqrt(sizes));
  }
  const Value dense_shape = shape_of(b.input(0), int64);
  const Value rows = gather(grad, ids);
  const bool* is_sparse = b.node().find_attr<bool>("sparse_gradient");
  if ((is_sparse != nullptr && *is_sparse) || wants_slices(b, 0)) {
    return b.add(0,
                 indexed_slices(b.input(1), rows, dense_shape).with_origin({.gather = &b.node()}));
  }
  b.add(0, unsorted_segment_sum(rows, b.input(1), subscript(dense_shape, {0})));
}

constexpr RowReading kPoolingReading = reading_by_ids([](const Node&) { return true; });
constexpr OpTraits kPoolingTraits = {.role = Role::sparse_pooling, .reading = &kPoolingReading};

template <Pooling pooling, bool counted>
constexpr OpDef pooling_op(std::string_view name) {
  return {
      .name = name,
      .infer = [](const Node& node) -> Types {
        require_inputs(node, counted ? 4 : 3);
        const Type& data = node.input(0);
        if (pooling != Pooling::sum) require_float(data.dtype);
        require_number(data.dtype);
        for (int i = 1; i < node.input_count(); ++i) require_index(node.input(i).dtype);
        return {{data.dtype, pooled_shape(data.shape, node.input(1).shape, node.input(2).shape,
                                          counted ? node.input(3).as_index() : std::nullopt)}};
      },
      .compute =
          [](KernelContext& c) {
            const Tensor& data = c.input(0);
            const Tensor& indices = c.input(1);
            const Tensor& ids = c.input(2);
            std::optional<int64_t> segments;
            if (counted) segments = to_index(c.input(3), "num_segments");
            const Shape shape = pooled_shape(data.shape(), indices.shape(), ids.shape(), segments);
            c.output() = kernels::pool_rows(c.device(), data, indices, ids, shape[0], pooling);
          },
      .gradient = [](Backward& b) { pooling_gradient(b, pooling); },
      .traits = &kPoolingTraits,
  };
}

const OpDef kSum = pooling_op<Pooling::sum, false>("SparseSegmentSum");
const OpDef kMean = pooling_op<Pooling::mean, false>("SparseSegmentMean");
const OpDef kSqrtN = pooling_op<Pooling::sqrt_n, false>("SparseSegmentSqrtN");
const OpDef kCountedSum = pooling_op<Pooling::sum, true>("SparseSegmentSumWithNumSegments");
const OpDef kCountedMean = pooling_op<Pooling::mean, true>("SparseSegmentMeanWithNumSegments");
const OpDef kCountedSqrtN = pooling_op<Pooling::sqrt_n, true>("SparseSegmentSqrtNWithNumSegments");

}  // namespace

Value sparse_add(const Operand& a, const Operand& b, double threshold) {
  if (a.value().is_sparse() && b.value().is_sparse()) {
    // An integer is below a threshold just when it is below the next whole number.
    const Operand least = is_float(a.dtype()) ? threshold : std::ceil(threshold);
    return assemble_sparse(add_op_with_outputs(
        kSparseAdd, sparse_operands("sparse_add", {a, b}, {Access::as(least, a.dtype())})));
  }
  const Operand& sparse = b.value().is_sparse() ? b : a;
  const Operand& dense = b.value().is_sparse() ? a : b;
  return add_op(kSparseTensorDenseAdd,
                sparse_operands("sparse_add", {sparse}, {Access::as(dense, sparse.dtype())}));
}

Value sparse_dense_matmul(const Operand& a, const Operand& b, MatMulOptions options) {
  return add_op(kSparseTensorDenseMatMul,
                sparse_operands("sparse_dense_matmul", {a}, {Access::as(b, a.dtype())}),
                {{"adjoint_a", options.transpose_a}, {"adjoint_b", options.transpose_b}});
}

Value sparse_reduce_sum(const Operand& sparse) {
  return reduce_sum(require_kind("sparse_reduce_sum", sparse, Value::Kind::sparse).values());
}

Value sparse_reduce_sum(const Operand& sparse, const Operand& axes, ReduceOptions options) {
  const Operand narrow =
      axes.graph() != nullptr && axes.dtype() == int64 ? cast(axes, int32) : axes;
  return add_op(kSparseReduceSum, sparse_operands("sparse_reduce_sum", {sparse}, {narrow}),
                {{"keep_dims", options.keepdims}});
}

Value embedding_lookup_sparse(const Operand& table, const Operand& ids,
                              const SparseEmbeddingOptions& options) {
  constexpr const char* kName = "embedding_lookup_sparse";
  const Value& listed = require_kind(kName, ids, Value::Kind::sparse);
  const Value segments = column(listed.indices(), 0);
  if (!options.weights) {
    const auto [distinct, positions] = unique(listed.values());
    const OpDef& pooling = options.combiner == Combiner::sum    ? kSum
                           : options.combiner == Combiner::mean ? kMean
                                                                : kSqrtN;
    return add_op(pooling, {gather(table, distinct), positions, segments});
  }

  const Value rows = gather(table, listed.values());
  const Value given = require_kind(kName, options.weights, Value::Kind::sparse).values();
  const Value weights = cast(given, rows.dtype());
  Value sums = segment_sum(scale_rows(rows, weights), segments);
  if (options.combiner == Combiner::sum) return sums;
  const Value totals = options.combiner == Combiner::mean
                           ? segment_sum(weights, segments)
                           : sqrt(segment_sum(square(weights), segments));
  const Value is_zero = equal(totals, 0);
  return scale_rows(sums, where(is_zero, 0, reciprocal(where(is_zero, 1, totals))));
}

OpList internal::sparse_math_ops() {
  static constexpr std::array kOps = {&kSparseAdd,
                                      &kSparseAddGrad,
                                      &kSparseReduceSum,
                                      &kSparseTensorDenseAdd,
                                      &kSparseTensorDenseMatMul,
                                      &kSum,
                                      &kMean,
                                      &kSqrtN,
                                      &kCountedSum,
                                      &kCountedMean,
                                      &kCountedSqrtN};
  return kOps;
}

}  // namespace runnel
