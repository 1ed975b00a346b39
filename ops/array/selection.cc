#include "runnel/ops/array/selection.h"

#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/grouping.h"
#include "runnel/kernels/dense/scatter.h"
#include "runnel/kernels/dense/selection.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/shapes.h"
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

void set_outputs(KernelContext& context, kernels::Found found) {
  context.output(0) = std::move(found.values);
  context.output(1) = std::move(found.indices);
}

// 0, 1, 2, ... in a tensor of the shape `sizes`.
Value numbering(const Value& sizes) { return reshape(range(reduce_prod(sizes)), sizes); }

const OpDef kUnique = {
    .name = "Unique",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 1);
      const Type& x = node.input(0);
      return {{x.dtype, {unknown}},
              {internal::index_attr(node, "out_idx"), x.shape.with_rank(1, "the input")}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [dtype = node.attr<DType>("out_idx")](KernelContext& context) {
        context.input(0).shape().with_rank(1, "the input");
        set_outputs(context, kernels::unique(context.device(), context.input(0), dtype));
      };
    },
    .traits = &internal::kTraits<internal::Role::unique>,
};

Shape top_shape(Arguments args) {
  Shape shape = args.shape(0);
  require_number(args.dtype(0));
  shape.require_rank_at_least(1, "the input");
  const std::optional<int64_t> k = args.scalar(1, "k");
  if (k && (*k < 0 || (shape.dim(-1) != unknown && *k > shape.dim(-1)))) {
    fail("Cannot take the top ", *k, " along the last axis of shape ", shape, ".");
  }
  if (shape.has_rank()) shape[shape.rank() - 1] = k.value_or(unknown);
  return shape;
}

const OpDef kTopK = {
    .name = "TopKV2",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 2);
      const DType* index_type = node.find_attr<DType>("index_type");
      if (index_type != nullptr) require_same(*index_type, int32);
      return {{node.input(0).dtype, top_shape(node)}, {int32, top_shape(node)}};
    },
    .compute =
        [](KernelContext& context) {
          const int64_t k = top_shape(context).dim(-1);
          set_outputs(context, kernels::top_k(context.device(), context.input(0), k));
        },
    .gradient =
        [](Backward& b) {
          const Value sizes = shape_of(b.input(0), int64);
          const Value sources = gather(numbering(sizes), b.output(1), -1, -1);
          b.add(0, reshape(unsorted_segment_sum(b.grad(), sources, reduce_prod(sizes)), sizes));
        },
};

const OpDef kWhere = {
    .name = "Where",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 1);
      if (node.input(0).dtype != boolean) require_number(node.input(0).dtype);
      return {{int64, {unknown, node.input(0).shape.rank()}}};
    },
    .compute =
        [](KernelContext& context) {
          context.output() = kernels::nonzero_positions(context.device(), context.input(0));
        },
    .gradient = no_gradient,
};

// DynamicPartition and DynamicStitch.

// The shape of the slices of input `data` that the entries of input `indices` stand for.
Shape slice_shape(Arguments args, int data, int indices) {
  require_index(args.dtype(indices));
  const Shape& outer = args.shape(indices);
  if (!outer.has_rank()) return outer;
  if (!args.shape(data).slice(0, outer.rank()).compatible_with(outer)) {
    fail("The shape of the data, ", args.shape(data), ", must start with that of the indices, ",
         outer, ".");
  }
  return args.shape(data).slice(outer.rank());
}

const OpDef kDynamicPartition = {
    .name = "DynamicPartition",
    .infer = [](const Node& node) -> Types {
      internal::require_inputs(node, 2);
      const Type part(node.input(0).dtype, Shape{unknown} + slice_shape(node, 0, 1));
      Types parts(internal::output_count_attr(node, "num_partitions"), part);
      return parts;
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [count = node.attr<int64_t>("num_partitions")](KernelContext& context) {
        const Device& device = context.device();
        const Tensor& ids = context.input(1);
        const Tensor rows =
            context.input(0).reshaped(Shape{ids.size()} + slice_shape(context, 0, 1));
        kernels::check_indices(ids, count);
        const kernels::Grouping groups(device, ids.size(), count,
                                       [&](int64_t i) { return index_at(ids, i); });
        for (int part = 0; part < count; ++part) {
          Tensor members = device.allocate(int64, {std::ssize(groups[part])});
          std::copy(groups[part].begin(), groups[part].end(), members.mutable_data<int64_t>());
          context.output(part) = kernels::gather(device, rows, members);
        }
      };
    },
    .gradient =
        [](Backward& b) {
          const int count = b.node().output_count();
          Operands grads;
          for (int i = 0; i < count; ++i) grads.emplace_back(b.grad(i));
          const Operands sources =
              dynamic_partition(numbering(shape_of(b.input(1))), b.input(1), count);
          b.add(0, reshape(dynamic_stitch(sources, grads), shape_of(b.input(0))));
        },
};

