#include "runnel/ops/array/layout.h"

#include <bitset>
#include <numeric>

#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/pacer.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/math/segments.h"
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
using kernels::Layout;

// The shape of input 0, for an op whose input 1 has an entry for each of its axes.
Shape shape_with_entries(Arguments args, int64_t entries, const char* what) {
  const Shape& x = args.shape(0);
  if (!x.has_rank()) return Shape::of_rank(entries);
  if (entries != unknown && entries != x.rank()) {
    fail("Expected ", what, " to have an entry for each axis of shape ", x, ", but got ", entries,
         ".");
  }
  return x;
}

// Transpose and InvertPermutation.

Shape transposed_shape(Arguments args) {
  const Integers order = args.vector(1, "the permutation");
  const Shape x = shape_with_entries(args, order.count(), "the permutation");
  if (!order.is_known()) return Shape::of_rank(x.rank());
  std::bitset<Shape::kMaxRank> seen;
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    const int axis = x.axis_index(*order[i]);
    if (seen[axis]) fail(format_values(args.value(1)), " is not a permutation of the axes.");
    seen.set(axis);
    shape.push_back(x[axis]);
  }
  return shape;
}

RowInputs transposed_rows(const Node& node, int axes) {
  const Tensor& order = node.input(1).value;
  for (int axis = 0; axis < axes; ++axis) {
    if (order.size() <= axis || (index_at(order, axis) + order.size()) % order.size() != axis)
      return {};
  }
  return internal::rows_of_first(node, axes);
}

const OpDef kTranspose = {
    .name = "Transpose",
    .infer = infer_with<transposed_shape, 2>,
    .compute =
        [](KernelContext& context) {
          const Tensor& x = context.input(0);
          const Shape shape = transposed_shape(context);
          const Layout whole = Layout::of(x.shape());
          Layout layout;
          for (int i = 0; i < x.rank(); ++i) {
            layout.strides[i] = whole.strides[x.shape().axis_index(index_at(context.input(1), i))];
          }
          context.output() = kernels::read_strided(context.device(), x, layout, shape);
        },
    .gradient =
        [](Backward& b) {
          const Value order = b.input(1);
          b.add(0, transpose(b.grad(), invert_permutation(order % size(order, order.dtype()))));
        },
    .traits = &kTraits<Role::transpose, transposed_rows>,
};

Shape inverse_shape(Arguments args) { return {args.vector(0, "the permutation").count()}; }

const OpDef kInvertPermutation = {
    .name = "InvertPermutation",
    .infer = infer_with<inverse_shape, 1>,
    .compute =
        [](KernelContext& context) {
          const Tensor& order = context.input(0);
          Tensor result = context.device().allocate(order.dtype(), inverse_shape(context));
          dispatch_index(order.dtype(), [&]<class T>() {
            T* inverse = result.mutable_data<T>();
            std::fill_n(inverse, order.size(), -1);
            kernels::Pacer pacer(context.device());
            for (int64_t i = 0; i < order.size(); ++i, pacer.advance()) {
              const T target = order.data<T>()[i];
              if (target < 0 || target >= order.size() || inverse[target] != -1) {
                fail(format_values(order), " is not a permutation: entry ", i, " is ", target, ".");
              }
              inverse[target] = static_cast<T>(i);
            }
          });
          context.output() = std::move(result);
        },
    .gradient = no_gradient,
};

// Tile.

Shape tiled_shape(Arguments args) {
  const Integers multiples = args.vector(1, "the multiples");
  Shape shape = shape_with_entries(args, multiples.count(), "the multiples");
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::optional<int64_t> times = multiples[axis];
    if (times.value_or(0) < 0) fail("Multiples must not be negative, but got ", *times, ".");
    shape[axis] = Shape{shape[axis], times.value_or(unknown)}.num_elements();
  }
  return shape;
}

void compute_tile(KernelContext& context) {
  const Shape shape = tiled_shape(context);
  Tensor x = context.input(0);
  if (shape.num_elements() == 0) {
    context.output() = context.device().allocate(x.dtype(), shape);
    return;
  }
  // From the innermost axis out, each step repeats ever longer runs.
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const int64_t outer = kernels::OuterAxisInner(context.input(0).shape(), axis).outer;
    const int64_t run = x.size() / outer;
    x = kernels::broadcast_to(context.device(), x.reshaped({outer, 1, run}),
                              {outer, index_at(context.input(1), axis), run});
  }
  context.output() = std::move(x).reshaped(shape);
}

