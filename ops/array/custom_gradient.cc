#include "runnel/ops/array/custom_gradient.h"

#include "runnel/core/access.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/custom_gradient_op.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

struct GradientRule : internal::Attachment {
  std::function<void(Backward&)> apply;
};

Types same_types_as_inputs(const Node& node) {
  Types types;
  for (const Output input : node.inputs) types.push_back(input.type());
  return types;
}

void pass_all_on(KernelContext& context) {
  for (int i = 0; i < context.input_count(); ++i) context.output(i) = context.take(i);
}

// The node's inputs are the result, and then the inputs that the function is for.
void call_gradient_function(const GradientFunction& function, Backward& backward) {
  const Node& node = backward.node();
  const Values grads = function(backward.grad());
  const int count = node.input_count() - 1;
  if (std::ssize(grads) != count) {
    fail("The gradient function must give one gradient for each of the ", count,
         " inputs, but gave ", grads.size(), ".");
  }
  for (int i = 0; i < count; ++i) {
    if (!grads[i]) continue;
    const Value grad = grads[i].is_slices() ? grads[i] : dense_input("custom_gradient", grads[i]);
    const Type& type = node.input(i + 1);
    if (grad.dtype() != type.dtype || !grad.shape().compatible_with(type.shape)) {
      fail("The gradient of input ", i, " must be ", type.dtype, " of shape ", type.shape,
           ", but is ", grad, ".");
    }
    backward.add(i + 1, grad);
  }
}

}  // namespace

const OpDef internal::kCustomGradient = {
    .name = "IdentityN",
    .infer = same_types_as_inputs,
    .compute = pass_all_on,
    .gradient = [](Backward& b) { attachment_of<GradientRule>(b.node()).apply(b); }};

Node* internal::add_custom_gradient(GraphState& state, std::vector<Output> inputs,
                                    std::function<void(Backward&)> rule, Attrs attrs) {
  const auto attachment = std::make_shared<GradientRule>();
  attachment->apply = std::move(rule);
  return state.add_node(kCustomGradient, std::move(inputs), std::move(attrs), "custom_gradient",
                        attachment);
}

Value custom_gradient(const Operand& y, const Operands& inputs, GradientFunction gradient) {
  Operands operands = inputs;
  operands.insert(operands.begin(), y);
  std::vector<Value> values = dense_inputs("custom_gradient", operands);
  Graph& graph = values[0].graph();
  if (!gradient) refuse(graph, "custom_gradient", "The gradient function is empty.");
  if (!is_float(values[0].dtype())) {
    refuse(graph, "custom_gradient",
           to_string("Only floats have gradients, but the result is ", values[0], "."));
  }
  values[0] = stop_gradient(values[0]);
  std::vector<Output> outputs;
  outputs.reserve(values.size());
  for (const Value& value : values) outputs.push_back(value.output());
  const auto rule = [function = std::move(gradient)](Backward& backward) {
    call_gradient_function(function, backward);
  };
  return Value(internal::add_custom_gradient(Access::state(graph), outputs, rule)->output());
}

}  // namespace runnel
