#include "runnel/ops/array/joining.h"

#include <numeric>

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::Arguments;
using internal::Integers;
using internal::kTraits;
using internal::Role;
using internal::RowInputs;
using internal::RowMoving;

constexpr int64_t kMostForOneThread = 4096;  // Elements, for a plain copy.

// Every kernel here sees its tensors as matrices, whose rows are the axes before `axis`. Joining
// then puts the matrices side by side.

void join(KernelContext& context, int count, const Shape& shape, int axis) {
  Tensor result = context.device().allocate(context.input(0).dtype(), shape);
  if (result.dtype() == string) {
    double text = 0;
    for (int i = 0; i < count; ++i) text += text_bytes(context.input(i));
    Access::require_room_for_text(context.device(), text);
  }
  const kernels::OuterAxisInner whole(shape, axis);
  int64_t column = 0;
  for (int i = 0; i < count && result.size() > 0; ++i) {
    const Tensor& part = context.input(i);
    const int64_t width = part.size() / whole.outer;
    if (whole.outer == 1 && width <= kMostForOneThread) {
      copy_elements(part, 0, result, column, width);
    } else {
      kernels::copy_strided(context.device(), {whole.outer, width}, part, {0, {width, 1}}, result,
                            {column, {whole.size * whole.inner, 1}});
    }
    column += width;
  }
  context.output() = std::move(result);
}

// The `size` positions from `start` along an axis, with the shape `shape`.
Tensor cut(const Device& device, const Tensor& x, int axis, int64_t start, int64_t size,
           const Shape& shape) {
  const kernels::OuterAxisInner whole(x.shape(), axis);
  const kernels::Layout layout = {start * whole.inner, {whole.size * whole.inner, 1}};
  return kernels::read_strided(device, x, layout, {whole.outer, size * whole.inner})
      .reshaped(shape);
}

std::vector<Value> output_grads(Backward& b) {
  std::vector<Value> grads(b.node().output_count());
  for (int i = 0; i < b.node().output_count(); ++i) grads[i] = b.grad(i);
  return grads;
}

// ConcatV2.

Shape concat_shape(Arguments args) {
  const int count = args.count() - 1;
  if (count < 1) fail("There must be at least one value to concatenate.");
  const std::optional<int64_t> axis = args.scalar(count, "the axis");
  int ranked = 0;  // A value whose rank is known, if there is one.
  for (int i = count - 1; i >= 0; --i) {
    require_same(args.dtype(0), args.dtype(i));
    if (args.shape(i).has_rank()) ranked = i;
  }
  Shape shape = args.shape(ranked);
  if (!shape.has_rank() || !axis) return Shape::of_rank(shape.rank());
  const int joined = shape.axis_index(*axis);
  int64_t total = 0;
  for (int i = 0; i < count; ++i) {
    const Shape& part = args.shape(i);
    bool agrees = !part.has_rank() || part.rank() == shape.rank();
    for (int a = 0; agrees && a < part.rank(); ++a) {
      agrees = a == joined || part[a] == shape[a] || part[a] == unknown || shape[a] == unknown;
      shape[a] = std::max(shape[a], part[a]);
    }
    if (!agrees) {
      fail("Cannot concatenate shapes ", args.shape(ranked), " and ", part, " along axis ", *axis,
           ": their other axes must agree.");
    }
    const int64_t size = part.has_rank() ? part[joined] : unknown;
    if (size == unknown || total == unknown) {
      total = unknown;
    } else if (__builtin_add_overflow(total, size, &total)) {
      fail("The result of concatenating shape ", part, " is too large.");
    }
  }
  shape[joined] = total;
  return shape;
}

// Each value's size along the axis, as a vector.
Value concat_sizes(Backward& b) {
  const int count = b.node().input_count() - 1;
  const std::optional<int64_t> axis = b.node().input(count).as_index();
  std::vector<Operand> sizes;
  for (int i = 0; i < count; ++i) {
    const int64_t size = axis ? b.input(i).shape().dim(*axis) : unknown;
    const Subscript position = axis ? Subscript(*axis) : Subscript(b.input(count));
    sizes.emplace_back(size != unknown ? Operand(size)
                                       : subscript(shape_of(b.input(i)), {position}));
  }
  const Operand list(std::move(sizes));
  return list.graph() != nullptr ? dense_input("concat", list) : b.graph().constant(list);
}

// Where a vector of ids has those from `start` up to `stop`.
Value positions_between(const Value& ids, const Operand& start, const Operand& stop) {
  return squeeze(where((ids >= start) & (ids < stop)), {1});
}