void tile_gradient(Backward& b) {
  const Value grad = b.silent_grad();
  const Value multiples = b.input(1);
  const Value sizes = shape_of(b.input(0), multiples.dtype());
  const int axes = b.output().shape().rank();
  if (axes != unknown && 2 * axes <= Shape::kMaxRank) {
    // Each axis becomes two, and the first of them counts the copies.
    const Value copies = reshape(grad, reshape(stack({multiples, sizes}, 1), {-1}));
    return b.add(0, reduce_sum(copies, range(0, b.graph().constant(2 * axes), 2)));
  }
  const Value count = reduce_prod(sizes);
  const Value sources = tile(reshape(range(count), sizes), multiples);
  b.add(0, reshape(unsorted_segment_sum(grad, sources, count), sizes));
}

RowInputs tiled_rows(const Node& node, int axes) {
  const Tensor& multiples = node.input(1).value;
  for (int axis = 0; axis < axes; ++axis) {
    if (multiples.size() <= axis || index_at(multiples, axis) != 1) return {};
  }
  return internal::rows_of_first(node, axes);
}

const OpDef kTile = {
    .name = "Tile",
    .infer = infer_with<tiled_shape, 2>,
    .compute = compute_tile,
    .gradient = tile_gradient,
    .traits = &kTraits<Role::tile, tiled_rows>,
};

// Pad, and PadV2, which also takes the value.

Shape padded_shape(Arguments args) {
  const Integers paddings = args.integers(1, "the paddings", 2, 2);
  if (!args.shape(1).compatible_with({unknown, 2})) {
    fail("Expected the paddings to have shape (rank, 2), but got ", args.shape(1), ".");
  }
  if (args.count() == 3) {
    require_same(args.dtype(0), args.dtype(2));
    args.shape(2).with_rank(0, "the value");
  }
  Shape shape = shape_with_entries(args, args.shape(1).dim(0), "the paddings");
  if (!paddings.is_known()) return Shape::of_rank(shape.rank());
  for (int i = 0; i < 2 * shape.rank(); ++i) {
    int64_t& size = shape[i / 2];
    if (*paddings[i] < 0 ||
        (size != unknown && __builtin_add_overflow(size, *paddings[i], &size))) {
      fail("Paddings must not be negative or huge, but got ", format_values(args.value(1)), ".");
    }
  }
  return shape;
}

void compute_pad(KernelContext& context) {
  const Device& device = context.device();
  const Tensor& x = context.input(0);
  const Shape shape = padded_shape(context);
  Tensor result = context.input_count() == 2
                      ? device.zeros(x.dtype(), shape)
                      : device.own(kernels::broadcast_to(device, context.input(2), shape));
  Layout inside = Layout::of(shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    inside.offset += index_at(context.input(1), 2 * axis) * inside.strides[axis];
  }
  kernels::copy_strided(device, x.shape(), x, Layout::of(x.shape()), result, inside);
  context.output() = std::move(result);
}

// As in TensorFlow, the value that pads gets no gradient.
void pad_gradient(Backward& b) {
  if (!b.needs(0)) return;
  const Value before = subscript(b.input(1), {Range{}, 0});
  b.add(0, slice(b.grad(), before, shape_of(b.input(0), before.dtype())));
}

const OpDef kPad = {
    .name = "Pad",
    .infer = infer_with<padded_shape, 2>,
    .compute = compute_pad,
    .gradient = pad_gradient,
};

const OpDef kPadV2 = {
    .name = "PadV2",
    .infer = infer_with<padded_shape, 3>,
    .compute = compute_pad,
    .gradient = pad_gradient,
};

// ReverseV2 and ReverseSequence.

// Makes a layout walk the first `size` positions of an axis backwards.
void flip(Layout& layout, int axis, int64_t size) {
  layout.offset += (size - 1) * layout.strides[axis];
  layout.strides[axis] = -layout.strides[axis];
}

Shape reversed_shape(Arguments args) {
  internal::axis_set(args, args.vector(1, "the axes"));
  return args.shape(0);
}

const OpDef kReverse = {
    .name = "ReverseV2",
    .infer = infer_with<reversed_shape, 2>,
    .compute =
        [](KernelContext& context) {
          const Tensor& x = context.input(0);
          const auto axes = internal::axis_set(context, Arguments(context).vector(1, "the axes"));
          Layout layout = Layout::of(x.shape());
          for (int axis = 0; axis < x.rank(); ++axis) {
            if ((*axes)[axis]) flip(layout, axis, x.dim(axis));
          }
          context.output() = kernels::read_strided(context.device(), x, layout, x.shape());
        },
    .gradient = [](Backward& b) { b.add(0, reverse(b.grad(), b.input(1))); },
    .traits = &kTraits<Role::reverse>,
};

