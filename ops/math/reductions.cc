#include "runnel/ops/math/reductions.h"

#include <numeric>

#include "runnel/kernels/dense/reduce.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::Arguments;
using internal::kTraits;
using internal::Role;
using internal::rows_before_listed_axes;
using kernels::Reduction;

// Sum, Mean, Prod, Max, Min, All and Any.

internal::Integers axes_of(Arguments args) { return args.integers(1, "the axes", 0, 1); }

Shape reduced_shape(const Shape& x, kernels::AxisSet axes, bool keepdims) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!axes[axis] || keepdims) shape.push_back(axes[axis] ? 1 : x[axis]);
  }
  return shape;
}

Shape infer_reduced_shape(const Node& node) {
  const Shape& x = node.input(0).shape;
  const bool keepdims = node.attr<bool>("keep_dims");
  const internal::Integers axes = axes_of(node);
  if (const auto set = internal::axis_set(node, axes)) return reduced_shape(x, *set, keepdims);
  if (keepdims || !x.has_rank()) return Shape::of_rank(x.rank());
  const bool counted = axes.count() != unknown && axes.count() <= x.rank();
  return counted ? Shape::of_rank(x.rank() - axes.count()) : Shape::any();
}

void require_bool(DType dtype) {
  if (dtype != boolean) fail("Expected bool, but got ", dtype, ".");
}

template <Reduction kHow, Role kRole = Role::other, void (*kRequire)(DType) = require_number>
constexpr OpDef reducing_op(std::string_view name, void (*gradient)(Backward&)) {
  return {
      .name = name,
      .infer = [](const Node& node) -> Types {
        internal::require_inputs(node, 2);
        kRequire(node.input(0).dtype);
        return {{node.input(0).dtype, infer_reduced_shape(node)}};
      },
      .bind = [](const Node& node, Resources&) -> Kernel {
        return [keepdims = node.attr<bool>("keep_dims")](KernelContext& context) {
          const kernels::AxisSet axes = *internal::axis_set(context, axes_of(context));
          const Shape shape = reduced_shape(context.input(0).shape(), axes, keepdims);
          context.output() =
              kernels::reduce(context.device(), context.take(0), axes, kHow).reshaped(shape);
        };
      },
      .gradient = gradient,
      .traits = &kTraits<kRole, rows_before_listed_axes>,
  };
}

// A reduction's axes as an int32 vector with none negative.
Value positive_axes(Backward& b) {
  const Value axes = cast(reshape(b.input(1), {-1}), int32);
  return axes % maximum(size(shape_of(b.input(0))), 1);
}

// Gives something shaped like a reduction's result its reduced axes back, with size 1.
Value unreduced(Backward& b, Value value) {
  if (b.node().attr<bool>("keep_dims") || b.output().shape().rank() == 0) return value;
  if (const auto axes = internal::axis_set(b.node(), axes_of(b.node()))) {
    for (int axis = 0; axis < Shape::kMaxRank; ++axis) {
      if ((*axes)[axis]) value = expand_dims(value, axis);
    }
    return value;
  }
  const Value sizes = shape_of(b.input(0));
  const Value axes = positive_axes(b);
  return reshape(value, dynamic_stitch({range(size(sizes)), axes}, {sizes, ones_like(axes)}));
}

void sum_gradient(Backward& b) {
  b.add(0, broadcast_to(unreduced(b, b.grad()), shape_of(b.input(0))));
}

void mean_gradient(Backward& b) {
  const Value grad = b.grad();
  const Value sizes = shape_of(b.input(0));
  const Value count = reduce_prod(cast(gather(sizes, positive_axes(b)), grad.dtype()));
  b.add(0, broadcast_to(unreduced(b, grad / maximum(count, 1)), sizes));
}

void extreme_gradient(Backward& b) {
  const Value grad = unreduced(b, b.grad());
  const Value winners = cast(equal(b.input(0), unreduced(b, b.output())), grad.dtype());
  b.add(0, winners / reduce_sum(winners, b.input(1), {.keepdims = true}) * grad);
}

// An element's factor is the product of those before it and those after it, which needs no division
// and so is right at zeros. The reduced axes are first moved to the front and merged.
void product_gradient(Backward& b) {
  const Value grad = unreduced(b, b.grad());
  const Value sizes = shape_of(b.input(0), int64);
  const Value all = range(size(sizes));
  const Value axes = positive_axes(b);
  const Value is_kept = dynamic_stitch({all, axes}, {ones_like(all), zeros_like(axes)});
  const std::vector<Value> groups = dynamic_partition(all, is_kept, 2);
  const Value order = concat(groups, 0);
  const Value matrix =
      reshape(transpose(b.input(0), order),
              {reduce_prod(gather(sizes, groups[0])), reduce_prod(gather(sizes, groups[1]))});
  const Value others = cumprod(matrix, 0, {.exclusive = true}) *
                       cumprod(matrix, 0, {.exclusive = true, .reverse = true});
  const Value factors = transpose(reshape(others, gather(sizes, order)), invert_permutation(order));
  b.add(0, reshape(factors, sizes) * grad);
}