// Slices pass through. Each part has its own input's shape, so it no longer matters if they left a
// loop.
void concat_slices_gradient(Backward& b, int axis) {
  const Value& grad = b.raw_grad();
  const Value indices = grad.indices();
  const auto add = [&](int i, const Value& rows, const Value& values) {
    b.add(i, indexed_slices(rows, values, shape_of(b.input(i)))
                 .with_origin({.gather = grad.origin().gather}));
  };
  const int count = b.node().input_count() - 1;
  if (axis > 0) {
    const std::vector<Value> parts = split(grad.values(), concat_sizes(b), axis);
    for (int i = 0; i < count; ++i) {
      if (b.needs(i)) add(i, indices, parts[i]);
    }
    return;
  }
  const std::vector<Value> sizes = unstack(cast(concat_sizes(b), indices.dtype()));
  Value start = b.graph().constant(0, indices.dtype());
  for (int i = 0; i < count; ++i) {
    const Value stop = start + sizes[i];
    if (b.needs(i)) {
      const Value inside = positions_between(indices, start, stop);
      add(i, gather(indices, inside) - start, gather(grad.values(), inside));
    }
    start = stop;
  }
}

void concat_gradient(Backward& b) {
  const int count = b.node().input_count() - 1;
  const std::optional<int64_t> axis = b.node().input(count).as_index();
  const Shape shape = b.output().shape();
  if (b.raw_grad().is_slices() && axis && (*axis >= 0 || shape.has_rank())) {
    return concat_slices_gradient(b,
                                  *axis >= 0 ? static_cast<int>(*axis) : shape.axis_index(*axis));
  }
  const std::vector<Value> parts = split(b.grad(), concat_sizes(b), b.input(count));
  for (int i = 0; i < count; ++i) b.add(i, parts[i]);
}

RowInputs concat_rows(const Node& node, int axes) {
  const int count = node.input_count() - 1;
  if (!internal::spares_first_axes(node.input(count).value, node.outputs[0].shape.rank(), axes))
    return {};
  return internal::rows_of_first_unbroadcast(node, axes, count);
}

RowInputs stacked_tables(const Node& node) {
  std::vector<int> tables(node.input_count() - 1);
  std::iota(tables.begin(), tables.end(), 0);
  const std::optional<int64_t> axis = node.inputs.back().type().as_index();
  const auto is_known = [&](int i) { return node.input(i).shape.is_known(); };
  if (!axis || node.outputs[0].shape.axis_index(*axis) != 0 ||
      !std::all_of(tables.begin(), tables.end(), is_known)) {
    return {};
  }
  return tables;
}

Value rows_of_stacked(const Node& node, const Value& ids, const RowMoving::InputRows& rows_of) {
  const Value wide = cast(ids, int64);
  std::vector<Value> positions;
  std::vector<Value> rows;
  int64_t start = 0;
  for (int i = 0; i + 1 < node.input_count(); ++i) {
    const int64_t stop = start + node.input(i).shape[0];
    positions.push_back(cast(positions_between(wide, start, stop), int32));
    rows.push_back(rows_of(i, gather(wide, positions.back()) - start));
    start = stop;
  }
  return dynamic_stitch(positions, rows);
}

constexpr RowMoving kConcatMoving = {stacked_tables, rows_of_stacked};
constexpr internal::OpTraits kConcatTraits = {
    .role = Role::concat, .rows = concat_rows, .moving = &kConcatMoving};

const OpDef kConcat = {
    .name = "ConcatV2",
    .infer = [](const Node& node) -> Types {
      const Shape shape = concat_shape(node);
      return internal::carry_sizes(node, {{node.input(0).dtype, shape}}, 0, node.input_count() - 1);
    },
    .compute =
        [](KernelContext& context) {
          const int count = context.input_count() - 1;
          const Shape shape = concat_shape(context);
          join(context, count, shape, shape.axis_index(index_at(context.input(count), 0)));
        },
    .gradient = concat_gradient,
    .traits = &kConcatTraits,
};

// Split takes (axis, x), and SplitV takes (x, sizes, axis).

class Splitting {
 public:
  Splitting(Arguments args, int count) : x_(args.shape(value_input(args))) {
    const bool even = args.count() == 2;
    const std::optional<int64_t> axis = args.scalar(even ? 0 : 2, "the axis");
    if (axis && x_.has_rank()) axis_ = x_.axis_index(*axis);
    const int64_t total = axis_ != unknown ? x_[axis_] : unknown;
    if (!even) {
      sizes_.emplace(args.vector(1, "the sizes"));
      settle_sizes(args, count, total);
    } else if (total != unknown) {
      if (total % count != 0) {
        fail("Axis ", *axis, " of shape ", x_, " does not split into ", count, " equal parts.");
      }
      default_size_ = total / count;
    }
  }