void check_sequences(Arguments args, int64_t seq_axis, int64_t batch_axis) {
  const Shape& x = args.shape(0);
  const int64_t count = args.vector(1, "the lengths").count();
  if (!x.has_rank()) return;
  if (x.axis_index(seq_axis) == x.axis_index(batch_axis)) {
    fail("The sequence axis and the batch axis must differ, but both are ", seq_axis, ".");
  }
  if (!Shape{count}.compatible_with({x.dim(batch_axis)})) {
    fail("Expected a length for each item along axis ", batch_axis, " of shape ", x, ", but got ",
         count, ".");
  }
}

Tensor reverse_sequences(const Device& device, const Tensor& x, const Tensor& lengths, int seq_axis,
                         int batch_axis) {
  Tensor result = device.allocate(x.dtype(), x.shape());
  const int64_t steps = x.dim(seq_axis);
  const int64_t cost = x.size() / std::max<int64_t>(lengths.size(), 1);
  device.parallel_for(lengths.size(), cost, [&](int64_t first, int64_t last) {
    for (int64_t item = first; item < last; ++item) {
      const int64_t length = index_at(lengths, item);
      if (length < 0 || length > steps) {
        fail("lengths[", item, "] = ", length, " is not in [0, ", steps, "].");
      }
      Layout forward = Layout::of(x.shape());
      forward.offset = item * forward.strides[batch_axis];
      Layout backward = forward;
      flip(backward, seq_axis, length);
      Shape part = x.shape();
      part[batch_axis] = 1;
      part[seq_axis] = length;
      kernels::copy_strided(device, part, x, backward, result, forward);
      forward.offset += length * forward.strides[seq_axis];
      part[seq_axis] = steps - length;
      kernels::copy_strided(device, part, x, forward, result, forward);
    }
  });
  return result;
}

const OpDef kReverseSequence = {
    .name = "ReverseSequence",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 2);
      check_sequences(node, node.attr<int64_t>("seq_dim"), node.attr<int64_t>("batch_dim"));
      return {{node.input(0).dtype, node.input(0).shape}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [seq_axis = node.attr<int64_t>("seq_dim"),
              batch_axis = node.attr<int64_t>("batch_dim")](KernelContext& context) {
        check_sequences(context, seq_axis, batch_axis);
        const Tensor& x = context.input(0);
        context.output() =
            reverse_sequences(context.device(), x, context.input(1), x.shape().axis_index(seq_axis),
                              x.shape().axis_index(batch_axis));
      };
    },
    .gradient =
        [](Backward& b) {
          b.add(0, reverse_sequence(b.grad(), b.input(1), b.node().attr<int64_t>("seq_dim"),
                                    b.node().attr<int64_t>("batch_dim")));
        },
};

}  // namespace

Value transpose(const Operand& x) {
  const Value dense = dense_input("transpose", x);
  return transpose(dense, range(rank(dense) - 1, -1, -1));
}

Value transpose(const Operand& x, const Operand& permutation) {
  return add_op(kTranspose, {x, permutation});
}

Value invert_permutation(const Operand& permutation) {
  return add_op(kInvertPermutation, {permutation});
}

Value tile(const Operand& x, const Operand& multiples) { return add_op(kTile, {x, multiples}); }

Value pad(const Operand& x, const Operand& paddings) { return add_op(kPad, {x, paddings}); }

Value pad(const Operand& x, const Operand& paddings, const Operand& value) {
  const Operands elements = Operands{x, value}.matched();
  return add_op(kPadV2, {elements[0], paddings, elements[1]});
}

Value reverse(const Operand& x, const Operand& axes) { return add_op(kReverse, {x, axes}); }

Value reverse_sequence(const Operand& x, const Operand& lengths, int64_t seq_axis,
                       int64_t batch_axis) {
  return add_op(kReverseSequence, {x, lengths}, {{"seq_dim", seq_axis}, {"batch_dim", batch_axis}});
}

OpList internal::layout_ops() {
  static constexpr std::array kOps = {&kTranspose, &kInvertPermutation, &kTile,           &kPad,
                                      &kPadV2,     &kReverse,           &kReverseSequence};
  return kOps;
}

}  // namespace runnel
