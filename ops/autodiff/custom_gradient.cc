#include "runnel/ops/autodiff/custom_gradient.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

using Object = std::shared_ptr<const void>;

Types same_types_as_inputs(const Node& node) {
  Types types;
  for (const Output input : node.inputs) types.push_back(input.type());
  return types;
}

void pass_all_on(KernelContext& context) {
  for (int i = 0; i < context.input_count(); ++i) context.output(i) = context.take(i);
}

void call_gradient_function(Backward& backward) {
  const Node& node = backward.node();
  const auto& function =
      *static_cast<const GradientFunction*>(node.attr<Object>("_gradient").get());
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

// As in TensorFlow, an IdentityN of the result and then the inputs carries the function.
const OpDef kCustomGradient = {.name = "IdentityN",
                               .infer = same_types_as_inputs,
                               .compute = pass_all_on,
                               .gradient = call_gradient_function};

}  // namespace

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
  const Object function = std::make_shared<GradientFunction>(std::move(gradient));
  return Value(graph.state()
                   .add_node(kCustomGradient, outputs, {{"_gradient", function}}, "custom_gradient")
                   ->output());
}

}  // namespace runnel
