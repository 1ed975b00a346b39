#include "runnel/control_flow/while_loop.h"

#include "runnel/control_flow/passing.h"
#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/add_op.h"

namespace runnel::internal {
namespace {

constexpr const char* kName = "while_loop";

Graph& find_graph(const std::vector<Operand>& initial, const WhileOptions& options) {
  for (const Operand& operand : initial) {
    if (Graph* graph = operand.graph()) return *graph;
  }
  if (options.maximum_iterations && options.maximum_iterations->graph() != nullptr) {
    return *options.maximum_iterations->graph();
  }
  fail("At least one loop variable must start as a Value, so that the loop knows its graph. Make ",
       "one with Graph::constant.");
}

// The type that a part of a loop variable keeps. The number of a sparse value's entries may change.
Type lasting_type(const Value& variable, size_t part, const Shape* invariant) {
  Type type = variable.parts()[part].type();
  const bool has_entries = variable.is_sparse() || variable.is_slices();
  if (variable.is_ragged() || (has_entries && part < 2)) {
    type.shape = Shape{unknown} + type.shape.slice(1);
  }
  if (invariant == nullptr) return type;
  const Shape first = variable.is_ragged() ? variable.values().shape() : variable.shape();
  if (!first.refines(*invariant) && !(variable.is_array() && first.compatible_with(*invariant))) {
    fail("The shape invariant ", *invariant, " does not hold for the first value, ", variable, ".");
  }
  if (variable.is_slices() && part == 1) type.shape = Shape{unknown} + invariant->slice(1);
  if (has_entries && part == 2) type.shape = {invariant->rank()};
  if (variable.is_sparse() && part == 0) type.shape = {unknown, invariant->rank()};
  if (!has_entries && part + 1 == variable.parts().size()) type.shape = *invariant;
  return type;
}

Value add_variable(LoopBuilder& loop, const Value& first, const Shape* invariant) {
  if (first.kind() == Value::Kind::operation) fail(first, " cannot be a loop variable.");
  std::vector<Output> parameters;
  parameters.reserve(first.parts().size());
  for (size_t part = 0; part < first.parts().size(); ++part) {
    parameters.push_back(
        loop.add_variable(first.parts()[part], lasting_type(first, part, invariant)));
  }
  return Value(first.kind(), std::move(parameters)).with_origin(first.origin());
}

// A part of the next value, checked in each iteration if less is known of its shape than must hold.
Output keep_shape(GraphState& state, Output next, Output parameter, size_t variable) {
  const Shape shape = next.type().shape;
  const Shape invariant = parameter.type().shape;
  if (!shape.compatible_with(invariant)) {
    fail("Loop variable ", variable, " enters the loop with shape ", invariant, ", but has shape ",
         shape, " after one iteration. To let the shape vary, give a less specific one in ",
         "shape_invariants.");
  }
  if (shape.refines(invariant) || next.type().array_depth > 0) return next;
  return state
      .add_node(kEnsureShape, {next}, {{"shape", invariant}},
                to_string("shape_invariants_of_variable_", variable))
      ->output();
}

Value limit_iterations(const Value& condition, const Value& iteration, const Value& limit) {
  require_index(limit.dtype());
  limit.shape().with_rank(0, "maximum_iterations");
  return (cast(iteration, limit.dtype()) < limit) & condition;
}

std::vector<Value> build(Graph& graph, const std::vector<Operand>& initial,
                         const std::function<Operand(const std::vector<Value>&)>& condition,
                         const std::function<std::vector<Operand>(const std::vector<Value>&)>& body,
                         const WhileOptions& options) {
  GraphState& state = Access::state(graph);
  const std::vector<Shape>& invariants = options.shape_invariants;
  if (!invariants.empty() && invariants.size() != initial.size()) {
    fail("There are ", initial.size(), " loop variables, but ", invariants.size(),
         " shape_invariants.");
  }
  const SourceLine line = state.line;
  const NameScope scope(graph, options.name);
  LoopBuilder loop(state);
  std::vector<Value> variables;
  variables.reserve(initial.size());
  for (size_t i = 0; i < initial.size(); ++i) {
    variables.push_back(add_variable(loop, passed_value(graph, kName, initial[i]),
                                     invariants.empty() ? nullptr : &invariants[i]));
  }
  Value limit;
  if (options.maximum_iterations) limit = passed_value(graph, kName, *options.maximum_iterations);

  Value goes_on;
  std::vector<Value> results;
  std::vector<Output> next;
  {
    const BlockScope in_head(state, loop.head());
    const Operand answer = condition(variables);
    state.line = line;
    goes_on = passed_value(graph, kName, answer);
    require_predicate(goes_on, kName);
    if (limit) goes_on = limit_iterations(goes_on, Value(loop.iteration()), limit);

    const BlockScope in_body(state, loop.body());
    const std::vector<Operand> returned = body(variables);
    state.line = line;
    if (returned.size() != variables.size()) {
      fail("The body takes ", variables.size(), " loop variables, but returns ", returned.size(),
           ".");
    }
    for (size_t i = 0; i < variables.size(); ++i) {
      const Value& variable = variables[i];
      results.push_back(
          conform(passed_value(graph, kName, Access::as(returned[i], variable.dtype())), variable,
                  kName, to_string("Loop variable ", i, " and what the body returns for it")));
      for (size_t part = 0; part < variable.parts().size(); ++part) {
        next.push_back(keep_shape(state, results[i].parts()[part], variable.parts()[part], i));
      }
    }
  }
  target_all_writes(*loop.head());
  target_all_writes(*loop.body());
  Node& node = *loop.finish(goes_on.output(), next, "While");
  int output = 0;
  for (Value& result : results) result = take_outputs(node, output, result);
  return results;
}

}  // namespace

std::vector<Value> build_while(
    const std::vector<Operand>& initial,
    const std::function<Operand(const std::vector<Value>&)>& condition,
    const std::function<std::vector<Operand>(const std::vector<Value>&)>& body,
    const WhileOptions& options, SourceLine line) {
  return blaming(kName, line, [&] {
    Graph& graph = find_graph(initial, options);
    Access::state(graph).set_line(line);
    return build(graph, initial, condition, body, options);
  });
}

}  // namespace runnel::internal
