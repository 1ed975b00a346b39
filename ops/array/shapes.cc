#include "runnel/ops/array/shapes.h"

#include <bitset>
#include <cmath>
#include <utility>

#include "runnel/core/graph_state.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/state/variables.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::Arguments;
using internal::infer_with;
using internal::Integers;
using internal::kTraits;
using internal::Role;
using internal::RowInputs;

// Shape, Size and Rank: each lists some measures of its input's shape.

Shape all_sizes(const Shape& x) { return x; }
Shape element_count(const Shape& x) { return {x.num_elements()}; }
Shape axis_count(const Shape& x) { return {x.rank()}; }

template <Shape (*kMeasure)(const Shape&)>
Shape measure_shape(const Shape& x) {
  return kMeasure == all_sizes ? Shape{x.rank()} : Shape();
}

template <Shape (*kMeasure)(const Shape&)>
DType measure_dtype(const Node& node) {
  return kMeasure == axis_count ? int32 : internal::index_attr(node, "out_type");
}

template <Shape (*kMeasure)(const Shape&)>
constexpr OpDef measuring_op(std::string_view name) {
  return {
      .name = name,
      .infer = [](const Node& node) -> Types {
        internal::require_inputs(node, 1);
        const Shape& x = node.input(0).shape;
        return {internal::type_listing(kMeasure(x), measure_dtype<kMeasure>(node),
                                       measure_shape<kMeasure>(x))};
      },
      .bind = [](const Node& node, Resources&) -> Kernel {
        return [dtype = measure_dtype<kMeasure>(node)](KernelContext& context) {
          const Shape& x = context.input(0).shape();
          const Shape sizes = kMeasure(x);
          Tensor result = context.device().allocate(dtype, measure_shape<kMeasure>(x));
          dispatch_index(dtype, [&]<class T>() {
            for (int i = 0; i < sizes.rank(); ++i) {
              if (!std::in_range<T>(sizes[i])) fail("The shape ", x, " needs int64 to measure.");
              result.mutable_data<T>()[i] = static_cast<T>(sizes[i]);
            }
          });
          context.output() = std::move(result);
        };
      },
      .gradient = no_gradient,
      .traits = &kTraits<kMeasure == all_sizes ? Role::shape : Role::count>,
  };
}

const OpDef kShape = measuring_op<all_sizes>("Shape");
const OpDef kSize = measuring_op<element_count>("Size");
const OpDef kRank = measuring_op<axis_count>("Rank");

bool has_dense_shape(const Operand& x) { return x.value().is_sparse() || x.value().is_slices(); }

// Reshape, ExpandDims and Squeeze.

int64_t product_of_positive(const Shape& shape) {
  Shape positive = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    positive[axis] = std::max<int64_t>(shape[axis], 1);
  }
  return positive.num_elements();
}

Shape reshaped_shape(Arguments args) {
  const Shape& x = args.shape(0);
  const Integers sizes = args.vector(1, "the shape");
  if (sizes.count() == unknown) return Shape::any();
  Shape shape;
  int open_axis = 0;
  int open_count = 0;
  for (int axis = 0; axis < sizes.count(); ++axis) {
    shape.push_back(sizes[axis].value_or(unknown));
    if (shape[axis] == unknown) {
      open_axis = axis;
      ++open_count;
    }
  }
  if (open_count > 1 && sizes.is_known()) {
    fail("Only one size may be -1, but got ", format_values(args.value(1)), ".");
  }
  const int64_t elements = x.num_elements();
  if (elements == unknown || open_count > 1) return shape;
  Shape result = shape;
  if (open_count == 1) {
    // As in TensorFlow, empty axes on both sides cancel: (0, 4) fills (0, -1) as (0, 4).
    const bool empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
    if (empty && !sizes.is_known()) return shape;
    result[open_axis] = (empty ? product_of_positive(x) : elements) / product_of_positive(shape);
  }
  if (result.num_elements() != elements) {
    fail("Cannot reshape ", x, ", which has ", elements, " elements, to ", shape, ".");
  }
  return result;
}

