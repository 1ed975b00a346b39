#include "runnel/ops/array/basic.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/state/variables.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace internal {
namespace {

void pass_on(KernelContext& context) { context.output() = context.take(0); }

Types infer_const(const Node& node) {
  const auto& value = node.attr<Tensor>("value");
  if (!value.has_value()) fail("A constant needs a tensor, but this one has no value.");
  Type type(value.dtype(), value.shape());
  type.value = value;
  return {type};
}

Kernel bind_const(const Node& node, Resources& /*resources*/) {
  return
      [&value = node.attr<Tensor>("value")](KernelContext& context) { context.output() = value; };
}

Types infer_placeholder(const Node& node) {
  return {{node.attr<DType>("dtype"), node.attr<Shape>("shape")}};
}

// A fed placeholder is not in the plan, so running one means that its feed is missing.
Kernel bind_placeholder(const Node& node, Resources& /*resources*/) {
  return [&node](KernelContext& /*context*/) { fail(missing_feed(node)); };
}

void require_shape(const Shape& actual, const Shape& wanted) {
  if (!actual.compatible_with(wanted)) {
    fail("The shape ", actual, " is not compatible with the expected shape ", wanted, ".");
  }
}

Types infer_default(const Node& node) {
  require_shape(node.input(0).shape, node.attr<Shape>("shape"));
  return {{node.input(0).dtype, node.attr<Shape>("shape")}};
}

Types infer_ensure_shape(const Node& node) {
  Type type = node.input(0);
  require_shape(type.shape, node.attr<Shape>("shape"));
  type.shape = type.shape.merge(node.attr<Shape>("shape"));
  return {type};
}

Kernel bind_shape_check(const Node& node, Resources& /*resources*/) {
  return [&shape = node.attr<Shape>("shape")](KernelContext& context) {
    require_shape(context.input(0).shape(), shape);
    pass_on(context);
  };
}

const OpDef kNoOp = {.name = "NoOp",
                     .infer = no_outputs,
                     .compute = [](KernelContext&) {},
                     .traits = &kTraits<Role::no_op>};

}  // namespace

const OpDef kConst = {.name = "Const", .infer = infer_const, .bind = bind_const};
// It counts as reading, so that it is never evaluated ahead of a run.
const OpDef kPlaceholder = {.name = "Placeholder",
                            .effect = Effect::reads,
                            .infer = infer_placeholder,
                            .bind = bind_placeholder};
const OpDef kPlaceholderWithDefault = {.name = "PlaceholderWithDefault",
                                       .effect = Effect::reads,
                                       .infer = infer_default,
                                       .bind = bind_shape_check,
                                       .gradient = pass_gradient};
const OpDef kIdentity = {.name = "Identity",
                         .infer = same_type_as_input,
                         .compute = pass_on,
                         .gradient = pass_gradient,
                         .traits = &kTraits<Role::identity, rows_of_first>};
const OpDef kStopGradient = {.name = "StopGradient",
                             .infer = same_type_as_input,
                             .compute = pass_on,
                             .gradient = no_gradient,
                             .traits = &kTraits<Role::identity, rows_of_first>};
const OpDef kEnsureShape = {.name = "EnsureShape",
                            .infer = infer_ensure_shape,
                            .bind = bind_shape_check,
                            .gradient = pass_gradient,
                            .traits = &kTraits<Role::identity>};

OpList basic_ops() {
  static const OpDef* const ops[] = {&kConst,      &kPlaceholder, &kPlaceholderWithDefault,
                                     &kNoOp,       &kIdentity,    &kStopGradient,
                                     &kEnsureShape};
  return ops;
}

std::string missing_feed(const Node& placeholder) {
  const Type& type = placeholder.outputs[0];
  return to_string("You must feed a value for placeholder tensor '", placeholder.name,
                   "' with dtype ", type.dtype, " and shape ", type.shape, ".");
}

Output behind_identities(Output value) {
  while (value.node->op == &kIdentity && value.node->control_inputs.empty()) {
    value = value.node->inputs[0];
  }
  return value;
}

Types same_type_as_input(const Node& node) { return {node.input(0)}; }

Types no_outputs(const Node& /*node*/) { return {}; }

void pass_gradient(Backward& backward) { backward.add(0, backward.raw_grad()); }

}  // namespace internal

namespace {

// Applies a one-input op to each part of a value of any kind.
Value map_parts(const OpDef& op, const Operand& x, const std::string& name) {
  const Value& given = x.value();
  const bool has_parts = given && !given.is_dense() && given.kind() != Value::Kind::operation;
  const Value value = has_parts ? given : dense_input(op.name, x);
  std::vector<Output> parts;
  for (const Output part : value.parts()) {
    const bool is_main = part == value.output();
    parts.push_back(
        Access::state(value.graph()).add_node(op, {part}, {}, is_main ? name : "")->output());
  }
  return Value(value.kind(), std::move(parts)).with_origin(value.origin());
}

// Placeholders stand at the top level, where a run can feed them.
Output add_placeholder(Graph& graph, const std::string& name, DType dtype, const Shape& shape) {
  internal::GraphState& state = Access::state(graph);
  const internal::BlockScope top(state, state.root);
  return state.add_node(internal::kPlaceholder, {}, {{"dtype", dtype}, {"shape", shape}}, name)
      ->output();
}

// What is known of the sizes that it lists is enforced when it is fed.
Output add_sizes_placeholder(Graph& graph, const std::string& name, const Shape& sizes) {
  const Output output = add_placeholder(graph, name + "/dense_shape", int64, {sizes.rank()});
  if (sizes.has_rank()) output.node->outputs[0].sizes = sizes;
  return output;
}

}  // namespace

