#include "runnel/ops/support/rows.h"

#include <algorithm>

#include "runnel/core/elements.h"
#include "runnel/core/graph_state.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/ops/support/op_lists.h"

namespace runnel::internal {
namespace {

// Chains are followed by recursion. Past this length, rows are gathered instead.
constexpr int kLongestChain = 200;

bool is_one_of(const Node& node, std::initializer_list<std::string_view> names, OpList family) {
  return std::any_of(names.begin(), names.end(),
                     [&](std::string_view name) { return is_op(node, name, family); });
}

// Whether `axes` is known, and leaves out the first of `rank` axes.
bool spares_first_axis(const Tensor& axes, int rank) {
  if (!axes.has_value()) return false;
  for (int64_t i = 0; i < axes.size(); ++i) {
    if (index_at(axes, i) == 0 || index_at(axes, i) == -rank) return false;
  }
  return true;
}

bool starts_with(const Tensor& list, int64_t first) {
  return list.has_value() && list.size() > 0 && index_at(list, 0) == first;
}

// Of the first `count` inputs, those that are not plainly broadcast along the result's first axis.
std::optional<std::vector<int>> full_height_inputs(const Node& node, int count) {
  const Shape& result = node.outputs[0].shape;
  std::vector<int> positions;
  for (int i = 0; i < count; ++i) {
    const Shape& shape = node.input(i).shape;
    if (!shape.has_rank()) return {};
    if (shape.rank() == result.rank() && (shape[0] != 1 || result[0] == 1)) positions.push_back(i);
  }
  return positions;
}

// Whether the op is row-wise in its first input alone.
bool maps_rows(const Node& node) {
  const Shape& x = node.input(0).shape;
  const Shape& result = node.outputs[0].shape;
  if (x.rank() < 1) return false;
  if (is_one_of(node, {"Identity", "StopGradient"}, basic_ops())) return true;
  if (is_one_of(node, {"Softmax", "LogSoftmax"}, nn_ops())) return x.rank() > 1;
  if (is_one_of(node,
                {"Sum", "Mean", "Prod", "Max", "Min", "All", "Any", "ArgMax", "ArgMin", "Cumsum",
                 "Cumprod"},
                reduction_ops())) {
    return spares_first_axis(node.input(1).value, x.rank());
  }
  if (is_op(node, "MatMul", matmul_ops())) return !node.attr<bool>("transpose_a");
  if (is_op(node, "Transpose", layout_ops())) {
    return starts_with(node.input(1).value, 0) || starts_with(node.input(1).value, -x.rank());
  }
  if (is_op(node, "Tile", layout_ops())) return starts_with(node.input(1).value, 1);
  if (is_op(node, "ExpandDims", shape_ops())) {
    return spares_first_axis(node.input(1).value, result.rank());
  }
  if (is_op(node, "Squeeze", shape_ops())) {
    const auto& axes = node.attr<std::vector<int64_t>>("squeeze_dims");
    return !axes.empty() && spares_first_axis(axes, x.rank());
  }
  if (is_op(node, "Reshape", shape_ops())) {
    const int64_t row_size = x.slice(1).num_elements();
    return row_size > 0 && row_size == result.slice(1).num_elements();
  }
  return false;
}

}  // namespace

std::optional<std::vector<int>> row_inputs(const Node& node) {
  if (node.output_count() != 1 || node.inputs.empty() || !node.blocks.empty()) return {};
  const Type& result = node.outputs[0];
  const int rank = result.shape.rank();
  if (rank < 1 || result.array_depth > 0 || result.is_resource) return {};
  const int count = node.input_count();
  if (as_elementwise(node) != nullptr || is_op(node, "AddN", elementwise_ops()) ||
      (is_op(node, "BatchMatMulV2", matmul_ops()) && rank > 2)) {
    return full_height_inputs(node, count);
  }
  if (is_op(node, "ConcatV2", joining_ops()) &&
      spares_first_axis(node.input(count - 1).value, rank)) {
    return full_height_inputs(node, count - 1);
  }
  if (is_op(node, "BroadcastTo", shape_ops())) return full_height_inputs(node, 1);
  if (maps_rows(node)) return std::vector{0};
  return {};
}

bool Rows::is_aligned(const Node& node, int depth) {
  const std::optional<std::vector<int>> found = row_inputs(node);
  if (!found) return false;
  if (is_op(node, "BroadcastTo", shape_ops()) && node.outputs[0].shape[0] == unknown) return false;
  const std::vector<int>& positions = *found;
  // A pass may have put a single row in place of the input that gave the result its rows.
  if (positions.empty() && node.outputs[0].shape[0] == unknown) return false;
  return std::all_of(positions.begin(), positions.end(), [&](int i) {
    const int64_t height = node.input(i).shape[0];
    if (height != node.outputs[0].shape[0]) return false;
    return height != unknown || i == positions[0] ||
           source(node.inputs[i], depth) == source(node.inputs[positions[0]], depth);
  });
}

Output Rows::source(Output value, int depth) {
  if (const auto found = sources_.find(value); found != sources_.end()) return found->second;
  const Node& node = *value.node;
  Output earliest = value;
  if (depth < kLongestChain && is_aligned(node, depth + 1) && value.type().shape[0] == unknown) {
    earliest = source(node.inputs[row_inputs(node)->at(0)], depth + 1);
  }
  return sources_[value] = earliest;
}

Value Rows::of(Output value, const Value& ids, int depth) {
  const Node& node = *value.node;
  const std::pair key(value, ids.output());
  const auto found = built_.find(key);
  if (found != built_.end() &&
      found->second.node->block->encloses(Access::state(*node.graph).block)) {
    return Value(found->second);
  }
  const Output rows =
      depth < kLongestChain && recomputes_(node) && is_aligned(node)
          ? copy(node, ids, [&](int i) { return of(node.inputs[i], ids, depth + 1); }).output()
          : gather(Value(value), ids).output();
  return Value(built_[key] = rows);
}

Node& Rows::copy(const Node& node, const Value& ids, const std::function<Value(int)>& rows) {
  std::vector<Output> inputs = node.inputs;
  const std::vector<int> positions = *row_inputs(node);
  for (const int i : positions) inputs[i] = rows(i).output();
  if (is_op(node, "Reshape", shape_ops())) {
    const Shape sizes = Shape{unknown} + node.outputs[0].shape.slice(1);
    inputs[1] = node.graph->constant(sizes, int64).output();
  } else if (is_op(node, "BroadcastTo", shape_ops())) {
    const Value sizes(node.inputs[1]);
    inputs[1] = concat({shape(ids, sizes.dtype()), subscript(sizes, {Range{1}})}, 0).output();
  }
  return *Access::state(*node.graph).add_node(*node.op, std::move(inputs), node.attrs);
}

}  // namespace runnel::internal
