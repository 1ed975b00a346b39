#include "runnel/ops/array/slicing.h"

#include <bit>

#include "runnel/kernels/dense/strided.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing_ops.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/sparse/indexed_slices_math.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::Arguments;
using internal::Integers;
using internal::OpTraits;
using internal::Role;
using kernels::Layout;

// A part of a tensor. The layout means something only if all sizes and bounds are known.
struct Part {
  void add_axis(int64_t size, int64_t stride) {
    shape.push_back(size);
    layout.strides[shape.rank() - 1] = stride;
  }

  Shape shape;
  Layout layout;
};

// StridedSlice and its inverses. In each, inputs 1 to 3 are begin, end and strides.

// A mask has one bit for each subscript.
constexpr int64_t kMostSubscripts = 32;

SliceMasks masks_of(const Node& node) {
  return {node.attr<int64_t>("begin_mask"), node.attr<int64_t>("end_mask"),
          node.attr<int64_t>("ellipsis_mask"), node.attr<int64_t>("new_axis_mask"),
          node.attr<int64_t>("shrink_axis_mask")};
}

Attrs attrs_of(const SliceMasks& masks) {
  return {{"begin_mask", masks.begin_mask},
          {"end_mask", masks.end_mask},
          {"ellipsis_mask", masks.ellipsis_mask},
          {"new_axis_mask", masks.new_axis_mask},
          {"shrink_axis_mask", masks.shrink_axis_mask}};
}

// A bound of a range, counted from the end if negative, and clamped to where a walk in the step's
// direction can start or stop.
int64_t clamped(int64_t bound, int64_t size, int64_t step) {
  const int64_t position = bound < 0 ? bound + size : bound;
  return step > 0 ? std::clamp<int64_t>(position, 0, size)
                  : std::clamp<int64_t>(position, -1, size - 1);
}

void add_range(Part& part, int64_t size, int64_t stride, std::optional<int64_t> start,
               std::optional<int64_t> stop, int64_t step) {
  if (size == unknown || !start || !stop) return part.add_axis(unknown, 0);
  const int64_t first = clamped(*start, size, step);
  const int64_t distance = clamped(*stop, size, step) - first;
  const bool moves = step > 0 ? distance > 0 : distance < 0;
  const int64_t count = moves ? (distance - (step > 0 ? 1 : -1)) / step + 1 : 0;
  part.layout.offset += first * stride;
  part.add_axis(count, count > 1 ? step * stride : 0);
}

int64_t subscript_count(const Integers& begin, const Integers& end, const Integers& strides) {
  const int64_t count = std::max({begin.count(), end.count(), strides.count()});
  for (const int64_t other : {begin.count(), end.count(), strides.count()}) {
    if ((other != count && other != unknown) || count > kMostSubscripts) {
      fail("Expected begin, end and strides to have one length, of at most ", kMostSubscripts,
           ", but got ", begin.count(), ", ", end.count(), " and ", strides.count(), ".");
    }
  }
  return count;
}

