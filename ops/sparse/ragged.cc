#include "runnel/ops/sparse/ragged.h"

#include "absl/strings/str_split.h"
#include "runnel/core/elements.h"
#include "runnel/core/graph_state.h"
#include "runnel/kernels/sparse/ragged.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/sparse/sparse_parts.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"
#include "runnel/ops/support/traits.h"

namespace runnel {
namespace {

using namespace internal;

// Checks a node whose first inputs are `levels` vectors of splits and then the values, and gives
// the shape of one item.
Shape check_ragged_inputs(const Node& node, int levels) {
  if (levels < 1) fail("A RaggedTensor needs at least one vector of row splits.");
  for (int level = 0; level < levels; ++level) {
    require_index(node.input(level).dtype);
    node.input(level).shape.with_rank(1, "row splits");
  }
  node.input(levels).shape.require_rank_at_least(1, "a RaggedTensor's values");
  return node.input(levels).shape.slice(1);
}

kernels::Ragged ragged_input(const KernelContext& c, int levels) {
  kernels::Ragged x = {c.input(levels)};
  for (int level = levels - 1; level >= 0; --level) x.group(c.device(), c.input(level));
  return x;
}

// The inputs of a forward node, for running its op again with some of them replaced.
Operands inputs_of(const Backward& b) {
  return std::vector<Value>(b.node().inputs.begin(), b.node().inputs.end());
}

// RaggedTensorToTensor's inputs are a shape, the values, a default, and partitions: a vector of row
// splits or of row ids for each ragged axis. The number of rows comes first if the ids need it.
constexpr int kFirstPartition = 3;

struct Partitions {
  explicit Partitions(const Node& node) {
    const std::string& types = node.attr<std::string>("row_partition_types");
    for (const absl::string_view type : absl::StrSplit(types, ',')) {
      if (type == "FIRST_DIM_SIZE" && first == kFirstPartition && by_ids.empty()) {
        ++first;
      } else if (type == "ROW_SPLITS" || type == "VALUE_ROWIDS") {
        by_ids.push_back(type == "VALUE_ROWIDS");
      } else {
        fail("Unsupported row_partition_types: ", types, ".");
      }
    }
    if (by_ids.empty() || by_ids[0] != (first > kFirstPartition) ||
        first + levels() != node.input_count()) {
      fail("The row_partition_types ", types, " do not describe the node's inputs.");
    }
  }

  int levels() const { return static_cast<int>(by_ids.size()); }

  kernels::Ragged read(const KernelContext& c) const {
    kernels::Ragged x = {c.input(1)};
    for (int level = levels() - 1; level >= 0; --level) {
      const Tensor& partition = c.input(first + level);
      x.group(c.device(), by_ids[level]
                              ? kernels::splits_of_row_ids(c.device(), partition, rows(c, level))
                              : partition);
    }
    return x;
  }

  // The number of rows that the partition before this one speaks of.
  int64_t rows(const KernelContext& c, int level) const {
    const Tensor& outer = c.input(first + level - 1);
    if (level == 0) return to_index(outer, "the number of rows");
    if (by_ids[level - 1]) return outer.size();
    return outer.size() == 0 ? 0 : index_at(outer, outer.size() - 1);
  }