const OpDef kSum = reducing_op<Reduction::sum, Role::sum>("Sum", sum_gradient);
const OpDef kMean = reducing_op<Reduction::mean, Role::mean>("Mean", mean_gradient);
const OpDef kProd = reducing_op<Reduction::product>("Prod", product_gradient);
const OpDef kMax = reducing_op<Reduction::maximum, Role::maximum>("Max", extreme_gradient);
const OpDef kMin = reducing_op<Reduction::minimum>("Min", extreme_gradient);
const OpDef kAll = reducing_op<Reduction::minimum, Role::other, require_bool>("All", no_gradient);
const OpDef kAny = reducing_op<Reduction::maximum, Role::other, require_bool>("Any", no_gradient);

Value reduce(const OpDef& op, const Operand& x, const Operand& axes, ReduceOptions options) {
  return add_op(op, {x, axes}, {{"keep_dims", options.keepdims}});
}

Value reduce_everything(const OpDef& op, const Operand& x) {
  const Value dense = dense_input(op.name, x);
  // Flattening lets the result be known as a scalar.
  if (!dense.shape().has_rank()) return reduce(op, reshape(dense, {-1}), 0, {});
  std::vector<int32_t> axes(dense.shape().rank());
  std::iota(axes.begin(), axes.end(), 0);
  return reduce(op, dense, axes, {});
}

// ArgMax and ArgMin.

Shape arg_shape(Arguments args, DType dtype) {
  const Shape& x = args.shape(0);
  const std::optional<int64_t> axis = args.scalar(1, "the axis");
  if (args.dtype(0) != boolean) require_number(args.dtype(0));
  x.require_rank_at_least(1, "the input");
  if (!x.has_rank()) return x;
  if (!axis) return Shape::of_rank(x.rank() - 1);
  if (x.dim(*axis) == 0) fail("Axis ", *axis, " of shape ", x, " is empty, so it has no extreme.");
  if (dtype == int32 && !std::in_range<int32_t>(x.dim(*axis) - 1)) {
    fail("The positions along axis ", *axis, " of shape ", x, " do not fit int32. Ask for int64.");
  }
  return reduced_shape(x, kernels::AxisSet().set(x.axis_index(*axis)), false);
}

template <Reduction kHow>
constexpr OpDef arg_op(std::string_view name) {
  return {
      .name = name,
      .infer = [](const Node& node) -> Types {
        internal::require_inputs(node, 2);
        const DType dtype = internal::index_attr(node, "output_type");
        return {{dtype, arg_shape(node, dtype)}};
      },
      .bind = [](const Node& node, Resources&) -> Kernel {
        return [dtype = node.attr<DType>("output_type")](KernelContext& context) {
          arg_shape(context, dtype);
          const Tensor& x = context.input(0);
          const int axis = x.shape().axis_index(index_at(context.input(1), 0));
          context.output() = kernels::arg_extreme(context.device(), x, axis, kHow, dtype);
        };
      },
      .gradient = no_gradient,
      .traits = &kTraits<Role::other, rows_before_listed_axes>,
  };
}

const OpDef kArgMax = arg_op<Reduction::maximum>("ArgMax");
const OpDef kArgMin = arg_op<Reduction::minimum>("ArgMin");

// Cumsum and Cumprod.

Shape cumulative_shape(Arguments args) {
  require_number(args.dtype(0));
  if (const std::optional<int64_t> axis = args.scalar(1, "the axis")) args.shape(0).dim(*axis);
  return args.shape(0);
}

CumulativeOptions cumulative_options(const Node& node) {
  return {node.attr<bool>("exclusive"), node.attr<bool>("reverse")};
}

template <Reduction kHow>
Kernel bind_cumulative(const Node& node, Resources& /*resources*/) {
  return [options = cumulative_options(node)](KernelContext& context) {
    const int axis = cumulative_shape(context).axis_index(index_at(context.input(1), 0));
    context.output() = kernels::accumulate(context.device(), context.input(0), axis, kHow,
                                           options.exclusive, options.reverse);
  };
}

// For each element, the sum of the terms at the results that it went into.
Value sum_over_uses(Backward& b, const Value& terms) {
  const CumulativeOptions forward = cumulative_options(b.node());
  return cumsum(terms, b.input(1), {.exclusive = forward.exclusive, .reverse = !forward.reverse});
}

const OpDef kCumsum = {
    .name = "Cumsum",
    .infer = internal::infer_with<cumulative_shape, 2>,
    .bind = bind_cumulative<Reduction::sum>,
    .gradient = [](Backward& b) { b.add(0, sum_over_uses(b, b.grad())); },
    .traits = &kTraits<Role::other, rows_before_listed_axes>,
};

