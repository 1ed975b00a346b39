#include "runnel/ops/support/add_op.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/state/variables.h"
#include "runnel/ops/support/dense_conversion.h"

namespace runnel {
namespace {

Graph& graph_of(std::string_view op_name, const Operands& operands) {
  for (const Operand& operand : operands) {
    if (Graph* graph = operand.graph()) return *graph;
  }
  fail(op_name, " needs at least one Value among its arguments, to know its graph. Make one with ",
       "Graph::constant.");
}

const char* advice_for(const Value& value) {
  if (value.is_sparse()) return "make one with sparse_to_dense, or use the parts' own ops";
  if (value.is_ragged()) return "make one with ragged_to_tensor";
  return "use its read or stack";
}

Value to_dense(Graph& graph, std::string_view op_name, const Operand& operand) {
  const Value& value = operand.value();
  if (Access::is_raw(operand)) return value;
  if (value && &value.graph() != &graph) {
    refuse(
        graph, op_name,
        to_string(value, " (built at ", value.output().node->line, ") belongs to another Graph."));
  }
  if (!value) {
    if (Access::items(operand).empty()) return graph.constant(operand);
    Operands items;
    items.assign(Access::items(operand).begin(), Access::items(operand).end());
    return stack(items);
  }
  if (is_variable(value)) return Variable(value).read_value();
  if (value.is_dense()) return value;
  if (value.is_slices())
    return internal::densify_with_warning(value, op_name, Access::state(graph).line);
  if (value.kind() == Value::Kind::operation) {
    refuse(graph, op_name,
           to_string(value, " gives no tensor. To run it first, use ControlDependencies."));
  }
  refuse(graph, op_name,
         to_string("Failed to convert elements of ", value,
                   " to Tensor. Consider casting elements to a supported type. ", op_name,
                   " takes a dense tensor: ", advice_for(value), "."));
}

Node* add_node(Graph& graph, const OpDef& op, const Operands& operands, Attrs attrs) {
  std::vector<Output> inputs;
  inputs.reserve(operands.size());
  for (const Operand& operand : operands) {
    inputs.push_back(to_dense(graph, op.name, operand).output());
  }
  return Access::state(graph).add_node(op, std::move(inputs), std::move(attrs));
}

}  // namespace

Value add_op(const OpDef& op, const Operands& inputs, Attrs attrs) {
  return add_op(graph_of(op.name, inputs), op, inputs, std::move(attrs));
}

Value add_op(Graph& graph, const OpDef& op, const Operands& inputs, Attrs attrs) {
  Node* node = add_node(graph, op, inputs, std::move(attrs));
  if (node->outputs.empty()) return {Value::Kind::operation, {node->output()}};
  return Value(node->output());
}

std::vector<Value> add_op_with_outputs(const OpDef& op, const Operands& inputs, Attrs attrs) {
  Node* node = add_node(graph_of(op.name, inputs), op, inputs, std::move(attrs));
  std::vector<Value> outputs;
  outputs.reserve(node->outputs.size());
  for (int i = 0; i < node->output_count(); ++i) outputs.emplace_back(node->output(i));
  return outputs;
}

std::vector<Value> dense_inputs(std::string_view op_name, const Operands& operands) {
  Graph& graph = graph_of(op_name, operands);
  std::vector<Value> values;
  values.reserve(operands.size());
  for (const Operand& operand : operands) values.push_back(to_dense(graph, op_name, operand));
  return values;
}

Value dense_input(std::string_view op_name, const Operand& operand) {
  return dense_inputs(op_name, {operand})[0];
}

void refuse(Graph& graph, std::string_view op_name, const std::string& message) {
  throw Error(absl::InvalidArgumentError(message)).at(op_name, Access::state(graph).line);
}

}  // namespace runnel