Part strided_part(const Shape& x, Arguments args, const SliceMasks& masks) {
  const Integers begin = args.vector(1, "begin");
  const Integers end = args.vector(2, "end");
  const Integers strides = args.vector(3, "strides");
  const int64_t count = subscript_count(begin, end, strides);
  if ((masks.ellipsis_mask & (static_cast<uint64_t>(masks.ellipsis_mask) - 1)) != 0) {
    fail("There may be only one ellipsis, but the mask is ", masks.ellipsis_mask, ".");
  }
  if (count == unknown || !x.has_rank()) return {Shape::any(), {}};
  const uint64_t used = (uint64_t{1} << count) - 1;
  const int indexed = std::popcount(used & ~(masks.ellipsis_mask | masks.new_axis_mask));
  if (indexed > x.rank()) fail("There are ", indexed, " subscripts for shape ", x, ".");

  const Layout whole = Layout::of(x);
  Part part;
  int axis = 0;
  const auto keep_axes = [&](int axes) {
    for (const int last = axis + axes; axis < last; ++axis) {
      part.add_axis(x[axis], whole.strides[axis]);
    }
  };
  for (int i = 0; i < count; ++i) {
    const auto has = [i](int64_t mask) { return (mask >> i & 1) != 0; };
    if (has(masks.ellipsis_mask)) {
      keep_axes(x.rank() - indexed);
      continue;
    }
    if (has(masks.new_axis_mask)) {
      part.add_axis(1, 0);
      continue;
    }
    const int64_t size = x[axis];
    const int64_t stride = whole.strides[axis++];
    const std::optional<int64_t> step = strides[i];
    if (step == 0) fail("The step of subscript ", i, " must not be 0.");
    if (has(masks.shrink_axis_mask)) {
      if (step.value_or(1) < 0) fail("The index in subscript ", i, " cannot have a negative step.");
      if (!begin[i] || size == unknown) continue;
      const int64_t index = *begin[i];
      if (index < -size || index >= size) {
        fail("Index ", index, " is out of range for axis ", axis - 1, " of shape ", x, ".");
      }
      part.layout.offset += (index < 0 ? index + size : index) * stride;
    } else if (step) {
      constexpr int64_t kFar = std::numeric_limits<int64_t>::max();
      const int64_t far_end = *step > 0 ? kFar : -kFar;
      add_range(part, size, stride, has(masks.begin_mask) ? -far_end : begin[i],
                has(masks.end_mask) ? far_end : end[i], *step);
    } else {
      part.add_axis(unknown, 0);
    }
  }
  keep_axes(x.rank() - axis);
  return part;
}

// The same, for an op whose input 4 goes into the part.
Part written_part(const Shape& x, Arguments args, const SliceMasks& masks) {
  Part part = strided_part(x, args, masks);
  if (!part.shape.compatible_with(args.shape(4))) {
    fail("The slice has shape ", part.shape, ", but its values have shape ", args.shape(4), ".");
  }
  return part;
}

Value slice_of_grad(Backward& b, const Value& grad) {
  return strided_slice(grad, b.input(1), b.input(2), b.input(3), masks_of(b.node()));
}

// Adds input 4 into a part of input 0, in place if nothing else needs that. TensorFlow writes this
// as a sum with a StridedSliceGrad, which costs the whole tensor in each step of a loop.
const OpDef kStridedSliceAdd = {
    .name = "StridedSliceAdd",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 5);
      const Type& sum = node.input(0);
      require_float(sum.dtype);
      require_same(sum.dtype, node.input(4).dtype);
      written_part(sum.shape, node, masks_of(node));
      return {{sum.dtype, sum.shape}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [masks = masks_of(node)](KernelContext& context) {
        const Part part = written_part(context.input(0).shape(), context, masks);
        Tensor sum = context.device().own(context.take(0));
        kernels::add_strided(context.device(), context.input(4), sum, part.layout);
        context.output() = std::move(sum);
      };
    },
    .gradient =
        [](Backward& b) {
          const Value grad = b.grad();
          b.add(0, grad);
          if (b.needs(4)) b.add(4, slice_of_grad(b, grad));
        },
    .traits = &internal::kTraits<Role::add_to_slice>,
};

// Slices of whole rows, which stand for a gather where gradients stay sparse and gathers sink.

bool is_strided(const Node& slice) { return slice.input_count() == 4; }

// Whether the slice is one row, or a run of them.
bool takes_rows(const Node& slice) {
  const Shape& whole = slice.input(0).shape;
  const Shape& part = slice.outputs[0].shape;
  if (whole.rank() < 1 || !whole.slice(1).is_known() || slice.input(1).shape.num_elements() < 1) {
    return false;
  }
  if (!is_strided(slice)) return part.slice(1) == whole.slice(1);
  const SliceMasks masks = masks_of(slice);
  const Integers strides = Arguments(slice).vector(3, "strides");
  if (masks.ellipsis_mask != 0 || masks.new_axis_mask != 0 || (masks.shrink_axis_mask & ~1) != 0) {
    return false;
  }
  for (int64_t i = 0; i < slice.input(1).shape[0]; ++i) {
    if (strides[i] != 1) return false;
  }
  return part.slice(masks.shrink_axis_mask == 0 ? 1 : 0) == whole.slice(1);
}

