#include "runnel/ops/array/gather.h"

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/pacer.h"
#include "runnel/ops/array/gather_ops.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/array/slicing_ops.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/norms.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/state/variable_state.h"
#include "runnel/ops/state/variables.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/arguments.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::Arguments;
using internal::kTraitsWithPositions;
using internal::Role;

// GatherV2, and ResourceGather, which reads a variable.

// The gradient of reading the rows `indices` of input 0.
void add_row_gradient(Backward& b, Value indices, Value values, DType shape_dtype) {
  const Value dense_shape = shape_of(b.input(0), shape_dtype);
  if (indices.shape().rank() == 0) {
    indices = expand_dims(indices, 0);
    values = expand_dims(values, 0);
  } else if (indices.shape().rank() != 1) {
    indices = reshape(indices, {-1});
    const Value row_shape = subscript(dense_shape, {Range{1}});
    values = reshape(values, concat({shape(indices, shape_dtype), row_shape}, 0));
  }
  b.add(0, indexed_slices(indices, values, dense_shape).with_origin({.gather = &b.node()}));
}

// What `gather_nd` would need to read the same elements, or None if its rank would be too high.
Value positions_read(Backward& b, int axis, int batch_dims, const Value& result) {
  const int index_rank = b.input(1).shape().rank();
  if (batch_dims < 0) batch_dims += index_rank;
  const int rank = axis + index_rank - batch_dims;
  if (rank >= Shape::kMaxRank) return {};
  const Value sizes = subscript(shape(result, int64), {Range{0, rank}});
  std::vector<Value> positions;
  for (int a = 0; a < axis; ++a) {
    Shape along = Shape::of_rank(rank);
    for (int other = 0; other < rank; ++other) along[other] = other == a ? unknown : 1;
    positions.push_back(broadcast_to(reshape(range(subscript(sizes, {a})), along), sizes));
  }
  Value indices = cast(b.input(1), int64);
  for (int a = batch_dims; a < axis; ++a) indices = expand_dims(indices, batch_dims);
  positions.push_back(broadcast_to(indices, sizes));
  return stack(positions, -1);
}

void gather_gradient(Backward& b, const Value& axis) {
  const Value grad = b.silent_grad();
  const std::optional<int64_t> known = axis.output().type().as_index();
  if (known == 0) return add_row_gradient(b, b.input(1), grad, int32);
  // One step of a batch-major sequence must cost only that step.
  if (const Shape shape = b.input(0).shape();
      known && shape.has_rank() && b.input(1).shape().rank() == 0) {
    return b.add(0,
                 internal::add_at_index(b.take_sum(0), shape.axis_index(*known), b.input(1), grad));
  }
  if (const Shape shape = b.input(0).shape();
      known && shape.has_rank() && b.input(1).shape().has_rank()) {
    const int batch_dims = static_cast<int>(b.node().attr<int64_t>("batch_dims"));
    const Value positions = positions_read(b, shape.axis_index(*known), batch_dims, grad);
    if (positions) return b.add(0, tensor_scatter_nd_add(b.take_sum(0), positions, grad));
  }
  // Numbering the slices, and gathering their numbers, tells where each came from.
  const Value sizes = shape_of(b.input(0), int64);
  const Value leading = subscript(sizes, {Range{0, axis % size(sizes, axis.dtype()) + 1}});
  const Value count = reduce_prod(leading);
  const Value sources =
      gather(reshape(range(count), leading), b.input(1), -1, b.node().attr<int64_t>("batch_dims"));
  b.add(0, reshape(unsorted_segment_sum(grad, sources, count), sizes));
}

Types infer_gather(const Node& node) {
  internal::require_inputs(node, 3);
  const Shape& params = node.input(0).shape;
  const Shape& indices = node.input(1).shape;
  require_index(node.input(1).dtype);
  const int64_t batch_dims = node.attr<int64_t>("batch_dims");
  Shape shape = Shape::any();
  if (const std::optional<int64_t> axis = Arguments(node).scalar(2, "the axis")) {
    shape = kernels::gather_shape(params, indices, *axis, batch_dims);
  } else if (batch_dims == 0) {
    shape = Shape::of_rank(kernels::gather_shape(params, indices, 0, 0).rank());
  }
  return internal::carry_sizes(node, {{node.input(0).dtype, shape}});
}