// The inputs are all the indices, then all the data.
Shape stitched_shape(Arguments args) {
  const int count = args.count() / 2;
  if (count == 0 || args.count() % 2 != 0) fail("Expected as many data as indices, and not none.");
  Shape slice = Shape::any();
  int64_t last = -1;
  bool known = true;
  for (int i = 0; i < count; ++i) {
    require_same(args.dtype(count), args.dtype(count + i));
    slice = slice.merge(slice_shape(args, count + i, i));
    const Tensor& indices = args.value(i);
    known &= indices.has_value();
    if (!known) continue;
    kernels::check_indices(indices, std::numeric_limits<int64_t>::max());
    for (int64_t j = 0; j < indices.size(); ++j) last = std::max(last, index_at(indices, j));
  }
  return Shape{known ? last + 1 : unknown} + slice;
}

const OpDef kDynamicStitch = {
    .name = "DynamicStitch",
    .infer = [](const Node& node) -> Types {
      const Shape shape = stitched_shape(node);
      return {{node.inputs.back().type().dtype, shape}};
    },
    .compute =
        [](KernelContext& context) {
          const int count = context.input_count() / 2;
          Tensor result =
              context.device().zeros(context.input(count).dtype(), stitched_shape(context));
          for (int i = 0; i < count; ++i) {
            kernels::scatter_rows(context.device(), result, context.input(i),
                                  context.input(count + i), kernels::Scatter::update);
          }
          context.output() = std::move(result);
        },
    // As in TensorFlow, a slice that was overwritten gets its row's gradient too.
    .gradient =
        [](Backward& b) {
          const int count = b.node().input_count() / 2;
          for (int i = 0; i < count; ++i) {
            if (b.needs(count + i)) b.add(count + i, gather(b.silent_grad(), b.input(i)));
          }
        },
};

}  // namespace

Selection unique(const Operand& x, DType index_dtype) {
  const std::vector<Value> outputs = add_op_with_outputs(kUnique, {x}, {{"out_idx", index_dtype}});
  return {outputs[0], outputs[1]};
}

Selection top_k(const Operand& x, const Operand& k) {
  const std::vector<Value> outputs = add_op_with_outputs(kTopK, {x, k});
  return {outputs[0], outputs[1]};
}

Value where(const Operand& condition) { return add_op(kWhere, {condition}); }

Value boolean_mask(const Operand& x, const Operand& mask) {
  const std::vector<Value> in = dense_inputs("boolean_mask", {x, mask});
  if (in[1].dtype() != boolean) {
    refuse(in[1].graph(), "boolean_mask", to_string("Expected a bool mask, but got ", in[1], "."));
  }
  return dynamic_partition(in[0], cast(in[1], int32), 2)[1];
}

Value sequence_mask(const Operand& lengths) {
  const Value dense = dense_input("sequence_mask", lengths);
  return sequence_mask(dense, maximum(reduce_max(dense), 0));
}

Value sequence_mask(const Operand& lengths, const Operand& max_length) {
  const std::vector<Value> in = dense_inputs("sequence_mask", {lengths, max_length});
  return range(cast(in[1], in[0].dtype())) < expand_dims(in[0], -1);
}

std::vector<Value> dynamic_partition(const Operand& data, const Operand& partitions,
                                     int64_t count) {
  return add_op_with_outputs(kDynamicPartition, {data, partitions}, {{"num_partitions", count}});
}

Value dynamic_stitch(const Operands& indices, const Operands& data) {
  Operands inputs = indices;
  for (const Operand& values : data.matched()) inputs.push_back(values);
  if (indices.size() != data.size()) {
    refuse(dense_inputs("dynamic_stitch", inputs)[0].graph(), "dynamic_stitch",
           to_string("There are ", indices.size(), " indices for ", data.size(), " data."));
  }
  return add_op(kDynamicStitch, inputs);
}

OpList internal::selection_ops() {
  static constexpr std::array kOps = {&kUnique, &kTopK, &kWhere, &kDynamicPartition,
                                      &kDynamicStitch};
  return kOps;
}

}  // namespace runnel
