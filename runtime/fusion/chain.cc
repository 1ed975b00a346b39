#include "runnel/runtime/fusion/chain.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/ops/support/op_lists.h"
#include "runnel/runtime/passes/plan_ops.h"

namespace runnel::internal {
namespace {

int axis_input(const Node& node) { return node.op->name == "Split" ? 0 : node.input_count() - 1; }

bool is_one_row(const Shape& shape) {
  return shape.rank() <= 1 ||
         std::all_of(shape.begin(), shape.end() - 1, [](int64_t n) { return n == 1; });
}

bool is_on_last_axis(const Node& node) {
  const std::optional<int64_t> axis = node.input(axis_input(node)).as_index();
  const Shape& shape = node.outputs[0].shape;
  return axis && (*axis == -1 || (shape.has_rank() ? *axis == shape.rank() - 1 : *axis > 0));
}

bool has_small_packed_weight(const Node& product) {
  const bool is_packed = product.input(2).shape != Shape{0};
  return is_packed && !product.attr<bool>("transpose_a") && product.input(1).shape.is_known() &&
         weight_bytes(product) <= kMostFusedWeightBytes;
}

}  // namespace

std::optional<RowRole> row_role(const Node& node) {
  if (as_elementwise(node) != nullptr) return RowRole::map;
  if (is_op(node, "AddN", elementwise_ops()) && node.input_count() > 1) return RowRole::sum;
  if (node.op == &kTunedMatMul) return RowRole::product;
  if (node.op == &kSumToShape) return RowRole::keep;
  if (is_op(node, "Split", joining_ops()) || is_op(node, "SplitV", joining_ops())) {
    return RowRole::split;
  }
  if (is_op(node, "ConcatV2", joining_ops())) return RowRole::concat;
  if (is_op(node, "Shape", shape_ops())) return RowRole::measure;
  return std::nullopt;
}

// Integer results stay out, as their ops can fail.
bool is_fusable(const Node& node) {
  const std::optional<RowRole> role = row_role(node);
  if (!role || node.input_count() + node.output_count() > kMostFusedValues) return false;
  if (*role == RowRole::measure) return true;
  const Type& result = node.outputs[0];
  if (result.shape.rank() == 0 || !(is_float(result.dtype) || result.dtype == boolean)) {
    return false;
  }
  if (*role == RowRole::product) return has_small_packed_weight(node);
  if (*role == RowRole::split || *role == RowRole::concat) return is_on_last_axis(node);
  if (*role == RowRole::keep) {
    const Shape& summed = node.input(0).shape;
    return may_have_all_rows(result.shape, summed) &&
           (result.shape.dim(-1) != 1 || summed.dim(-1) == 1);
  }
  return std::all_of(node.inputs.begin(), node.inputs.end(), [&](Output input) {
    const Type& type = input.type();
    return type.dtype != string &&
           (is_one_row(type.shape) || may_have_all_rows(type.shape, result.shape));
  });
}

bool holds_rows(const Node& node, int input) {
  switch (*row_role(node)) {
    case RowRole::map:
    case RowRole::sum:
      return true;
    case RowRole::product:
      return input == 0 || input == 3;
    case RowRole::concat:
      return input != axis_input(node);
    default:
      return input == (node.op->name == "Split" ? 1 : 0);
  }
}

int64_t weight_bytes(const Node& node) {
  if (node.op != &kTunedMatMul) return 0;
  const Type& weight = node.input(1);
  const double elements = static_cast<double>(weight.shape[0]) * weight.shape[1];
  return static_cast<int64_t>(std::min(elements, 1e15) * size_of(weight.dtype));
}

bool may_have_all_rows(const Shape& operand, const Shape& result) {
  if (operand.rank() == 0) return false;
  if (!operand.has_rank() || !result.has_rank()) return true;
  if (operand.rank() != result.rank()) return false;
  for (int axis = 0; axis + 1 < result.rank(); ++axis) {
    if (operand[axis] == 1 && result[axis] != 1) return false;
  }
  return true;
}

Chain::Chain(const std::vector<Node*>& members, const std::vector<Output>& results) {
  absl::flat_hash_map<Output, int> numbers;
  const auto number = [&](Output value) {
    const auto [entry, is_new] = numbers.try_emplace(value, static_cast<int>(numbers.size()));
    if (is_new) dtypes.push_back(value.type().dtype);
    return entry->second;
  };
  for (const Node* member : members) {
    for (const Output input : member->inputs) {
      const bool is_inner = std::find(members.begin(), members.end(), input.node) != members.end();
      if (!is_inner && number(input) == std::ssize(inputs)) inputs.push_back(input);
    }
  }
  for (Node* member : members) {
    Link& link = links.emplace_back();
    link.node = member;
    link.role = *row_role(*member);
    link.axis = axis_input(*member);
    if (link.role == RowRole::map) {
      link.function = as_elementwise(*member)->select(*member).function;
    }
    if (link.role == RowRole::sum) link.function = kernels::add_row(member->outputs[0].dtype);
    for (int i = 0; i < member->input_count(); ++i) {
      const int value = number(member->inputs[i]);
      link.inputs.push_back({value, false});
      if (!holds_rows(*member, i)) continue;
      link.operands.push_back(value);
      if (value < std::ssize(inputs) &&
          std::find(row_inputs.begin(), row_inputs.end(), value) == row_inputs.end()) {
        row_inputs.push_back(value);
      }
    }
    link.first_result = static_cast<int>(numbers.size());
    link.result_count = member->output_count();
    for (int i = 0; i < member->output_count(); ++i) number(member->output(i));
    has_products |= link.role == RowRole::product;
    changes_widths |= has_products || link.role == RowRole::split || link.role == RowRole::concat;
  }
  last_user.assign(numbers.size(), -1);
  for (int i = 0; i < std::ssize(links); ++i) {
    for (const int operand : links[i].operands) last_user[operand] = i;
  }
  output_of.assign(numbers.size(), -1);
  for (const Output result : results) {
    output_of[number(result)] = static_cast<int>(outputs.size());
    outputs.push_back(number(result));
  }
}

}  // namespace runnel::internal
