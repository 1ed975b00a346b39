#include "runnel/ops/math/segments.h"

#include <limits>

#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/scatter.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::Arguments;
using internal::infer_with;
using kernels::Scatter;

// The segment ops take the data, the ids and, if they are unsorted, the number of segments.

int64_t count_sorted_segments(const Tensor& ids) {
  int64_t last = 0;
  for (int64_t i = 0; i < ids.size(); ++i) {
    const int64_t id = index_at(ids, i);
    if (id < last || id == std::numeric_limits<int64_t>::max()) {
      fail("Segment ids must be sorted and not negative, but segment_ids[", i, "] = ", id,
           ". For other ids, use the unsorted_segment ops.");
    }
    last = id;
  }
  return ids.size() == 0 ? 0 : last + 1;
}

Shape segments_shape(Arguments args) {
  const Shape& data = args.shape(0);
  Shape ids = args.shape(1);
  require_number(args.dtype(0));
  require_index(args.dtype(1));
  std::optional<int64_t> count;
  if (args.count() == 3) {
    count = args.scalar(2, "num_segments");
    if (count.value_or(0) < 0) fail("num_segments must not be negative, but is ", *count, ".");
  } else {
    ids = ids.with_rank(1, "the segment ids");
    if (args.value(1).has_value()) count = count_sorted_segments(args.value(1));
  }
  if (!ids.has_rank()) return ids;
  if (!data.slice(0, ids.rank()).compatible_with(ids)) {
    fail("The shape of the data, ", data, ", must start with that of the segment ids, ", ids, ".");
  }
  return Shape{count.value_or(unknown)} + data.slice(ids.rank());
}

// What an empty segment holds.
Tensor empty_segment(DType dtype, Scatter how) {
  return dispatch_number(dtype, [&]<class T>() -> Tensor {
    if (how == Scatter::maximum) return std::numeric_limits<T>::lowest();
    return how == Scatter::minimum ? std::numeric_limits<T>::max() : T{1};
  });
}

template <Scatter kHow>
void compute_segments(KernelContext& context) {
  const Device& device = context.device();
  const Tensor& data = context.input(0);
  const Tensor& ids = context.input(1);
  const Shape shape = segments_shape(context);
  const bool sorted_extreme =
      context.input_count() == 2 && (kHow == Scatter::maximum || kHow == Scatter::minimum);
  Tensor result = kHow == Scatter::add || sorted_extreme
                      ? device.zeros(data.dtype(), shape)
                      : kernels::broadcast_to(device, empty_segment(data.dtype(), kHow), shape);
  // These start from one of the segment's own rows, which leaves the empty segments at 0.
  if (sorted_extreme) kernels::scatter_segments(device, result, ids, data, Scatter::update);
  kernels::scatter_segments(device, result, ids, data, kHow);
  context.output() = std::move(result);
}

// For each slice of the data, its segment's row; zeros for a slice that was dropped.
Value spread(Backward& b, const Value& rows) {
  const Value ids = b.input(1);
  if (b.node().input_count() == 2) return gather(rows, ids);
  const Value row_shape = subscript(shape(rows), {Range{1}});
  const Value zeros = expand_dims(b.graph().zeros(row_shape, rows.dtype()), 0);
  return gather(concat({zeros, rows}, 0), maximum(ids, -1) + 1);
}

Value segment_count(Backward& b) { return subscript(shape_of(b.output()), {0}); }

void sum_gradient(Backward& b) { b.add(0, spread(b, b.grad())); }

void extreme_gradient(Backward& b) {
  const Value grad = b.grad();
  const Value winners = equal(b.input(0), spread(b, b.output()));
  const Value ties =
      unsorted_segment_sum(cast(winners, grad.dtype()), b.input(1), segment_count(b));
  b.add(0, where(winners, spread(b, grad / maximum(ties, 1)), 0));
}

// The product of the others: the whole divided by the element or, for a segment's only zero, the
// product without it. Each of two zeros has the other as a factor, which a second derivative needs.
void product_gradient(Backward& b) {
  const Value grad = b.grad();
  const Value ids = b.input(1);
  const Value count = segment_count(b);
  const Value is_zero = equal(b.input(0), 0);
  const Value nonzero = where(is_zero, 1, b.input(0));
  const Value zeros = unsorted_segment_sum(cast(is_zero, int32), ids, count);
  const Value without_zeros = where(zeros > 2, 0, unsorted_segment_prod(nonzero, ids, count));
  const Value own = where(is_zero, b.input(0), 0);
  const Value other_zero = spread(b, unsorted_segment_sum(own, ids, count)) - own;
  const Value at_zero =
      multiply_no_nan(spread(b, grad * without_zeros), where(spread(b, zeros) > 1, other_zero, 1));
  b.add(0, where(is_zero, at_zero, spread(b, grad * b.output()) / nonzero));
}