bool takes_one_row(const Node& slice) {
  return slice.outputs[0].shape.rank() < slice.input(0).shape.rank();
}

bool takes_most_rows(const Node& slice) {
  const int64_t height = slice.input(0).shape[0];
  return !takes_one_row(slice) && height != unknown && 2 * slice.outputs[0].shape[0] > height;
}

bool takes_known_rows(const Node& slice) {
  return takes_rows(slice) && slice.input(0).shape.is_known() &&
         slice.outputs[0].shape.is_known() && slice.input(1).value.has_value();
}

Value first_row(const Node& slice) {
  if (is_strided(slice) && !takes_one_row(slice) && (masks_of(slice).begin_mask & 1) != 0) {
    return slice.graph->constant(0, int64);
  }
  const Value begin = cast(subscript(Value(slice.inputs[1]), {0}), int64);
  const Value height = subscript(shape_of(Value(slice.inputs[0]), int64), {0});
  return where(begin < 0, maximum(begin + height, 0), begin);
}

constexpr internal::RowReading kSliceReading = {
    .table = 0,
    .list = 1,
    .applies = [](const Node& slice) { return takes_known_rows(slice) && !takes_most_rows(slice); },
    .ids =
        [](const Node& slice) {
          const Value first = first_row(slice);
          return takes_one_row(slice) ? first : range(first, first + slice.outputs[0].shape[0]);
        },
    .redirect =
        [](Node& slice, const Value& rows, const Value& positions) {
          const Node& reading = *gather(rows, positions).output().node;
          std::tie(slice.op, slice.inputs, slice.attrs) =
              std::tie(reading.op, reading.inputs, reading.attrs);
        },
};

constexpr internal::RowMoving kSliceMoving = {
    .inputs = [](const Node& slice) -> internal::RowInputs {
      if (!takes_known_rows(slice) || takes_one_row(slice)) return {};
      return std::vector{0};
    },
    .rows =
        [](const Node& slice, const Value& ids, const internal::RowMoving::InputRows& rows_of) {
          return rows_of(0, cast(ids, int64) + first_row(slice));
        },
};

// Gives input 0 slices, if it wants them and they are worth it.
bool adds_slices(Backward& b) {
  const Node& slice = b.node();
  if (!takes_rows(slice) || !internal::wants_slices(b, 0)) return false;
  const Value& grad = b.raw_grad();
  Value offsets;
  Value rows;
  const Node* origin = &slice;
  if (takes_one_row(slice)) {
    offsets = b.graph().zeros({1}, int64);
    rows = expand_dims(b.silent_grad(), 0);
  } else if (grad.is_slices()) {
    offsets = cast(grad.indices(), int64);
    rows = grad.values();
    origin = grad.origin().gather;
  } else if (takes_most_rows(slice)) {
    return false;
  } else {
    offsets = range(dim(grad, 0, int64));
    rows = grad;
  }
  b.add(0, indexed_slices(offsets + first_row(slice), rows, shape_of(b.input(0)))
               .with_origin({.gather = origin}));
  return true;
}

void add_grad_into_slice(Backward& b, const Value& end, const Value& strides,
                         const SliceMasks& masks) {
  if (adds_slices(b)) return;
  const Value grad = b.grad();
  b.add(0,
        add_op(kStridedSliceAdd, {b.take_sum(0), b.input(1), end, strides, grad}, attrs_of(masks)));
}

internal::RowInputs sliced_rows(const Node& node, int axes) {
  const SliceMasks masks = masks_of(node);
  const Integers strides = Arguments(node).vector(3, "strides");
  if (!strides.is_known() || strides.count() == unknown) return {};
  const int64_t whole = masks.begin_mask & masks.end_mask &
                        ~(masks.shrink_axis_mask | masks.new_axis_mask | masks.ellipsis_mask);
  bool keeps_rows =
      (masks.ellipsis_mask & 1) != 0 && strides.count() <= node.input(0).shape.rank() + 1 - axes;
  if (!keeps_rows && strides.count() >= axes) {
    keeps_rows = true;
    for (int axis = 0; axis < axes; ++axis)
      keeps_rows &= (whole >> axis & 1) != 0 && strides[axis] == 1;
  }
  return keeps_rows ? internal::rows_of_first(node, axes) : std::nullopt;
}