  static int value_input(Arguments args) { return args.count() == 2 ? 1 : 0; }
  int axis() const { return axis_; }

  Shape part_shape(int i) const {
    if (axis_ == unknown) return Shape::of_rank(x_.rank());
    Shape shape = x_;
    const int64_t listed = sizes_ ? (*sizes_)[i].value_or(unknown) : unknown;
    shape[axis_] = listed != unknown ? listed : default_size_;
    return shape;
  }

 private:
  void settle_sizes(Arguments args, int count, int64_t total) {
    if (sizes_->count() != count && sizes_->count() != unknown) {
      fail("Expected ", count, " sizes, but got ", sizes_->count(), ".");
    }
    if (!sizes_->is_known()) return;
    int64_t sum = 0;
    int open = 0;
    bool valid = true;
    for (int i = 0; i < count; ++i) {
      const int64_t size = *(*sizes_)[i];
      open += size == -1;
      valid &= size >= -1 && !__builtin_add_overflow(sum, std::max<int64_t>(size, 0), &sum);
    }
    if (!valid || open > 1 || (total != unknown && (open == 1 ? sum > total : sum != total))) {
      fail("Cannot split shape ", x_, " into the sizes ", format_values(args.value(1)),
           ": they must add up to the axis's size, with at most one -1.");
    }
    if (total != unknown) default_size_ = total - sum;
  }

  const Shape& x_;
  int axis_ = unknown;
  std::optional<Integers> sizes_;
  int64_t default_size_ = unknown;  // Of the parts that have no size listed.
};

template <int kInputs>
Types infer_split(const Node& node) {
  internal::require_inputs(node, kInputs);
  const int count = internal::output_count_attr(node, "num_split");
  const int x = Splitting::value_input(node);
  const Splitting splitting(node, count);
  Types parts;
  for (int i = 0; i < count; ++i) parts.emplace_back(node.input(x).dtype, splitting.part_shape(i));
  return internal::carry_sizes(node, std::move(parts), x, x + 1);
}

Kernel bind_split(const Node& node, Resources& /*resources*/) {
  return [count = internal::output_count_attr(node, "num_split")](KernelContext& context) {
    const Tensor& x = context.input(Splitting::value_input(context));
    const Splitting splitting(context, count);
    int64_t start = 0;
    for (int i = 0; i < count; ++i) {
      const Shape shape = splitting.part_shape(i);
      const int64_t size = shape[splitting.axis()];
      context.output(i) = cut(context.device(), x, splitting.axis(), start, size, shape);
      start += size;
    }
  };
}

template <int kValue, int kAxis>
RowInputs split_rows(const Node& node, int axes) {
  if (!internal::spares_first_axes(node.input(kAxis).value, node.outputs[0].shape.rank(), axes))
    return {};
  return std::vector{kValue};
}

const OpDef kSplit = {
    .name = "Split",
    .infer = infer_split<2>,
    .bind = bind_split,
    .gradient = [](Backward& b) { b.add(1, concat(output_grads(b), b.input(0))); },
    .traits = &kTraits<Role::split, split_rows<1, 0>>,
};

const OpDef kSplitV = {
    .name = "SplitV",
    .infer = infer_split<3>,
    .bind = bind_split,
    .gradient = [](Backward& b) { b.add(0, concat(output_grads(b), b.input(2))); },
    .traits = &kTraits<Role::split_sizes, split_rows<0, 2>>,
};

// Pack and Unpack.

Shape stacked_shape(Arguments args, int64_t axis) {
  if (args.count() == 0) fail("There must be at least one value to stack.");
  Shape shape = args.shape(0);
  for (int i = 1; i < args.count(); ++i) {
    require_same(args.dtype(0), args.dtype(i));
    if (args.shape(i) == shape) continue;
    if (!shape.compatible_with(args.shape(i))) {
      fail("Stacked values must have one shape, but value ", i, " has shape ", args.shape(i),
           " and those before it have ", shape, ".");
    }
    shape = shape.merge(args.shape(i));
  }
  if (!shape.has_rank()) return shape;
  shape.push_back(args.count());
  int64_t* last = &shape[shape.rank() - 1];
  std::rotate(&shape[shape.axis_index(axis)], last, last + 1);
  return shape;
}

// Such as sizes, or the fields of a record.
void stack_scalars(KernelContext& context) {
  Tensor result = context.device().allocate(context.input(0).dtype(), {context.input_count()});
  dispatch(result.dtype(), [&]<class T>() {
    T* elements = result.mutable_data<T>();
    for (int i = 0; i < context.input_count(); ++i) elements[i] = *context.input(i).data<T>();
  });
  context.output() = std::move(result);
}

