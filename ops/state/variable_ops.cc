// The ops that read and write a variable.
#include "runnel/ops/state/variable_ops.h"

#include "runnel/core/dispatch.h"
#include "runnel/core/graph_state.h"
#include "runnel/kernels/dense/scatter.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/state/variable_state.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace internal {

VariableState& VariableState::of(const Node& node, int input, Resources& resources) {
  const Node& handle = *behind_identities(node.inputs[input]).node;
  const auto& name = handle.attr<std::string>("shared_name");
  auto& state = resources.get<VariableState>(name);
  const std::lock_guard guard(state.mutex);
  state.name = name;
  state.is_local = internal::is_local(handle);
  return state;
}

const Tensor& VariableState::read() const {
  if (!value.has_value()) {
    fail_with(
        absl::StatusCode::kFailedPrecondition, "Attempting to use uninitialized value ", name,
        is_local
            ? ". It is a local variable, which global_variables_initializer and checkpoints leave "
              "out. Run local_variables_initializer in this session first, before any "
              "start_queue_runners."
            : ". Run its initializer, or global_variables_initializer, in this session first.");
  }
  return value;
}

Tensor& VariableState::write(const Device& device) {
  if (!read().is_sole_owner()) value = device.copy(value);
  return value;
}

Output variable_handle(std::string_view op_name, const Operand& variable) {
  if (is_variable(variable.value())) return variable.value().output();
  if (variable.graph() == nullptr) fail(op_name, " needs a Variable, but got a constant.");
  refuse(*variable.graph(), op_name,
         to_string("Expected a Variable, but got ", variable.value(), "."));
}

namespace {

using kernels::Scatter;

const Type& variable_type(const Node& node) {
  if (!node.input(0).is_resource) fail("The first input must be a variable.");
  return node.input(0);
}

Types infer_handle(const Node& node) {
  Type type(node.attr<DType>("dtype"), node.attr<Shape>("shape"));
  type.is_resource = true;
  return {type};
}

Types infer_read(const Node& node) { return {{variable_type(node).dtype, node.input(0).shape}}; }

Kernel bind_read(const Node& node, Resources& resources) {
  return [&state = VariableState::of(node, 0, resources)](KernelContext& context) {
    const std::lock_guard guard(state.mutex);
    context.output() = state.read();
  };
}

Kernel bind_is_initialized(const Node& node, Resources& resources) {
  return [&state = VariableState::of(node, 0, resources)](KernelContext& context) {
    const std::lock_guard guard(state.mutex);
    Access::set_number(context.output(), state.value.has_value());
  };
}

void require_fit(const Shape& variable, const Shape& value) {
  if (!variable.compatible_with(value)) {
    fail("The variable has the shape ", variable, ", but the value has the shape ", value, ".");
  }
}

// Only a loaded node has the attribute `validate_shape`. If that is false, TensorFlow would let the
// variable change its shape, but the graph has been built on the declared one.
void require_assignable(const Node& node, const Shape& value) {
  const Shape& declared = node.input(0).shape;
  if (declared.compatible_with(value)) return;
  if (const bool* validates = node.find_attr<bool>("validate_shape"); validates && !*validates) {
    fail_with(absl::StatusCode::kUnimplemented, "The variable has the shape ", declared,
              ", and cannot change it to ", value, ". Declare it with an unknown shape.");
  }
  require_fit(declared, value);
}

Types infer_assign(const Node& node) {
  require_same(variable_type(node).dtype, node.input(1).dtype);
  require_assignable(node, node.input(1).shape);
  return {};
}

Kernel bind_assign(const Node& node, Resources& resources) {
  const bool* validates = node.find_attr<bool>("validate_shape");
  return [&node, &state = VariableState::of(node, 0, resources),
          keeps_shape = validates != nullptr && *validates](KernelContext& context) {
    require_assignable(node, context.input(1).shape());
    // A copy of its own, so that the first update need not make one and no feed is kept.
    Tensor value = context.device().own(context.take(1));
    const std::lock_guard guard(state.mutex);
    if (keeps_shape && state.value.has_value()) require_fit(state.value.shape(), value.shape());
    state.value = std::move(value);
  };
}

Types infer_update(const Node& node) {
  require_number(variable_type(node).dtype);
  return infer_assign(node);
}

// The whole variable is treated as the one row of a table.
template <Scatter how>
Kernel bind_update(const Node& node, Resources& resources) {
  return [&state = VariableState::of(node, 0, resources)](KernelContext& context) {
    const Tensor& delta = context.input(1);
    const std::lock_guard guard(state.mutex);
    require_fit(state.read().shape(), delta.shape());
    Tensor& value = state.write(context.device());
    Tensor table = std::move(value).reshaped({1, delta.size()});
    kernels::scatter_rows(Access::without_interruption(context.device()), table, 0,
                          delta.reshaped({delta.size()}), how);
    value = std::move(table).reshaped(delta.shape());
  };
}

Types infer_scatter(const Node& node) {
  require_same(variable_type(node).dtype, node.input(2).dtype);
  require_index(node.input(1).dtype);
  node.input(0).shape.require_rank_at_least(1, "the variable");
  const Shape rows = node.input(1).shape + node.input(0).shape.slice(1);
  if (const Shape& given = node.input(2).shape; given.rank() != 0 && !given.compatible_with(rows)) {
    fail("Expected rows of shape ", rows, ", or a scalar, but got ", given, ".");
  }
  return {};
}

template <Scatter how>
Kernel bind_scatter(const Node& node, Resources& resources) {
  return [&state = VariableState::of(node, 0, resources)](KernelContext& context) {
    const std::lock_guard guard(state.mutex);
    kernels::scatter_rows(Access::without_interruption(context.device()),
                          state.write(context.device()), context.input(1), context.input(2), how);
  };
}

Kernel bind_count_up_to(const Node& node, Resources& resources) {
  return [&state = VariableState::of(node, 0, resources),
          limit = node.attr<int64_t>("limit")](KernelContext& /*context*/) {
    const std::lock_guard guard(state.mutex);
    const auto count = state.read().scalar<int64_t>();
    if (count >= limit) fail_with(absl::StatusCode::kOutOfRange, "Reached limit of ", limit, ".");
    state.value = count + 1;
  };
}

constexpr OpDef writer(std::string_view name, Types (*infer)(const Node&),
                       Kernel (*bind)(const Node&, Resources&), const OpTraits* traits = nullptr) {
  return {.name = name, .effect = Effect::writes, .infer = infer, .bind = bind, .traits = traits};
}

template <Scatter how>
constexpr OpDef row_writer(std::string_view name) {
  return writer(name, infer_scatter, bind_scatter<how>, &kTraits<Role::update_rows>);
}

const OpDef kAssignAdd = writer("AssignAddVariableOp", infer_update, bind_update<Scatter::add>);
const OpDef kAssignSub =
    writer("AssignSubVariableOp", infer_update, bind_update<Scatter::subtract>);
const OpDef kScatterUpdate = row_writer<Scatter::update>("ResourceScatterUpdate");
const OpDef kScatterAdd = row_writer<Scatter::add>("ResourceScatterAdd");
const OpDef kScatterSub = row_writer<Scatter::subtract>("ResourceScatterSub");
const OpDef kScatterMul = row_writer<Scatter::multiply>("ResourceScatterMul");
const OpDef kScatterDiv = row_writer<Scatter::divide>("ResourceScatterDiv");
const OpDef kScatterMin = row_writer<Scatter::minimum>("ResourceScatterMin");
const OpDef kScatterMax = row_writer<Scatter::maximum>("ResourceScatterMax");
const OpDef kCountUpTo = writer("CountUpTo", no_outputs, bind_count_up_to);
const OpDef kIsInitialized = {.name = "VarIsInitializedOp",
                              .effect = Effect::reads,
                              .infer =
                                  [](const Node&) {
                                    return Types{{boolean, {}}};
                                  },
                              .bind = bind_is_initialized};

// Adds a write whose last operand has the variable's type, and returns a read that follows it.
Value write_and_read(const OpDef& op, const Operand& variable, Operands operands) {
  const Output handle = variable_handle(op.name, variable);
  Graph& graph = *handle.node->graph;
  operands.back() = blaming(op.name, Access::state(graph).line,
                            [&] { return Access::as(operands.back(), handle.type().dtype); });
  operands.insert(operands.begin(), handle);
  const ControlDependencies after(graph, {add_op(op, operands)});
  // The write gives this value, so it is no function of the variable's old one.
  return add_op(kStopGradient, {Value(handle)});
}

}  // namespace