template <Scatter kHow, int kInputs>
constexpr OpDef segment_op(std::string_view name) {
  return {
      .name = name,
      .infer = infer_with<segments_shape, kInputs>,
      .compute = compute_segments<kHow>,
      .gradient = kHow == Scatter::add        ? sum_gradient
                  : kHow == Scatter::multiply ? product_gradient
                                              : extreme_gradient,
      .traits = kHow == Scatter::add ? &internal::kTraits<internal::Role::segment_sum> : nullptr,
  };
}

const OpDef kUnsortedSum = segment_op<Scatter::add, 3>("UnsortedSegmentSum");
const OpDef kUnsortedProd = segment_op<Scatter::multiply, 3>("UnsortedSegmentProd");
const OpDef kUnsortedMax = segment_op<Scatter::maximum, 3>("UnsortedSegmentMax");
const OpDef kUnsortedMin = segment_op<Scatter::minimum, 3>("UnsortedSegmentMin");
const OpDef kSum = segment_op<Scatter::add, 2>("SegmentSum");
const OpDef kProd = segment_op<Scatter::multiply, 2>("SegmentProd");
const OpDef kMax = segment_op<Scatter::maximum, 2>("SegmentMax");
const OpDef kMin = segment_op<Scatter::minimum, 2>("SegmentMin");

// ScatterNd takes (indices, updates, shape), and TensorScatterAdd takes (x, indices, updates).

void check_updates(Arguments args, int indices, const Shape& shape, Scatter how = Scatter::add) {
  require_index(args.dtype(indices));
  const DType dtype = args.dtype(indices + 1);
  if (dtype != boolean && how != Scatter::update) require_number(dtype);
  const Shape wanted = kernels::gather_nd_shape(shape, args.shape(indices));
  if (!wanted.compatible_with(args.shape(indices + 1))) {
    fail("Indices of shape ", args.shape(indices), " into shape ", shape, " need updates of shape ",
         wanted, ", but got ", args.shape(indices + 1), ".");
  }
}

Tensor change_at(const Device& device, Tensor x, const Tensor& indices, const Tensor& updates,
                 Scatter how = Scatter::add) {
  const Shape shape = x.shape();
  const Tensor rows = kernels::flatten_positions(device, indices, shape);
  Tensor table = device.own(std::move(x)).reshaped(kernels::as_rows(shape, indices.dim(-1)));
  kernels::scatter_rows(device, table, rows, updates,
                        updates.dtype() == boolean && how == Scatter::add ? Scatter::maximum : how);
  return std::move(table).reshaped(shape);
}

Shape scattered_shape(Arguments args) {
  const Shape shape = args.sizes(2);
  check_updates(args, 0, shape);
  return shape;
}

const OpDef kScatterNd = {
    .name = "ScatterNd",
    .infer = infer_with<scattered_shape, 3, 1>,
    .compute =
        [](KernelContext& context) {
          const Tensor& updates = context.input(1);
          Tensor zeros = context.device().zeros(updates.dtype(), scattered_shape(context));
          context.output() =
              change_at(context.device(), std::move(zeros), context.input(0), updates);
        },
    .gradient = [](Backward& b) { b.add(1, gather_nd(b.grad(), b.input(0))); },
};

template <Scatter kHow>
Shape updated_shape(Arguments args) {
  require_same(args.dtype(0), args.dtype(2));
  check_updates(args, 1, args.shape(0), kHow);
  return args.shape(0);
}

void scatter_add_gradient(Backward& b) {
  const Value grad = b.silent_grad();
  b.add(0, grad);
  if (b.needs(2)) b.add(2, gather_nd(grad, b.input(1)));
}

// As in TensorFlow, each update of a repeated index gets that place's gradient.
void scatter_update_gradient(Backward& b) {
  const Value grad = b.silent_grad();
  const Value replaced = gather_nd(grad, b.input(1));
  b.add(2, replaced);
  if (b.needs(0)) b.add(0, tensor_scatter_nd_update(grad, b.input(1), zeros_like(replaced)));
}

// Equal extremes share the gradient.
void scatter_extreme_gradient(Backward& b) {
  const Value indices = b.input(1), grad = b.silent_grad();
  const Value kept = cast(equal(b.input(0), b.output()), grad.dtype());
  const Value won = cast(equal(b.input(2), gather_nd(b.output(), indices)), grad.dtype());
  const Value share = grad / tensor_scatter_nd_add(kept, indices, won);
  b.add(0, share * kept);
  b.add(2, gather_nd(share, indices) * won);
}

template <Scatter kHow>
constexpr OpDef tensor_scatter_op(std::string_view name, void (*gradient)(Backward&)) {
  using internal::Role;
  return {.name = name,
          .infer = infer_with<updated_shape<kHow>, 3>,
          .compute =
              [](KernelContext& c) {
                updated_shape<kHow>(c);
                c.output() = change_at(c.device(), c.take(0), c.input(1), c.input(2), kHow);
              },
          .gradient = gradient,
          .traits = &internal::kTraits<(kHow == Scatter::add ? Role::scatter_add : Role::scatter)>};
}

