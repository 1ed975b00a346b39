// Lowerings of ops on sparse and ragged tensors, and of those that count.
#include "runnel/io/import/lowering.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/math/bins.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/sparse/sparse.h"
#include "runnel/ops/sparse/sparse_math.h"

namespace runnel::internal {
namespace {

Value sparse_at(const SourceNode& node, int first) {
  return sparse_tensor(node.input(first), node.input(first + 1), node.input(first + 2));
}

// The same, once its indices have been checked.
Value checked_sparse(const SourceNode& node) {
  const Value x = sparse_at(node, 0), sizes = x.dense_shape();
  node.require(reduce_all((x.indices() >= 0) & (x.indices() < sizes)) & reduce_all(sizes >= 0) &
                   equal(dim(x.indices(), 1), size(sizes)) &
                   equal(dim(x.indices(), 0), size(x.values())),
               "Each value needs an index within the dense shape.");
  return x;
}

// The row-major position of each index in a shape.
Value offsets_in(const Value& sizes, const Value& indices) {
  return reduce_sum(indices * cumprod(sizes, 0, {.exclusive = true, .reverse = true}), 1);
}

// The dense operand is broadcast to the sparse one, and read at its entries.
template <Value (*kCombine)(const Operand&, const Operand&)>
Items lower_sparse_dense(const SourceNode& node) {
  const Value x = checked_sparse(node), dense = node.input(3);
  const Value missing = node.graph.ones({size(x.dense_shape()) - rank(dense)}, int64);
  const Value sizes = concat({missing, shape(dense, int64)}, 0);
  node.require(reduce_all(equal(sizes, 1) | equal(sizes, x.dense_shape())),
               "The dense operand must broadcast to the sparse one.");
  const Value offsets = offsets_in(sizes, minimum(x.indices(), sizes - 1));
  return {kCombine(x.values(), gather(reshape(dense, {-1}), offsets))};
}

Items lower_sparse_softmax(const SourceNode& node) {
  const Value x = checked_sparse(node);
  node.require(size(x.dense_shape()) >= 2, "The rank must be 2 or more.");
  const auto [rows, row_of] = unique(offsets_in(subscript(x.dense_shape(), {Range{0, -1}}),
                                                subscript(x.indices(), {Range{}, Range{0, -1}})));
  const Value largest = stop_gradient(unsorted_segment_max(x.values(), row_of, size(rows)));
  const Value powers = exp(x.values() - gather(largest, row_of));
  return {powers / gather(unsorted_segment_sum(powers, row_of, size(rows)), row_of)};
}

// Adding zeros at the other's indices gives each operand an entry wherever either has one.
template <Value (*kChoose)(const Operand&, const Operand&)>
Items lower_sparse_extreme(const SourceNode& node) {
  const auto widened = [](const Value& x, const Value& other) {
    return sparse_add(
        x, sparse_tensor(other.indices(), zeros_like(other.values()), other.dense_shape()));
  };
  const Value a = sparse_at(node, 0), b = sparse_at(node, 3), wide = widened(a, b);
  return {wide.indices(), kChoose(wide.values(), widened(b, a).values())};
}

// A part with no entries gives 0.
Items lower_sparse_reduce_max(const SourceNode& node) {
  const Value x = checked_sparse(node), axes = reshape(node.input(3), {-1});
  const Value rank = size(x.dense_shape());
  node.require(reduce_all((axes >= -rank) & (axes < rank)), "Invalid reduction dimension.");
  const Value is_kept = equal(bincount(axes % rank, rank), 0);
  const Value sizes = where(is_kept, x.dense_shape(), 1), count = reduce_prod(sizes);
  const Value offsets = offsets_in(sizes, where(is_kept, x.indices(), 0));
  const Value largest =
      where(bincount(offsets, count) > 0, unsorted_segment_max(x.values(), offsets, count), 0);
  return {reshape(largest, node.attr("keep_dims").b() ? sizes : boolean_mask(sizes, is_kept))};
}

// Version 2 gives only the rows that were pooled, with their sorted numbers.
Items lower_sparse_segment_grad(const SourceNode& node) {
  const Value grad = node.input(0), height = node.input(3);
  const Value indices = ensure_shape(node.input(1), {unknown});
  const Value segments = ensure_shape(node.input(2), {unknown});
  node.require(reduce_all((indices >= 0) & (indices < cast(height, indices.dtype()))),
               "An index is out of range.");
  Value rows = gather(grad, segments);
  if (!node.op().starts_with("SparseSegmentSum")) {
    const Value counts = cast(
        gather(bincount(segments, cast(dim(grad, 0), segments.dtype())), segments), grad.dtype());
    const Value column = concat({{-1}, fill({rank(grad) - 1}, 1)}, 0);
    rows =
        rows / reshape(node.op().starts_with("SparseSegmentMean") ? counts : sqrt(counts), column);
  }
  if (!node.op().ends_with("V2")) return {unsorted_segment_sum(rows, indices, height)};
  const auto [distinct, positions] = unique(indices);
  const auto [negated, order] = top_k(-distinct, size(distinct));
  return {gather(unsorted_segment_sum(rows, positions, size(distinct)), order), -negated};
}

Items lower_fill_empty_rows_grad(const SourceNode& node) {
  const Value places = ensure_shape(node.input(0), {unknown});
  const Value grad = ensure_shape(node.input(1), {unknown});
  const Value is_filler = equal(bincount(places, size(grad, int64)), 0);
  return {gather(grad, places), reduce_sum(where(is_filler, grad, 0))};
}

Items lower_ragged_fill_empty_rows(const SourceNode& node) {
  const Value rows = ensure_shape(node.input(0), {unknown});
  Items outputs = node.add("SparseFillEmptyRows",
                           {expand_dims(rows, 1), node.input(1),
                            expand_dims(ensure_shape(node.input(2), {}), 0), node.input(3)});
  outputs[0] = subscript(outputs[0].value, {Range{}, 0});
  return outputs;
}

// For each of `count` values, the row that the splits put it in.
Value rows_of_values(const Value& splits, const Value& count) {
  const Value ends = expand_dims(subscript(splits, {Range{1}}), 0);
  return cast(subscript(searchsorted(ends, expand_dims(range(count), 0), Side::right), {0}), int64);
}

Items lower_ragged_range(const SourceNode& node) {
  const std::vector<Value> in = node.inputs();
  const Value each = reshape(zeros_like(in[0] + in[1] + in[2]), {-1});
  const Value starts = in[0] + each, steps = in[2] + each;
  node.require(reduce_all(not_equal(steps, 0)), "Requires delta != 0");
  const Value lengths =
      is_float(each.dtype()) ? ceil((in[1] - starts) / steps) : -floor_div(starts - in[1], steps);
  const Value counts = cast(maximum(lengths, 0), int64);
  const Value splits = concat({node.graph.zeros({1}, int64), cumsum(counts)}, 0);
  const Value total = reduce_sum(counts), rows = rows_of_values(splits, total);
  const Value positions = cast(range(total) - gather(splits, rows), each.dtype());
  return {cast(splits, node.dtype("Tsplits")),
          gather(starts, rows) + positions * gather(steps, rows)};
}

// Counts each value in its row of a matrix. The node's last two inputs are the number of bins, and
// a weight for each value or none at all.
Value counts_by_row(const SourceNode& node, const Value& any_values, const Operand& rows,
                    const Value& height) {
  const Value values = cast(reshape(any_values, {-1}), int64);
  const Value bins = cast(ensure_shape(node.input(node.input_count() - 2), {}), int64);
  const Value weights = reshape(node.input(node.input_count() - 1), {-1});
  const bool is_binary = node.op() != "Bincount" && node.attr("binary_output").b();
  node.require(reduce_all(values >= 0) & (bins >= 0),
               "The values and the size must be non-negative.");
  const Value ones = node.graph.ones({where(size(weights) > 0, 0, size(values))}, weights.dtype());
  const Value terms =
      is_binary ? node.graph.ones(shape(values), weights.dtype()) : concat({weights, ones}, 0);
  const Value sums =
      unsorted_segment_sum(terms, where(values < bins, rows * bins + values, -1), height * bins);
  return reshape(is_binary ? minimum(sums, 1) : sums, {height, bins});
}

Items lower_bincount(const SourceNode& node) {
  return {reshape(counts_by_row(node, node.input(0), 0, node.graph.constant(1, int64)), {-1})};
}

// The result has a row for each of a matrix, and is a vector for a vector.
Value shaped_like(const Value& counts, const Value& sizes) {
  const Value leading = subscript(sizes, {Range{0, -1}});
  return reshape(counts, concat({leading, {dim(counts, 1, int64)}}, 0));
}

Items lower_dense_bincount(const SourceNode& node) {
  const Value values = node.input(0), sizes = shape(values, int64);
  const Value height = reduce_prod(subscript(sizes, {Range{0, -1}}));
  const Value width = reduce_prod(subscript(sizes, {Range{-1}}));
  const Value rows = floor_div(range(size(values, int64)), maximum(width, 1));
  return {shaped_like(counts_by_row(node, values, rows, height), sizes)};
}

Items lower_sparse_bincount(const SourceNode& node) {
  const Value x = checked_sparse(node), leading = subscript(x.dense_shape(), {Range{0, -1}});
  const Value rows = offsets_in(leading, subscript(x.indices(), {Range{}, Range{0, -1}}));
  return {
      shaped_like(counts_by_row(node, x.values(), rows, reduce_prod(leading)), x.dense_shape())};
}

Items lower_ragged_bincount(const SourceNode& node) {
  const Value splits = ensure_shape(node.input(0), {unknown}), count = size(node.input(1), int64);
  node.require(equal(subscript(splits, {0}), 0) & equal(subscript(splits, {-1}), count),
               "The splits must run from 0 to the number of values.");
  return {
      counts_by_row(node, node.input(1), rows_of_values(splits, count), size(splits, int64) - 1)};
}

Items lower_bucketize(const SourceNode& node) {
  const auto& boundaries = node.attr("boundaries").list().f();
  return {bucketize(node.input(0), {boundaries.begin(), boundaries.end()})};
}

Items lower_unique_with_counts(const SourceNode& node) {
  const DType dtype = node.dtype("out_idx");
  const auto [values, positions] = unique(node.input(0), dtype);
  return {values, positions, cast(bincount(positions, size(values, dtype)), dtype)};
}

constexpr Lowering kLowerings[] = {
    {"Bincount", lower_bincount},
    {"Bucketize", lower_bucketize},
    {"DenseBincount", lower_dense_bincount},
    {"RaggedBincount", lower_ragged_bincount},
    {"RaggedFillEmptyRows", lower_ragged_fill_empty_rows},
    {"RaggedRange", lower_ragged_range},
    {"SparseBincount", lower_sparse_bincount},
    {"SparseDenseCwiseAdd", lower_sparse_dense<add>},
    {"SparseDenseCwiseDiv", lower_sparse_dense<truncated_quotient>},
    {"SparseDenseCwiseMul", lower_sparse_dense<multiply>},
    {"SparseFillEmptyRowsGrad", lower_fill_empty_rows_grad},
    {"SparseReduceMax", lower_sparse_reduce_max},
    {"SparseSegmentMeanGrad", lower_sparse_segment_grad},
    {"SparseSegmentMeanGradV2", lower_sparse_segment_grad},
    {"SparseSegmentSqrtNGrad", lower_sparse_segment_grad},
    {"SparseSegmentSqrtNGradV2", lower_sparse_segment_grad},
    {"SparseSegmentSumGrad", lower_sparse_segment_grad},
    {"SparseSegmentSumGradV2", lower_sparse_segment_grad},
    {"SparseSoftmax", lower_sparse_softmax},
    {"SparseSparseMaximum", lower_sparse_extreme<maximum>},
    {"SparseSparseMinimum", lower_sparse_extreme<minimum>},
    {"UniqueWithCounts", lower_unique_with_counts},
};

}  // namespace

Lowerings sparse_lowerings() { return kLowerings; }

}  // namespace runnel::internal