  int first = kFirstPartition;
  std::vector<bool> by_ids;
};

void padding_gradient(Backward& b) {
  const int axes = Partitions(b.node()).levels() + 1;
  const Value numbers = row_numbers(b.input(1));
  Operands inputs = inputs_of(b);
  inputs[0] = subscript(shape_of(b.output(), int64), {Range{0, axes}});
  inputs[1] = numbers + 1;
  inputs[2] = Tensor(int64_t{0});
  const Value sources = add_op(*b.node().op, inputs, b.node().attrs);
  const Value sums = unsorted_segment_sum(b.grad(), sources, size(numbers, int64) + 1);
  if (b.needs(1)) b.add(1, subscript(sums, {Range{1}}));
  if (b.needs(2)) b.add(2, sum_to_shape_of(subscript(sums, {0}), b.input(2)));
}

const OpDef kRaggedTensorToTensor = {
    .name = "RaggedTensorToTensor",
    .infer = [](const Node& node) -> Types {
      const int levels = Partitions(node).levels();
      const Type& sizes = node.input(0);
      const Type& values = node.input(1);
      const Type& padding = node.input(2);
      require_index(sizes.dtype);
      require_same(values.dtype, padding.dtype);
      values.shape.require_rank_at_least(1, "a RaggedTensor's values");
      for (int i = kFirstPartition; i < node.input_count(); ++i) require_index(node.input(i).dtype);
      const Shape requested = sizes.shape.rank() <= 0 ? Shape::any() : sizes.as_shape();
      return {{values.dtype,
               kernels::padded_shape(requested, levels, values.shape.slice(1), padding.shape)}};
    },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [partitions = Partitions(node)](KernelContext& c) {
        const Tensor& sizes = c.input(0);
        const bool any = sizes.rank() == 0 && index_at(sizes, 0) == unknown;
        c.output() =
            kernels::ragged_to_tensor(c.device(), partitions.read(c),
                                      any ? Shape::any() : to_partial_shape(sizes), c.input(2));
      };
    },
    .gradient = padding_gradient,
};

const OpDef kRaggedTensorToSparse = {
    .name = "RaggedTensorToSparse",
    .infer =
        [](const Node& node) {
          const int levels = node.input_count() - 1;
          const Shape item = check_ragged_inputs(node, levels);
          const Type& values = node.input(levels);
          return SparseType{values.dtype, values.shape.num_elements(),
                            Shape::of_rank(levels + 1) + item}
              .parts();
        },
    .compute =
        [](KernelContext& c) {
          set_sparse_output(
              c, kernels::ragged_to_sparse(c.device(), ragged_input(c, c.input_count() - 1)));
        },
    .gradient =
        [](Backward& b) {
          const int values = b.node().input_count() - 1;
          b.add(values, reshape(b.grad(1), shape_of(b.input(values))));
        },
    .traits = &kTightTraits,
};

// Splits in the type of those that the op was given.
Tensor narrowed(const Device& device, const Tensor& splits, DType dtype) {
  if (dtype == int64) return splits;
  const std::span<const int64_t> wide = splits.values<int64_t>();
  if (!std::in_range<int32_t>(wide.back())) fail(wide.back(), " items overflow int32 row splits.");
  Tensor narrow = device.allocate(int32, splits.shape());
  std::copy(wide.begin(), wide.end(), narrow.mutable_data<int32_t>());
  return narrow;
}

// Inputs: splits, values, indices. Outputs: splits, values.
const OpDef kRaggedGather = {
    .name = "RaggedGather",
    .infer =
        [](const Node& node) {
          const int levels = node.input_count() - 2;
          const Shape item = check_ragged_inputs(node, levels);
          const int64_t result_levels = node.attr<int64_t>("OUTPUT_RAGGED_RANK");
          if (result_levels < levels - 1 || result_levels >= Shape::kMaxRank) {
            fail("The result cannot have ", result_levels, " ragged axes.");
          }
          require_index(node.input(levels + 1).dtype);
          node.input(levels + 1).shape.with_rank(result_levels - levels + 1, "the indices");
          Types types(result_levels, {node.input(0).dtype, {unknown}});
          types.emplace_back(node.input(levels).dtype, Shape{unknown} + item);
          return types;
        },
    .bind = [](const Node& node, Resources&) -> Kernel {
      return [result_levels = node.output_count() - 1](KernelContext& c) {
        const int levels = c.input_count() - 2;
        const Tensor& indices = c.input(levels + 1);
        indices.shape().with_rank(result_levels - levels + 1, "the indices");
        const kernels::Ragged result =
            kernels::ragged_gather(c.device(), ragged_input(c, levels), indices);
        for (int level = 0; level < result_levels; ++level) {
          c.output(level) = narrowed(c.device(), result.splits[level], c.input(0).dtype());
        }
        c.output(result_levels) = result.values;
      };
    },
    .gradient =
        [](Backward& b) {
          const int values = b.node().input_count() - 2;
          Operands inputs = inputs_of(b);
          inputs[values] = row_numbers(b.input(values));
          const Value sources = add_op_with_outputs(*b.node().op, inputs, b.node().attrs).back();
          const Value grad = b.silent_grad(b.node().output_count() - 1);
          b.add(values, indexed_slices(sources, grad, shape_of(b.input(values), int64))
                            .with_origin({.gather = &b.node()}));
        },
    .traits = &internal::kTraitsWithPositions<internal::Role::other>,
};

// The splits, then the values.
Operands ragged_operands(std::string_view op_name, const Operand& ragged) {
  const std::vector<Output>& parts = require_kind(op_name, ragged, Value::Kind::ragged).parts();
  return std::vector<Value>(parts.begin(), parts.end());
}

Graph& graph_of(std::string_view op_name, const Operand& values, const Operand& partition) {
  Graph* graph = values.graph() != nullptr ? values.graph() : partition.graph();
  if (graph == nullptr) fail(op_name, " needs a graph value among its parts: see Graph::constant.");
  return *graph;
}

}  // namespace