Value Graph::placeholder(const std::string& name, DType dtype, const Shape& shape,
                         SourceLine line) {
  state_->set_line(line);
  return Value(add_placeholder(*this, name, dtype, shape));
}

Value Graph::sparse_placeholder(const std::string& name, DType dtype, const Shape& shape,
                                SourceLine line) {
  state_->set_line(line);
  return {Value::Kind::sparse,
          {add_placeholder(*this, name + "/indices", int64, {unknown, shape.rank()}),
           add_placeholder(*this, name + "/values", dtype, {unknown}),
           add_sizes_placeholder(*this, name, shape)}};
}

Value Graph::slices_placeholder(const std::string& name, DType dtype, const Shape& shape,
                                SourceLine line) {
  state_->set_line(line);
  if (shape.rank() == 0) refuse(*this, "slices_placeholder", "A scalar has no rows to slice.");
  return {Value::Kind::slices,
          {add_placeholder(*this, name + "/indices", int64, {unknown}),
           add_placeholder(*this, name + "/values", dtype, Shape{unknown} + shape.slice(1)),
           add_sizes_placeholder(*this, name, shape)}};
}

Value Graph::ragged_placeholder(const std::string& name, DType dtype, int ragged_rank,
                                const Shape& item_shape, SourceLine line) {
  state_->set_line(line);
  if (ragged_rank < 1 || ragged_rank >= Shape::kMaxRank) {
    refuse(
        *this, "ragged_placeholder",
        to_string("ragged_rank must be in [1, ", Shape::kMaxRank, "), but is ", ragged_rank, "."));
  }
  std::vector<Output> parts;
  parts.reserve(ragged_rank + 1);
  for (int level = 0; level < ragged_rank; ++level) {
    parts.push_back(
        add_placeholder(*this, to_string(name, "/row_splits_", level), int64, {unknown}));
  }
  parts.push_back(add_placeholder(*this, name + "/values", dtype, Shape{unknown} + item_shape));
  return {Value::Kind::ragged, std::move(parts)};
}

Value Graph::constant(const Operand& content, SourceLine line) {
  state_->set_line(line);
  if (content.graph() != nullptr) {
    refuse(*this, "constant", "A constant cannot hold a graph's Value. Use identity or stack.");
  }
  Tensor value = Access::tensor(content);
  if (Access::is_borrowed(value)) value = value.clone();
  return Value(state_->add_node(internal::kConst, {}, {{"value", std::move(value)}})->output());
}

Value Graph::constant(const Operand& content, DType dtype, SourceLine line) {
  state_->set_line(line);
  const Operand typed =
      internal::blaming("constant", state_->line, [&] { return Access::as(content, dtype); });
  if (typed.dtype() != dtype) {
    refuse(*this, "constant", to_string("Expected ", dtype, ", but got ", typed.dtype(), "."));
  }
  return constant(typed);
}

Value identity(const Operand& x, const std::string& name) {
  return map_parts(internal::kIdentity, x, name);
}

Value stop_gradient(const Operand& x) { return map_parts(internal::kStopGradient, x, ""); }

Value convert_to_tensor(const Operand& x) { return dense_input("convert_to_tensor", x); }

Value placeholder_with_default(const Operand& input, const Shape& shape, const std::string& name) {
  const Value value = dense_input("placeholder_with_default", input);
  return Value(
      Access::state(value.graph())
          .add_node(internal::kPlaceholderWithDefault, {value.output()}, {{"shape", shape}}, name)
          ->output());
}

Value ensure_shape(const Operand& x, const Shape& shape) {
  return add_op(internal::kEnsureShape, {x}, {{"shape", shape}});
}

ControlDependencies::ControlDependencies(Graph& graph, const std::vector<Value>& values)
    : graph_(graph), outer_count_(Access::state(graph).control_inputs.size()) {
  internal::GraphState& state = Access::state(graph);
  std::vector<Node*> waited_for;
  for (const Value& value : values) {
    for (const Output part : value.parts()) {
      // A loop or a cond computes only those of its results that some node takes.
      const bool is_result = value.kind() != Value::Kind::operation && !part.node->blocks.empty();
      waited_for.push_back(is_result ? state.add_node(internal::kIdentity, {part}) : part.node);
    }
  }
  state.control_inputs.insert(state.control_inputs.end(), waited_for.begin(), waited_for.end());
}

ControlDependencies::~ControlDependencies() {
  Access::state(graph_).control_inputs.resize(outer_count_);
}

Value group(Graph& graph, const std::vector<Value>& values, SourceLine line) {
  Access::state(graph).set_line(line);
  const ControlDependencies after(graph, values);
  return add_op(graph, internal::kNoOp, {});
}

}  // namespace runnel
