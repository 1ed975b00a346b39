#include "runnel/ops/support/rows.h"

#include <algorithm>

#include "runnel/core/graph_state.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"

namespace runnel::internal {
namespace {

// Chains are followed by recursion. Past this length, rows are gathered instead.
constexpr int kLongestChain = 200;

}  // namespace

bool RowBuilder::is_aligned(const Node& node, int depth) {
  const RowInputs found = row_inputs(node);
  if (!found || node.output_count() != 1) return false;
  if (role_of(node) == Role::broadcast && node.outputs[0].shape[0] == unknown) return false;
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

Output RowBuilder::source(Output value, int depth) {
  if (const auto found = sources_.find(value); found != sources_.end()) return found->second;
  const Node& node = *value.node;
  Output earliest = value;
  if (depth < kLongestChain && is_aligned(node, depth + 1) && value.type().shape[0] == unknown) {
    earliest = source(node.inputs[row_inputs(node)->at(0)], depth + 1);
  }
  return sources_[value] = earliest;
}

Value RowBuilder::of(Output value, const Value& ids, int depth) {
  const Node& node = *value.node;
  const std::pair key(value, ids.output());
  const auto found = built_.find(key);
  if (found != built_.end() &&
      found->second.node->block->encloses(Access::state(*node.graph).block)) {
    return Value(found->second);
  }
  const auto of_input = [&](int i, const Value& its_ids) {
    return of(node.inputs[i], its_ids, depth + 1);
  };
  const bool recomputes = depth < kLongestChain && recomputes_(node);
  Value rows;
  if (recomputes && is_aligned(node)) {
    rows = Value(copy(node, ids, [&](int i) { return of_input(i, ids); }).output());
  } else if (recomputes && node.effect == Effect::pure && moved_inputs(node)) {
    rows = traits_of(node).moving->rows(node, ids, of_input);
  } else {
    rows = gather(Value(value), ids);
  }
  return Value(built_[key] = rows.output());
}

Node& RowBuilder::copy(const Node& node, const Value& ids, const std::function<Value(int)>& rows) {
  std::vector<Output> inputs = node.inputs;
  const std::vector<int> positions = *row_inputs(node);
  for (const int i : positions) inputs[i] = rows(i).output();
  if (role_of(node) == Role::reshape) {
    const Shape sizes = Shape{unknown} + node.outputs[0].shape.slice(1);
    inputs[1] = node.graph->constant(sizes, int64).output();
  } else if (role_of(node) == Role::broadcast || role_of(node) == Role::sum_to_shape) {
    const Value sizes(node.inputs[1]);
    inputs[1] = concat({shape(ids, sizes.dtype()), subscript(sizes, {Range{1}})}, 0).output();
  }
  return *Access::state(*node.graph).add_node(*node.op, std::move(inputs), node.attrs);
}

}  // namespace runnel::internal