Shape expanded_shape(Arguments args) {
  const Shape& x = args.shape(0);
  const Integers axes = args.integers(1, "the axis", 0, 1);
  if (axes.count() != 1 && axes.count() != unknown) {
    fail("Expected one axis, but got ", axes.count(), ".");
  }
  if (!x.has_rank()) return x;
  if (!axes[0]) return Shape::of_rank(x.rank() + 1);
  const int64_t axis = *axes[0] < 0 ? *axes[0] + x.rank() + 1 : *axes[0];
  if (axis < 0 || axis > x.rank()) fail("Cannot add axis ", *axes[0], " to shape ", x, ".");
  Shape shape = x;
  shape.push_back(1);
  std::rotate(&shape[axis], &shape[x.rank()], &shape[x.rank()] + 1);
  return shape;
}

Shape squeezed_shape(const Shape& x, const std::vector<int64_t>& axes) {
  if (!x.has_rank() || (axes.empty() && !x.is_known())) return Shape::any();
  std::bitset<Shape::kMaxRank> listed;
  for (const int64_t axis : axes) {
    if (x.dim(axis) != 1 && x.dim(axis) != unknown) {
      fail("Cannot squeeze axis ", axis, " of shape ", x, ": its size is not 1.");
    }
    listed.set(x.axis_index(axis));
  }
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? x[axis] != 1 : !listed[axis]) shape.push_back(x[axis]);
  }
  return shape;
}

template <Shape (*kRule)(Arguments)>
Types infer_view(const Node& node) {
  return internal::carry_sizes(node, infer_with<kRule, 2>(node));
}

template <Shape (*kRule)(Arguments)>
void compute_view(KernelContext& context) {
  const Shape shape = kRule(context);
  context.output() = context.take(0).reshaped(shape);
}

void reshape_back(Backward& b) { b.add(0, reshape(b.silent_grad(), shape_of(b.input(0)))); }

RowInputs reshaped_rows(const Node& node, int axes) {
  const Shape& x = node.input(0).shape;
  const Shape& result = node.outputs[0].shape;
  const int64_t row_size = x.slice(axes).num_elements();
  if (row_size <= 0 || row_size != result.slice(axes).num_elements() ||
      x.slice(1, axes) != result.slice(1, axes)) {
    return {};
  }
  return internal::rows_of_first(node, axes);
}

RowInputs expanded_rows(const Node& node, int axes) {
  if (!internal::spares_first_axes(node.input(1).value, node.outputs[0].shape.rank(), axes))
    return {};
  return internal::rows_of_first(node, axes);
}

RowInputs squeezed_rows(const Node& node, int axes) {
  const auto& listed = node.attr<std::vector<int64_t>>("squeeze_dims");
  if (listed.empty() || !internal::spares_first_axes(listed, node.input(0).shape.rank(), axes))
    return {};
  return internal::rows_of_first(node, axes);
}

const OpDef kReshape = {
    .name = "Reshape",
    .infer = infer_view<reshaped_shape>,
    .compute = compute_view<reshaped_shape>,
    .gradient = reshape_back,
    .traits = &kTraits<Role::reshape, reshaped_rows>,
};

const OpDef kExpandDims = {
    .name = "ExpandDims",
    .infer = infer_view<expanded_shape>,
    .compute = compute_view<expanded_shape>,
    .gradient = reshape_back,
    .traits = &kTraits<Role::expand_dims, expanded_rows>,
};