// A handle only names its variable: kernels find the state when they are bound.
const OpDef kVarHandle = {
    .name = "VarHandleOp", .infer = infer_handle, .compute = [](KernelContext&) {}};
const OpDef kReadVariable = {.name = "ReadVariableOp",
                             .effect = Effect::reads,
                             .infer = infer_read,
                             .bind = bind_read,
                             .gradient = pass_gradient};

const OpDef kAssign = writer("AssignVariableOp", infer_assign, bind_assign);

Value count_up_to(const Variable& counter, int64_t limit) {
  return add_op(kCountUpTo, {counter.output()}, {{"limit", limit}});
}

OpList variable_ops() {
  static const OpDef* const ops[] = {&kVarHandle,     &kReadVariable, &kIsInitialized, &kAssign,
                                     &kAssignAdd,     &kAssignSub,    &kScatterAdd,    &kScatterSub,
                                     &kScatterUpdate, &kScatterMul,   &kScatterDiv,    &kScatterMin,
                                     &kScatterMax};
  return ops;
}

}  // namespace internal

Value assign(const Operand& variable, const Operand& value) {
  return internal::write_and_read(internal::kAssign, variable, {value});
}

Value assign_add(const Operand& variable, const Operand& delta) {
  const Value& slices = delta.value();
  if (slices.is_slices()) return scatter_add(variable, slices.indices(), slices.values());
  return internal::write_and_read(internal::kAssignAdd, variable, {delta});
}

Value assign_sub(const Operand& variable, const Operand& delta) {
  const Value& slices = delta.value();
  if (slices.is_slices()) return scatter_sub(variable, slices.indices(), slices.values());
  return internal::write_and_read(internal::kAssignSub, variable, {delta});
}

Value scatter_update(const Operand& variable, const Operand& indices, const Operand& rows) {
  return internal::write_and_read(internal::kScatterUpdate, variable, {indices, rows});
}

Value scatter_add(const Operand& variable, const Operand& indices, const Operand& rows) {
  return internal::write_and_read(internal::kScatterAdd, variable, {indices, rows});
}

Value scatter_sub(const Operand& variable, const Operand& indices, const Operand& rows) {
  return internal::write_and_read(internal::kScatterSub, variable, {indices, rows});
}

}  // namespace runnel
