#include "runnel/training/accumulator.h"

#include "runnel/core/scopes.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {

GradientAccumulator::GradientAccumulator(const std::string& name, const Value& gradient,
                                         SourceLine line) {
  if (!gradient) fail("The gradient for the accumulator ", name, " is None.");
  Graph& graph = *Operand(gradient, line).graph();
  const Shape whole = gradient.shape();
  const DType dtype = gradient.dtype();
  if (!whole.is_known() || !is_float(dtype) || !(gradient.is_dense() || gradient.is_slices())) {
    refuse(graph, "GradientAccumulator",
           to_string("Expected dense floats or slices, of a known shape, but got ", gradient, "."));
  }
  const VariableScope scope(graph, name);
  std::vector<std::pair<Variable, Value>> empty_state;
  const auto add_state = [&](const char* part, Shape shape, DType type) {
    Value empty = graph.zeros(shape, type);
    if (gradient.is_slices() && shape.rank() > 0) {
      shape[0] = unknown;  // The list of rows grows.
      empty = placeholder_with_default(empty, shape);
    }
    return empty_state.emplace_back(graph.variable(part, empty, {.trainable = false}), empty).first;
  };

  const Variable count = add_state("count", {}, int64);
  Value sum;
  if (gradient.is_slices()) {
    const Variable ids = add_state("indices", {0}, int64);
    const Variable rows = add_state("values", Shape{0} + whole.slice(1), dtype);
    const auto listed = [&] { return indexed_slices(ids, rows, graph.constant(whole, int64)); };
    const Value next = deduplicate(add_n({listed(), gradient}));
    accumulate_ = group(
        graph, {assign(ids, next.indices()), assign(rows, next.values()), assign_add(count, 1)});
    sum = listed();
  } else {
    const Variable total = add_state("sum", whole, dtype);
    accumulate_ = group(graph, {assign_add(total, gradient), assign_add(count, 1)});
    sum = total.read_value();
  }
  const Value mean = scalar_mul(1 / cast(maximum(count, 1), dtype), sum);
  std::vector<Value> resets;
  resets.reserve(empty_state.size());
  for (const auto& [variable, empty] : empty_state) resets.push_back(assign(variable, empty));
  const ControlDependencies emptied(graph, resets);
  mean_ = identity(mean);
}

}  // namespace runnel