const OpDef kSqueeze = {
    .name = "Squeeze",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 1);
      const auto& axes = node.attr<std::vector<int64_t>>("squeeze_dims");
      const Type& x = node.input(0);
      return internal::carry_sizes(node, {{x.dtype, squeezed_shape(x.shape, axes)}});
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [&axes = node.attr<std::vector<int64_t>>("squeeze_dims")](KernelContext& context) {
        const Shape shape = squeezed_shape(context.input(0).shape(), axes);
        context.output() = context.take(0).reshaped(shape);
      };
    },
    .gradient = reshape_back,
    .traits = &kTraits<Role::squeeze, squeezed_rows>,
};

// Fill and BroadcastTo.

Shape filled_shape(Arguments args) {
  args.shape(1).with_rank(0, "the value");
  return args.sizes(0);
}

const OpDef kFill = {
    .name = "Fill",
    .infer = infer_with<filled_shape, 2, 1>,
    .compute =
        [](KernelContext& context) {
          context.output() =
              kernels::broadcast_to(context.device(), context.input(1), filled_shape(context));
        },
    .gradient = [](Backward& b) { b.add(1, reduce_sum(b.grad())); },
    .traits = &kTraits<Role::fill>,
};

Shape broadcast_shape(Arguments args) {
  const Shape& x = args.shape(0);
  Shape shape = args.sizes(1);
  if (!shape.has_rank()) return shape;
  for (int i = 1; i <= x.rank(); ++i) {
    const int64_t size = x.dim(-i);
    const bool repeats = size == 1 || size == unknown;
    if (i > shape.rank() || (!repeats && shape.dim(-i) != size && shape.dim(-i) != unknown)) {
      fail("Cannot broadcast shape ", x, " to ", args.sizes(1), ".");
    }
    if (!repeats) shape[shape.rank() - i] = size;
  }
  return shape;
}

RowInputs broadcast_rows(const Node& node, int axes) {
  return internal::rows_of_first_unbroadcast(node, axes, 1);
}

const OpDef kBroadcastTo = {
    .name = "BroadcastTo",
    .infer = infer_with<broadcast_shape, 2>,
    .compute =
        [](KernelContext& context) {
          const Shape shape = broadcast_shape(context);
          context.output() = kernels::broadcast_to(context.device(), context.take(0), shape);
        },
    .gradient = [](Backward& b) { b.add(0, sum_to_shape_of(b.grad(), b.input(0))); },
    .traits = &kTraits<Role::broadcast, broadcast_rows>,
};

Tensor one(DType dtype) {
  if (dtype == boolean) return true;
  return dispatch_number(dtype, []<class T>() { return Tensor(T{1}); });
}

// Range.

template <class T>
int64_t range_length(T start, T limit, T delta) {
  if (delta == 0 || (delta > 0 ? start > limit : start < limit)) {
    fail("A range cannot go from ", +start, " to ", +limit, " in steps of ", +delta, ".");
  }
  double length = 0;
  if constexpr (std::is_floating_point_v<T>) {
    length = std::ceil(std::abs((limit - start) / delta));
  } else if (start != limit) {
    // Unsigned arithmetic, as the distance may not fit in T.
    const uint64_t distance =
        static_cast<uint64_t>(std::max(start, limit)) - std::min(start, limit);
    const uint64_t step = delta > 0 ? delta : -static_cast<uint64_t>(delta);
    const uint64_t steps = (distance - 1) / step + 1;
    length = static_cast<double>(steps);
  }
  if (!(length < 0x1p53)) {
    fail("The range from ", +start, " to ", +limit, " in steps of ", +delta, " is too long.");
  }
  return static_cast<int64_t>(length);
}

Shape range_shape(Arguments args) {
  bool known = true;
  for (int i = 0; i < 3; ++i) {
    args.shape(i).with_rank(0, "the start, the limit and the step");
    require_same(args.dtype(0), args.dtype(i));
    known &= args.value(i).has_value();
  }
  return dispatch_number(args.dtype(0), [&]<class T>() -> Shape {
    const auto number = [&](int i) { return *args.value(i).data<T>(); };
    return {known ? range_length(number(0), number(1), number(2)) : unknown};
  });
}