constexpr OpTraits kStridedSliceTraits = {
    .role = Role::slice,
    .rows = sliced_rows,
    .part =
        [](const Node& node) {
          return strided_part(node.input(0).shape, node, masks_of(node)).layout;
        },
    .reading = &kSliceReading,
    .moving = &kSliceMoving};

const OpDef kStridedSlice = {
    .name = "StridedSlice",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 4);
      const Type& x = node.input(0);
      const Part part = strided_part(x.shape, node, masks_of(node));
      return internal::carry_sizes(node, {{x.dtype, part.shape}});
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [masks = masks_of(node)](KernelContext& context) {
        const Tensor& x = context.input(0);
        const Part part = strided_part(x.shape(), context, masks);
        context.output() = kernels::read_strided(context.device(), x, part.layout, part.shape);
      };
    },
    .gradient =
        [](Backward& b) { add_grad_into_slice(b, b.input(2), b.input(3), masks_of(b.node())); },
    .traits = &kStridedSliceTraits,
};

// Zeros of the shape that input 0 lists, with input 4 in a part of them.
const OpDef kStridedSliceGrad = {
    .name = "StridedSliceGrad",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 5);
      const Shape shape = Arguments(node).sizes(0);
      written_part(shape, node, masks_of(node));
      return {{node.input(4).dtype, shape}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [masks = masks_of(node)](KernelContext& context) {
        const Shape shape = Arguments(context).sizes(0);
        const Part part = written_part(shape, context, masks);
        const Tensor& values = context.input(4);
        Tensor result = context.device().zeros(values.dtype(), shape);
        kernels::copy_strided(context.device(), part.shape, values, Layout::of(part.shape), result,
                              part.layout);
        context.output() = std::move(result);
      };
    },
    .gradient = [](Backward& b) { b.add(4, slice_of_grad(b, b.grad())); },
};

// Slice.

Part sliced_part(Arguments args) {
  const Integers begin = args.vector(1, "begin");
  const Integers sizes = args.vector(2, "size");
  Shape x = args.shape(0);
  for (const int64_t count : {begin.count(), sizes.count()}) {
    if (!x.has_rank()) x = Shape::of_rank(count);
    if (count != unknown && count != x.rank()) {
      fail("Expected begin and size to have an entry for each axis of shape ", x,
           ", but they have ", begin.count(), " and ", sizes.count(), ".");
    }
  }
  Part part = {x, Layout::of(x)};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t start = begin[axis].value_or(0);
    const int64_t size = sizes[axis].value_or(-1);
    if (start < 0 || size < -1 ||
        (x[axis] != unknown && std::max<int64_t>(size, 0) > x[axis] - start)) {
      fail("A slice of size ", size, " from ", start, " does not fit axis ", axis, " of shape ", x,
           ".");
    }
    const bool reaches_end = sizes[axis] == -1 && begin[axis] && x[axis] != unknown;
    part.shape[axis] = reaches_end ? x[axis] - start : size;
    part.layout.offset += start * part.layout.strides[axis];
  }
  return part;
}

constexpr OpTraits kSliceTraits = {
    .role = Role::slice,
    .part = [](const Node& node) { return sliced_part(node).layout; },
    .reading = &kSliceReading,
    .moving = &kSliceMoving};

const OpDef kSlice = {
    .name = "Slice",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 3);
      return internal::carry_sizes(node, {{node.input(0).dtype, sliced_part(node).shape}});
    },
    .compute =
        [](KernelContext& context) {
          const Part part = sliced_part(context);
          context.output() =
              kernels::read_strided(context.device(), context.input(0), part.layout, part.shape);
        },
    .gradient =
        [](Backward& b) {
          const Value begin = b.input(1);
          add_grad_into_slice(b, begin + shape_of(b.output(), begin.dtype()), ones_like(begin), {});
        },
    .traits = &kSliceTraits,
};