constexpr internal::RowReading kGatherReading = internal::reading_by_ids([](const Node& node) {
  return node.input(2).as_index() == 0 && node.attr<int64_t>("batch_dims") == 0 &&
         node.input(1).shape.rank() != Shape::kMaxRank;
});
constexpr internal::OpTraits kGatherTraits = {
    .role = Role::gather, .takes_positions = true, .reading = &kGatherReading};

const OpDef kGather = {
    .name = "GatherV2",
    .infer = infer_gather,
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [batch_dims = node.attr<int64_t>("batch_dims")](KernelContext& context) {
        const Tensor& params = context.input(0);
        const Tensor& indices = context.input(1);
        const int64_t axis = to_index(context.input(2), "the axis");
        if (axis == 0 && batch_dims == 0 && indices.rank() == 0 && params.rank() > 0) {
          const int64_t row = index_at(indices, 0);
          if (row >= 0 && row < params.shape()[0]) {
            context.output() = params.row(row);
            return;
          }
        }
        context.output() = kernels::gather(context.device(), params, indices, axis, batch_dims);
      };
    },
    .gradient = [](Backward& b) { gather_gradient(b, b.input(2)); },
    .traits = &kGatherTraits,
};

// The axis is the one after the batch's.
const OpDef kResourceGather = {
    .name = "ResourceGather",
    .effect = Effect::reads,
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 2);
      const Type& table = node.input(0);
      const int64_t axis = node.attr<int64_t>("batch_dims");
      if (!table.is_resource) fail("Expected a variable to gather from.");
      if (axis < 0) fail("batch_dims must not be negative, but is ", axis, ".");
      require_index(node.input(1).dtype);
      return {{table.dtype, kernels::gather_shape(table.shape, node.input(1).shape, axis, axis)}};
    },
    .bind = [](const Node& node, Resources& resources) -> Kernel {
      return [&variable = internal::VariableState::of(node, 0, resources),
              axis = node.attr<int64_t>("batch_dims")](KernelContext& context) {
        const std::lock_guard lock(variable.mutex);
        context.output() =
            kernels::gather(context.device(), variable.read(), context.input(1), axis, axis);
      };
    },
    .gradient =
        [](Backward& b) {
          gather_gradient(b, b.graph().constant(b.node().attr<int64_t>("batch_dims")));
        },
    .traits = &kTraitsWithPositions<Role::variable_gather>,
};

// GatherNd.

Shape gather_nd_shape(Arguments args) {
  require_index(args.dtype(1));
  return kernels::gather_nd_shape(args.shape(0), args.shape(1));
}

const OpDef kGatherNd = {
    .name = "GatherNd",
    .infer = internal::infer_with<gather_nd_shape, 2>,
    .compute =
        [](KernelContext& context) {
          const Shape shape = gather_nd_shape(context);
          const Tensor& params = context.input(0);
          const Tensor& indices = context.input(1);
          const Tensor rows = kernels::flatten_positions(context.device(), indices, params.shape());
          const Tensor table = params.reshaped(kernels::as_rows(params.shape(), indices.dim(-1)));
          context.output() = kernels::gather(context.device(), table, rows).reshaped(shape);
        },
    .gradient =
        [](Backward& b) {
          const Value indices = b.input(1);
          if (indices.shape().rank() == 2 && indices.shape()[1] == 1) {
            return add_row_gradient(b, squeeze(indices, {1}), b.grad(), indices.dtype());
          }
          const Value grad = b.grad();
          b.add(0, tensor_scatter_nd_add(b.take_sum(0), indices, grad));
        },
    .traits = &kTraitsWithPositions<Role::gather_nd>,
};

// OneHot, whose inputs are the indices, the depth, and the values for on and off.

int one_hot_axis(const Shape& indices, int64_t axis) {
  if (axis < -1 || axis > indices.rank()) {
    fail("Cannot add axis ", axis, " to indices of shape ", indices, ".");
  }
  return axis == -1 ? indices.rank() : static_cast<int>(axis);
}