Value ragged_from_row_splits(const Operand& values, const Operand& row_splits) {
  constexpr const char* kName = "ragged_from_row_splits";
  Graph& graph = graph_of(kName, values, row_splits);
  const Value splits = as_int64(graph, kName, row_splits);
  const Value inner =
      values.value().is_ragged() ? values.value() : dense_inputs(kName, {values, splits})[0];
  blaming(kName, Access::state(graph).line, [&] {
    splits.shape().with_rank(1, "row splits");
    inner.shape().require_rank_at_least(1, "a RaggedTensor's values");
  });
  std::vector<Output> parts = inner.parts();
  parts.insert(parts.begin(), splits.output());
  return {Value::Kind::ragged, std::move(parts)};
}

Value ragged_from_row_lengths(const Operand& values, const Operand& row_lengths) {
  constexpr const char* kName = "ragged_from_row_lengths";
  const Value lengths = as_int64(graph_of(kName, values, row_lengths), kName, row_lengths);
  return ragged_from_row_splits(values, concat({Tensor::zeros(int64, {1}), cumsum(lengths)}, 0));
}

Value ragged_to_tensor(const Operand& ragged) {
  return ragged_to_tensor(ragged, Tensor::zeros(ragged.dtype(), {}));
}

Value ragged_to_tensor(const Operand& ragged, const Operand& default_value, const Operand& shape) {
  const Operands parts = ragged_operands("ragged_to_tensor", ragged);
  Operands inputs = {shape, parts.back(), Access::as(default_value, ragged.dtype())};
  inputs.insert(inputs.end(), parts.begin(), parts.end() - 1);
  std::string types = "ROW_SPLITS";
  for (size_t level = 2; level < parts.size(); ++level) types += ",ROW_SPLITS";
  return add_op(kRaggedTensorToTensor, inputs, {{"row_partition_types", types}});
}

Value ragged_to_sparse(const Operand& ragged) {
  return assemble_sparse(
      add_op_with_outputs(kRaggedTensorToSparse, ragged_operands("ragged_to_sparse", ragged)));
}

Value ragged_gather(const Operand& ragged, const Operand& indices) {
  Operands inputs = ragged_operands("ragged_gather", ragged);
  inputs.push_back(indices);
  if (!indices.shape().has_rank()) {
    refuse(*ragged.graph(), "ragged_gather", "The rank of the indices must be known.");
  }
  const int levels = ragged.value().ragged_rank() + indices.shape().rank() - 1;
  std::vector<Output> parts;
  for (const Value& part :
       add_op_with_outputs(kRaggedGather, inputs, {{"OUTPUT_RAGGED_RANK", levels}})) {
    parts.push_back(part.output());
  }
  return {levels == 0 ? Value::Kind::dense : Value::Kind::ragged, std::move(parts)};
}

OpList internal::ragged_ops() {
  static constexpr std::array kOps = {&kRaggedGather, &kRaggedTensorToSparse,
                                      &kRaggedTensorToTensor};
  return kOps;
}

}  // namespace runnel
