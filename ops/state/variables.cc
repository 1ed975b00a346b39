// Making and finding variables.
#include "runnel/ops/state/variables.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/state/variable_ops.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

using internal::GraphState;
using internal::VariableRecord;

constexpr std::string_view kIsLocal = "_is_local";

const VariableRecord* find_record(const GraphState& state, const std::string& name) {
  const auto found = state.variable_by_name.find(name);
  return found == state.variable_by_name.end() ? nullptr : &state.variables[found->second];
}

void require_outside_control_flow(Graph& graph, const std::string& name, const Operand& initial) {
  for (const Operand& item : Access::items(initial))
    require_outside_control_flow(graph, name, item);
  if (initial.value() && initial.value().output().node->block->parent != nullptr) {
    refuse(
        graph, "variable",
        to_string("Initializer for variable ", name, " is from inside a control-flow construct, ",
                  "such as a loop or conditional. When creating a variable inside a loop or ",
                  "conditional, use a lambda as the initializer. An initializer such as ",
                  "glorot_normal, given with a shape to add_variable or Graph::variable, works ",
                  "too."));
  }
}

// The variable to reuse, or None if a new one is to be made.
Variable find_reusable(Graph& graph, const std::string& name, const Type* wanted) {
  const GraphState& state = Access::state(graph);
  const VariableRecord* record = find_record(state, name);
  if (record == nullptr) {
    if (state.reuse != Reuse::yes) return {};
    refuse(graph, "variable",
           to_string("Variable ", name, " does not exist, so it cannot be reused. Use ",
                     "Reuse::automatic to make it the first time."));
  }
  const Node& handle = *record->handle;
  if (state.reuse == Reuse::no) {
    refuse(graph, "variable",
           to_string("Variable ", name, " already exists, disallowed. It was made at ", handle.line,
                     ". Give this one another name, or share it through a VariableScope with ",
                     "Reuse::yes or Reuse::automatic."));
  }
  const Type& type = handle.outputs[0];
  if (wanted != nullptr &&
      (wanted->dtype != type.dtype || !wanted->shape.compatible_with(type.shape))) {
    refuse(graph, "variable",
           to_string("Trying to share variable ", name, " as ", wanted->dtype, " of shape ",
                     wanted->shape, ", but it was made at ", handle.line, " as ", type.dtype,
                     " of shape ", type.shape, "."));
  }
  return Variable(Value(record->handle->output()));
}

std::vector<Variable> list_variables(const GraphState& state, bool local) {
  std::vector<Variable> listed;
  for (const VariableRecord& record : state.variables) {
    if (internal::is_local(*record.handle) == local)
      listed.emplace_back(Value(record.handle->output()));
  }
  return listed;
}

Value group_initializers(Graph& graph, bool local, SourceLine line) {
  std::vector<Value> initializers;
  for (const VariableRecord& record : Access::state(graph).variables) {
    if (record.initializer != nullptr && internal::is_local(*record.handle) == local) {
      initializers.push_back({Value::Kind::operation, {record.initializer->output()}});
    }
  }
  return group(graph, initializers, line);
}

// `wanted` is the variable's type, if that is known before its first value is built.
Variable make_variable(Graph& graph, const std::string& short_name, const Type* wanted,
                       const std::function<Operand()>& initial_value, bool trainable) {
  GraphState& state = Access::state(graph);
  if (short_name.empty()) refuse(graph, "variable", "A variable needs a name.");
  const std::string name = state.variable_scope + short_name;
  if (Variable reused = find_reusable(graph, name, wanted)) return reused;

  const SourceLine line = state.line;
  const internal::BlockScope top(state, state.root);
  const internal::Override scope(state.name_scope, name + "/Initializer/");
  const Operand initial = initial_value();
  state.line = line;
  require_outside_control_flow(graph, name, initial);
  const Value first =
      initial.graph() != nullptr ? dense_input("variable", initial) : graph.constant(initial);
  state.visible(first.output());
  if (wanted != nullptr &&
      (first.dtype() != wanted->dtype || !first.shape().compatible_with(wanted->shape))) {
    refuse(graph, "variable",
           to_string("Variable ", name, " is ", wanted->dtype, " of shape ", wanted->shape,
                     ", but its initializer gave ", first, "."));
  }
  Variable variable = internal::declare_variable(
      graph, name, first.dtype(), wanted != nullptr ? wanted->shape : first.shape(), trainable);
  state.variables.back().initializer = group(graph, {assign(variable, first)}).output().node;
  return variable;
}

}  // namespace