Shape one_hot_shape(Arguments args, int64_t axis) {
  const Shape& indices = args.shape(0);
  if (args.dtype(0) != uint8) require_index(args.dtype(0));
  const std::optional<int64_t> depth = args.scalar(1, "the depth");
  if (depth.value_or(0) < 0) fail("The depth must not be negative, but is ", *depth, ".");
  require_same(args.dtype(2), args.dtype(3));
  args.shape(2).with_rank(0, "on_value");
  args.shape(3).with_rank(0, "off_value");
  if (!indices.has_rank()) return indices;
  const int index = one_hot_axis(indices, axis);
  return indices.slice(0, index) + Shape{depth.value_or(unknown)} + indices.slice(index);
}

const OpDef kOneHot = {
    .name = "OneHot",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 4);
      return {{node.input(2).dtype, one_hot_shape(node, node.attr<int64_t>("axis"))}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [axis = node.attr<int64_t>("axis")](KernelContext& context) {
        const Device& device = context.device();
        const Tensor& indices = context.input(0);
        const Shape shape = one_hot_shape(context, axis);
        const kernels::OuterAxisInner sizes(shape, one_hot_axis(indices.shape(), axis));
        Access::require_room_for_text(
            device, text_bytes(context.input(2)) * static_cast<double>(indices.size()));
        Tensor result = device.own(kernels::broadcast_to(device, context.input(3), shape));
        kernels::Pacer pacer(device);
        for (int64_t i = 0; i < indices.size(); ++i, pacer.advance()) {
          const int64_t hot =
              indices.dtype() == uint8 ? indices.data<uint8_t>()[i] : index_at(indices, i);
          if (hot < 0 || hot >= sizes.size) continue;
          const int64_t row = i / sizes.inner * sizes.size + hot;
          copy_elements(context.input(2), 0, result, row * sizes.inner + i % sizes.inner, 1);
        }
        context.output() = std::move(result);
      };
    },
    .gradient = no_gradient,
};

bool is_zero(const Operand& axis) {
  if (axis.value().is_dense()) return axis.value().output().type().as_index() == 0;
  return Access::tensor(axis) == Tensor(0) || Access::tensor(axis) == Tensor(int64_t{0});
}

}  // namespace

Value gather(const Operand& params, const Operand& indices, const Operand& axis,
             int64_t batch_dims) {
  if (params.value() && is_variable(params.value()) && is_zero(axis) && batch_dims == 0) {
    return add_op(kResourceGather, {internal::variable_handle("gather", params), indices},
                  {{"batch_dims", 0}});
  }
  return add_op(kGather, {params, indices, axis}, {{"batch_dims", batch_dims}});
}

Value gather_nd(const Operand& params, const Operand& indices) {
  return add_op(kGatherNd, {params, indices});
}

Value embedding_lookup(const Operand& params, const Operand& ids, EmbeddingOptions options) {
  Value rows = gather(params, ids);
  if (!options.max_norm) return rows;
  const double limit = *options.max_norm;
  if (!(limit > 0)) {
    refuse(rows.graph(), "embedding_lookup",
           to_string("max_norm must be positive, but is ", limit, "."));
  }
  const int table_rank = params.shape().rank();
  const Value axes = table_rank != unknown ? range(rows.graph().constant(1 - table_rank), 0)
                                           : range(rank(ids), rank(rows));
  const internal::Norm norm([&](const Value& unit) {
    return reduce_sum(square(unit ? rows * unit : rows), axes, {.keepdims = true});
  });
  const internal::Shrinking shrinking(norm, limit);
  return rows * shrinking.first * shrinking.second;
}

Value one_hot(const Operand& indices, const Operand& depth) {
  return one_hot(indices, depth, 1.0, 0.0);
}

Value one_hot(const Operand& indices, const Operand& depth, const Operand& on_value,
              const Operand& off_value, int64_t axis) {
  const Operands values = Operands{on_value, off_value}.matched();
  return add_op(kOneHot, {indices, depth, values[0], values[1]}, {{"axis", axis}});
}

OpList internal::gather_ops() {
  static constexpr std::array kOps = {&kGather, &kResourceGather, &kGatherNd, &kOneHot};
  return kOps;
}

}  // namespace runnel