const OpDef kPack = {
    .name = "Pack",
    .infer = [](const Node& node) -> Types {
      const Shape shape = stacked_shape(node, node.attr<int64_t>("axis"));
      return internal::carry_sizes(node, {{node.input(0).dtype, shape}}, 0, node.input_count());
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      const auto is_scalar = [](Output input) { return input.type().shape.rank() == 0; };
      if (std::all_of(node.inputs.begin(), node.inputs.end(), is_scalar)) return stack_scalars;
      return [axis = node.attr<int64_t>("axis")](KernelContext& context) {
        const Shape shape = stacked_shape(context, axis);
        if (context.input_count() == 1) {
          context.output() = context.take(0).reshaped(shape);
        } else {
          join(context, context.input_count(), shape, shape.axis_index(axis));
        }
      };
    },
    .gradient =
        [](Backward& b) {
          const int count = b.node().input_count();
          const std::vector<Value> parts = unstack(b.grad(), b.node().attr<int64_t>("axis"), count);
          for (int i = 0; i < count; ++i) b.add(i, parts[i]);
        },
    .traits = &kTraits<Role::stack>,
};

Shape unstacked_shape(const Shape& x, int64_t axis, int count) {
  if (!x.has_rank()) return x;
  const int index = x.axis_index(axis);
  if (x[index] != count && x[index] != unknown) {
    fail("Cannot unstack axis ", axis, " of shape ", x, " into ", count, " values.");
  }
  return x.slice(0, index) + x.slice(index + 1);
}

const OpDef kUnpack = {
    .name = "Unpack",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 1);
      const int count = internal::output_count_attr(node, "num", 0);
      const Type& x = node.input(0);
      const Type part(x.dtype, unstacked_shape(x.shape, node.attr<int64_t>("axis"), count));
      return internal::carry_sizes(node, Types(count, part));
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      const int count = internal::output_count_attr(node, "num", 0);
      return [count, axis = node.attr<int64_t>("axis")](KernelContext& context) {
        const Tensor& x = context.input(0);
        const Shape shape = unstacked_shape(x.shape(), axis, count);
        for (int i = 0; i < count; ++i) {
          context.output(i) = cut(context.device(), x, x.shape().axis_index(axis), i, 1, shape);
        }
      };
    },
    .gradient =
        [](Backward& b) { b.add(0, stack(output_grads(b), b.node().attr<int64_t>("axis"))); },
};

}  // namespace

Value concat(const Operands& values, const Operand& axis) {
  Operands inputs = values.matched();
  inputs.push_back(axis);
  // TensorFlow's op needs two values.
  if (values.size() == 1 && values[0].graph() != nullptr) return dense_input("concat", inputs[0]);
  return add_op(kConcat, inputs);
}

std::vector<Value> split(const Operand& x, const Operand& count_or_sizes, const Operand& axis) {
  const Shape sizes = count_or_sizes.shape();
  const Tensor count = Access::tensor(count_or_sizes);
  if (sizes.rank() == 0 && count.has_value() && is_index(count.dtype())) {
    return add_op_with_outputs(kSplit, {axis, x}, {{"num_split", index_at(count, 0)}});
  }
  if (sizes.rank() != 1 || !sizes.is_known()) {
    refuse(dense_input("split", x).graph(), "split",
           to_string("The number of parts must be known: give an integer literal, or sizes whose ",
                     "shape is known. Got ", count_or_sizes.dtype(), " of shape ", sizes, "."));
  }
  return add_op_with_outputs(kSplitV, {x, count_or_sizes, axis}, {{"num_split", sizes[0]}});
}

Value stack(const Operands& values, int64_t axis) {
  return add_op(kPack, values.matched(), {{"axis", axis}});
}

std::vector<Value> unstack(const Operand& x, int64_t axis, int64_t count) {
  const Value dense = dense_input("unstack", x);
  const Shape shape = dense.shape();
  if (count == unknown && shape.has_rank()) {
    // The op reports an axis that is out of range.
    count = axis >= -shape.rank() && axis < shape.rank() ? shape.dim(axis) : 0;
  }
  if (count == unknown) {
    refuse(dense.graph(), "unstack",
           to_string("The size of axis ", axis, " of shape ", shape, " is not known. Give the ",
                     "count, or use a TensorArray."));
  }
  return add_op_with_outputs(kUnpack, {dense}, {{"num", count}, {"axis", axis}});
}

OpList internal::joining_ops() {
  static constexpr std::array kOps = {&kConcat, &kSplit, &kSplitV, &kPack, &kUnpack};
  return kOps;
}

}  // namespace runnel