Variable internal::declare_variable(Graph& graph, const std::string& name, DType dtype,
                                    const Shape& shape, bool trainable) {
  GraphState& state = Access::state(graph);
  if (!state.variable_by_name.try_emplace(name, state.variables.size()).second) {
    refuse(graph, "variable", to_string("Variable ", name, " already exists."));
  }
  const BlockScope top(state, state.root);
  const Override scope(state.name_scope, "");
  Node* handle = state.add_node(kVarHandle, {},
                                {{"shared_name", name}, {"dtype", dtype}, {"shape", shape}}, name);
  state.variables.push_back({handle, nullptr, trainable && is_float(dtype)});
  return Variable(Value(handle->output()));
}

Variable Graph::variable(const std::string& name, const Shape& shape,
                         const Initializer& initializer, VariableOptions options, SourceLine line) {
  state_->set_line(line);
  if (!shape.is_known() || !initializer) {
    refuse(*this, "variable",
           to_string("Variable ", name, " needs an initializer and a fully known shape, but its ",
                     "shape is ", shape, initializer ? "." : " and it has no initializer."));
  }
  const Type wanted(options.dtype, shape);
  return make_variable(
      *this, name, &wanted, [&]() -> Operand { return initializer(*this, shape, options.dtype); },
      options.trainable);
}

Variable Graph::variable(const std::string& name, const ValueBuilder& initial_value,
                         VariableOptions options, SourceLine line) {
  state_->set_line(line);
  return make_variable(
      *this, name, nullptr, [&]() -> Operand { return initial_value(); }, options.trainable);
}

Variable Graph::variable(const std::string& name, const Operand& initial_value,
                         VariableOptions options, SourceLine line) {
  state_->set_line(line);
  const Type wanted(initial_value.dtype(), initial_value.shape());
  return make_variable(
      *this, name, &wanted, [&] { return initial_value; }, options.trainable);
}

Variable local_variable(Graph& graph, const std::string& name, const Operand& initial_value,
                        SourceLine line) {
  const size_t before = Access::state(graph).variables.size();
  Variable variable = graph.variable(name, initial_value, {.trainable = false}, line);
  Node& handle = *variable.output().node;
  if (Access::state(graph).variables.size() > before) handle.attrs.emplace_back(kIsLocal, true);
  if (!internal::is_local(handle)) {
    refuse(graph, "local_variable",
           to_string("Variable ", variable.name(), " cannot be reused, as it is not local."));
  }
  return variable;
}

bool internal::is_local(const Node& handle) { return handle.find_attr<bool>(kIsLocal) != nullptr; }

std::vector<Variable> Graph::variables() const { return list_variables(*state_, false); }

std::vector<Variable> local_variables(const Graph& graph) {
  return list_variables(Access::state(graph), true);
}

std::vector<Variable> Graph::trainable_variables() const {
  std::vector<Variable> trainable;
  for (const VariableRecord& record : state_->variables) {
    if (record.trainable) trainable.emplace_back(Value(record.handle->output()));
  }
  return trainable;
}

Variable::Variable(const Value& value) : Value(value) {
  if (!is_variable(value)) fail("Expected a Variable, but got ", value, ".");
}

std::string Variable::name() const { return output().node->attr<std::string>("shared_name"); }

Value Variable::initializer() const {
  const VariableRecord* record = find_record(Access::state(graph()), name());
  Node* node = record != nullptr ? record->initializer : nullptr;
  if (node == nullptr) fail("Variable ", name(), " has no initializer. Restore or assign it.");
  return {Kind::operation, {node->output()}};
}

Value Variable::read_value(SourceLine line) const {
  GraphState& state = Access::state(graph());
  state.set_line(line);
  return Value(state.add_node(internal::kReadVariable, {output()})->output());
}

bool is_variable(const Value& value) {
  return value.is_dense() && value.output().node->op == &internal::kVarHandle;
}

Value global_variables_initializer(Graph& graph, SourceLine line) {
  return group_initializers(graph, false, line);
}

Value local_variables_initializer(Graph& graph, SourceLine line) {
  return group_initializers(graph, true, line);
}

}  // namespace runnel