const OpDef kTensorScatterAdd =
    tensor_scatter_op<Scatter::add>("TensorScatterAdd", scatter_add_gradient);
const OpDef kTensorScatterUpdate =
    tensor_scatter_op<Scatter::update>("TensorScatterUpdate", scatter_update_gradient);
const OpDef kTensorScatterMax =
    tensor_scatter_op<Scatter::maximum>("TensorScatterMax", scatter_extreme_gradient);
const OpDef kTensorScatterMin =
    tensor_scatter_op<Scatter::minimum>("TensorScatterMin", scatter_extreme_gradient);

}  // namespace

Value unsorted_segment_sum(const Operand& data, const Operand& segment_ids,
                           const Operand& num_segments) {
  return add_op(kUnsortedSum, {data, segment_ids, num_segments});
}

Value unsorted_segment_mean(const Operand& data, const Operand& segment_ids,
                            const Operand& num_segments) {
  const std::vector<Value> in =
      dense_inputs("unsorted_segment_mean", {data, segment_ids, num_segments});
  const Value sums = unsorted_segment_sum(in[0], in[1], in[2]);
  return sums / maximum(unsorted_segment_sum(ones_like(in[0]), in[1], in[2]), 1);
}

Value unsorted_segment_prod(const Operand& data, const Operand& segment_ids,
                            const Operand& num_segments) {
  return add_op(kUnsortedProd, {data, segment_ids, num_segments});
}

Value unsorted_segment_max(const Operand& data, const Operand& segment_ids,
                           const Operand& num_segments) {
  return add_op(kUnsortedMax, {data, segment_ids, num_segments});
}

Value unsorted_segment_min(const Operand& data, const Operand& segment_ids,
                           const Operand& num_segments) {
  return add_op(kUnsortedMin, {data, segment_ids, num_segments});
}

Value segment_sum(const Operand& data, const Operand& segment_ids) {
  return add_op(kSum, {data, segment_ids});
}

Value segment_mean(const Operand& data, const Operand& segment_ids) {
  const std::vector<Value> in = dense_inputs("segment_mean", {data, segment_ids});
  const DType dtype = in[0].dtype();
  const Value terms = is_number(dtype) && !is_float(dtype) ? cast(in[0], int64) : in[0];
  const Value sums = segment_sum(terms, in[1]);
  const Value counts = maximum(segment_sum(ones_like(terms), in[1]), 1);
  if (is_float(dtype)) return sums / counts;
  const Value rounds_up = (sums < 0) & not_equal(sums % counts, 0);
  return cast(floor_div(sums, counts) + cast(rounds_up, int64), dtype);
}

Value segment_prod(const Operand& data, const Operand& segment_ids) {
  return add_op(kProd, {data, segment_ids});
}

Value segment_max(const Operand& data, const Operand& segment_ids) {
  return add_op(kMax, {data, segment_ids});
}

Value segment_min(const Operand& data, const Operand& segment_ids) {
  return add_op(kMin, {data, segment_ids});
}

Value scatter_nd(const Operand& indices, const Operand& updates, const Operand& shape) {
  const Operands integers = Operands{indices, shape}.matched();
  return add_op(kScatterNd, {integers[0], updates, integers[1]});
}

Value tensor_scatter_nd_add(const Operand& x, const Operand& indices, const Operand& updates) {
  const Operands numbers = Operands{x, updates}.matched();
  return add_op(kTensorScatterAdd, {numbers[0], indices, numbers[1]});
}

Value tensor_scatter_nd_update(const Operand& x, const Operand& indices, const Operand& updates) {
  const Operands elements = Operands{x, updates}.matched();
  return add_op(kTensorScatterUpdate, {elements[0], indices, elements[1]});
}

Value index_add(const Operand& x, const Operand& indices, const Operand& rows) {
  const Operands numbers = Operands{x, rows}.matched();
  const std::vector<Value> in = dense_inputs("index_add", {numbers[0], indices, numbers[1]});
  return tensor_scatter_nd_add(in[0], expand_dims(in[1], -1), in[2]);
}

OpList internal::segment_ops() {
  static constexpr std::array kOps = {&kUnsortedSum,
                                      &kUnsortedProd,
                                      &kUnsortedMax,
                                      &kUnsortedMin,
                                      &kSum,
                                      &kProd,
                                      &kMax,
                                      &kMin,
                                      &kScatterNd,
                                      &kTensorScatterAdd,
                                      &kTensorScatterUpdate,
                                      &kTensorScatterMax,
                                      &kTensorScatterMin};
  return kOps;
}

}  // namespace runnel