// An element's factor in a result is that result divided by the element or, for a zero, the result
// with 1 in the zero's place. From a line's third zero on, the factors and their derivatives are 0.
void cumprod_gradient(Backward& b) {
  const Value x = b.input(0), axis = b.input(1), grad = b.grad();
  const CumulativeOptions options = cumulative_options(b.node());
  const Value is_zero = equal(x, 0);
  const Value zeros_so_far = cumsum(cast(is_zero, x.dtype()), axis, {.reverse = options.reverse});
  Value result = where(is_zero, 0, sum_over_uses(b, b.output() * grad) / where(is_zero, 1, x));
  for (const int nth : {1, 2}) {
    const Value is_nth = is_zero & equal(zeros_so_far, nth);
    const Value without = cumprod(where(is_nth, 1, x), axis, options);
    result = where(is_nth, sum_over_uses(b, without * grad), result);
  }
  b.add(0, result);
}

const OpDef kCumprod = {
    .name = "Cumprod",
    .infer = internal::infer_with<cumulative_shape, 2>,
    .bind = bind_cumulative<Reduction::product>,
    .gradient = cumprod_gradient,
};

Value accumulate(const OpDef& op, const Operand& x, const Operand& axis,
                 CumulativeOptions options) {
  return add_op(op, {x, axis}, {{"exclusive", options.exclusive}, {"reverse", options.reverse}});
}

}  // namespace

Value reduce_sum(const Operand& x) { return reduce_everything(kSum, x); }
Value reduce_mean(const Operand& x) { return reduce_everything(kMean, x); }
Value reduce_prod(const Operand& x) { return reduce_everything(kProd, x); }
Value reduce_max(const Operand& x) { return reduce_everything(kMax, x); }
Value reduce_min(const Operand& x) { return reduce_everything(kMin, x); }
Value reduce_all(const Operand& x) { return reduce_everything(kAll, x); }
Value reduce_any(const Operand& x) { return reduce_everything(kAny, x); }

Value reduce_sum(const Operand& x, const Operand& axes, ReduceOptions options) {
  return reduce(kSum, x, axes, options);
}
Value reduce_mean(const Operand& x, const Operand& axes, ReduceOptions options) {
  return reduce(kMean, x, axes, options);
}
Value reduce_prod(const Operand& x, const Operand& axes, ReduceOptions options) {
  return reduce(kProd, x, axes, options);
}
Value reduce_max(const Operand& x, const Operand& axes, ReduceOptions options) {
  return reduce(kMax, x, axes, options);
}
Value reduce_min(const Operand& x, const Operand& axes, ReduceOptions options) {
  return reduce(kMin, x, axes, options);
}
Value reduce_all(const Operand& x, const Operand& axes, ReduceOptions options) {
  return reduce(kAll, x, axes, options);
}
Value reduce_any(const Operand& x, const Operand& axes, ReduceOptions options) {
  return reduce(kAny, x, axes, options);
}

Value reduce_logsumexp(const Operand& x) {
  return reduce_logsumexp(reshape(dense_input("reduce_logsumexp", x), {-1}), 0);
}

Value reduce_logsumexp(const Operand& x, const Operand& axes, ReduceOptions options) {
  const std::vector<Value> in = dense_inputs("reduce_logsumexp", {x, axes});
  const Value largest = reduce_max(stop_gradient(in[0]), in[1], {.keepdims = true});
  const Value shift = where(is_finite(largest), largest, 0);
  const Value sum = reduce_sum(exp(in[0] - shift), in[1], {.keepdims = true});
  // If every term is minus infinity, so is the result, and its gradient is 0.
  const Value is_empty = equal(sum, 0);
  const Value kept = log(where(is_empty, 1, sum)) + where(is_empty, largest, shift);
  // Summing over axes of size 1 only drops them.
  return options.keepdims ? kept : reduce_sum(kept, in[1]);
}

Value argmax(const Operand& x, const Operand& axis, DType dtype) {
  return add_op(kArgMax, {x, axis}, {{"output_type", dtype}});
}

Value argmin(const Operand& x, const Operand& axis, DType dtype) {
  return add_op(kArgMin, {x, axis}, {{"output_type", dtype}});
}

Value cumsum(const Operand& x, const Operand& axis, CumulativeOptions options) {
  return accumulate(kCumsum, x, axis, options);
}

Value cumprod(const Operand& x, const Operand& axis, CumulativeOptions options) {
  return accumulate(kCumprod, x, axis, options);
}

OpList internal::reduction_ops() {
  static constexpr std::array kOps = {&kSum, &kMean,   &kProd,   &kMax,    &kMin,    &kAll,
                                      &kAny, &kArgMax, &kArgMin, &kCumsum, &kCumprod};
  return kOps;
}

}  // namespace runnel