const OpDef kRange = {
    .name = "Range",
    .infer = infer_with<range_shape, 3>,
    .compute =
        [](KernelContext& context) {
          Tensor result = context.device().allocate(context.input(0).dtype(), range_shape(context));
          dispatch_number(result.dtype(), [&]<class T>() {
            using Wide = std::conditional_t<std::is_floating_point_v<T>, T, uint64_t>;
            const auto start = static_cast<Wide>(*context.input(0).data<T>());
            const auto delta = static_cast<Wide>(*context.input(2).data<T>());
            T* out = result.mutable_data<T>();
            context.device().parallel_for(result.size(), 1, [=](int64_t first, int64_t last) {
              for (int64_t i = first; i < last; ++i) {
                out[i] = static_cast<T>(start + static_cast<Wide>(i) * delta);
              }
            });
          });
          context.output() = std::move(result);
        },
    .gradient = no_gradient,
    .traits = &kTraits<Role::range>,
};

}  // namespace

Value shape(const Operand& x, DType dtype) {
  if (has_dense_shape(x)) return cast(x.value().dense_shape(), dtype);
  // Reading a variable would need it to be initialised.
  if (x.value() && is_variable(x.value()) && x.shape().is_known() && is_index(dtype)) {
    return x.graph()->constant(x.shape(), dtype);
  }
  return add_op(kShape, {x}, {{"out_type", dtype}});
}

Value dim(const Operand& x, int64_t axis, DType dtype) {
  const Value sizes = shape(x, dtype);
  internal::blaming("dim", Access::state(sizes.graph()).line, [&] { return x.shape().dim(axis); });
  return subscript(sizes, {axis});
}

Value size(const Operand& x, DType dtype) {
  if (has_dense_shape(x)) return reduce_prod(shape(x, dtype));
  return add_op(kSize, {x}, {{"out_type", dtype}});
}

Value rank(const Operand& x) {
  return has_dense_shape(x) ? size(x.value().dense_shape()) : add_op(kRank, {x});
}

Value reshape(const Operand& x, const Operand& shape) { return add_op(kReshape, {x, shape}); }

Value expand_dims(const Operand& x, const Operand& axis) { return add_op(kExpandDims, {x, axis}); }

Value squeeze(const Operand& x, const std::vector<int64_t>& axes) {
  return add_op(kSqueeze, {x}, {{"squeeze_dims", axes}});
}

Value fill(const Operand& shape, const Operand& value) { return add_op(kFill, {shape, value}); }

Value zeros_like(const Operand& x) {
  const Value sizes = shape(x);
  return sizes.graph().zeros(sizes, x.dtype());
}

Value ones_like(const Operand& x) {
  const Value sizes = shape(x);
  return sizes.graph().ones(sizes, x.dtype());
}

Value broadcast_to(const Operand& x, const Operand& shape) {
  return add_op(kBroadcastTo, {x, shape});
}

Value range(const Operand& limit) { return range(0, limit); }

Value range(const Operand& start, const Operand& limit, const Operand& delta) {
  return add_op(kRange, Operands{start, limit, delta}.matched());
}

Value Graph::zeros(const Operand& shape, DType dtype, SourceLine line) {
  state_->set_line(line);
  return add_op(*this, kFill, {shape, Tensor::zeros(dtype, {})});
}

Value Graph::ones(const Operand& shape, DType dtype, SourceLine line) {
  state_->set_line(line);
  const Tensor value = internal::blaming("ones", state_->line, [&] { return one(dtype); });
  return add_op(*this, kFill, {shape, value});
}

OpList internal::shape_ops() {
  static constexpr std::array kOps = {&kShape,   &kSize, &kRank,        &kReshape, &kExpandDims,
                                      &kSqueeze, &kFill, &kBroadcastTo, &kRange};
  return kOps;
}

}  // namespace runnel