// Collects subscripts in the form that StridedSlice takes.
class SubscriptEncoder {
 public:
  void operator()(int64_t index) { add_index(index); }
  void operator()(const Value& index) { add_index(index); }
  void operator()(Ellipsis /*ellipsis*/) { add_marker(masks_.ellipsis_mask); }
  void operator()(NewAxis /*new_axis*/) { add_marker(masks_.new_axis_mask); }
  void operator()(const Range& range) {
    if (is_left_out(range.start)) mark(masks_.begin_mask);
    if (is_left_out(range.stop)) mark(masks_.end_mask);
    add(operand(range.start, 0), operand(range.stop, 0), operand(range.step, 1));
    has_range_ = true;
  }

  Value slice(const Value& x) const {
    const auto vector = [&](const std::vector<Operand>& bounds) {
      std::vector<Operand> items;
      for (const Operand& bound : bounds) {
        const bool narrow = bound.value() && bound.dtype() == int32 && dtype_ == int64;
        items.push_back(narrow ? cast(bound, int64) : bound);
      }
      const Operand list(std::move(items));
      return list.graph() != nullptr ? dense_input("subscript", list)
                                     : x.graph().constant(list, dtype_);
    };
    const Value begin = vector(begin_);
    // Only a range has an end that matters.
    return strided_slice(x, begin, has_range_ ? vector(end_) : begin, vector(strides_), masks_);
  }

 private:
  static bool is_left_out(const Range::Bound& bound) {
    return std::holds_alternative<std::monostate>(bound);
  }

  static Operand operand(const Range::Bound& bound, int64_t otherwise) {
    if (const Value* value = std::get_if<Value>(&bound)) return *value;
    return is_left_out(bound) ? otherwise : std::get<int64_t>(bound);
  }
  void mark(int64_t& mask) const {
    if (std::ssize(begin_) < kMostSubscripts) mask |= int64_t{1} << begin_.size();
  }
  void add_index(const Operand& index) {
    mark(masks_.shrink_axis_mask);
    add(index, 0, 1);
  }
  void add_marker(int64_t& mask) {
    mark(mask);
    add(0, 0, 1);
  }
  void add(const Operand& start, const Operand& stop, const Operand& step) {
    begin_.push_back(start);
    end_.push_back(stop);
    strides_.push_back(step);
    if (start.dtype() == int64 || stop.dtype() == int64 || step.dtype() == int64) dtype_ = int64;
  }

  std::vector<Operand> begin_, end_, strides_;
  SliceMasks masks_;
  DType dtype_ = int32;  // TensorFlow wants the three vectors to have one type.
  bool has_range_ = false;
};

}  // namespace

Value internal::add_at_index(const Value& sum, int axis, const Value& index, const Value& term) {
  std::vector<Operand> position(axis, 0);
  position.emplace_back(index);
  const Value begin = dense_input("gather", position);
  const int64_t whole_axes = (int64_t{1} << axis) - 1;
  return add_op(
      kStridedSliceAdd, {sum, begin, begin + 1, ones_like(begin), term},
      attrs_of(
          {.begin_mask = whole_axes, .end_mask = whole_axes, .shrink_axis_mask = whole_axes + 1}));
}

Value subscript(const Operand& x, const std::vector<Subscript>& subscripts) {
  SubscriptEncoder encoder;
  for (const Subscript& item : subscripts) std::visit(encoder, item);
  return encoder.slice(dense_input("subscript", x));
}

Value slice(const Operand& x, const Operand& begin, const Operand& size) {
  const Operands bounds = Operands{begin, size}.matched();
  return add_op(kSlice, {x, bounds[0], bounds[1]});
}

Value strided_slice(const Operand& x, const Operand& begin, const Operand& end,
                    const Operand& strides, SliceMasks masks) {
  const Operands bounds = Operands{begin, end, strides}.matched();
  return add_op(kStridedSlice, {x, bounds[0], bounds[1], bounds[2]}, attrs_of(masks));
}

OpList internal::slicing_ops() {
  static constexpr std::array kOps = {&kSlice, &kStridedSlice, &kStridedSliceGrad,
                                      &kStridedSliceAdd};
  return kOps;
}

}  // namespace runnel
