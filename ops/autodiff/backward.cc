#include "runnel/ops/autodiff/backward.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/autodiff/sweep.h"
#include "runnel/ops/state/variable_ops.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

// Where a dense term for `value` is summed. Inside a loop or a branch, that is with what a read or
// an identity passes on: its sum lasts across iterations, so a rule can update it in place.
Output summed_at(Output value) {
  while (value.node->block->owner != nullptr &&
         (value.node->op == &internal::kReadVariable || value.node->op == &internal::kIdentity)) {
    value = value.node->inputs[0];
  }
  return value;
}

}  // namespace

Value Backward::grad(int output) {
  if (grads_[output].is_slices()) {
    grads_[output] = sweep_.convert(node_.output(output), grads_[output], node_, false);
  }
  return silent_grad(output);
}

Value Backward::silent_grad(int output) {
  Value& grad = grads_[output];
  if (!grad) grad = internal::zero_gradient(node_.output(output));
  if (grad.is_slices()) grad = sweep_.convert(node_.output(output), grad, node_, true);
  return grad;
}

bool Backward::needs(int input) const { return sweep_.activity().contains(node_.inputs[input]); }

void Backward::add(int input, const Value& term) {
  if (!term || !needs(input)) return;
  const Type& type = node_.input(input);
  if (term.dtype() != type.dtype ||
      (!term.is_array() && !term.shape().compatible_with(type.shape))) {
    fail("The gradient of input ", input, " must be ", type.dtype, " of shape ", type.shape,
         ", but is ", term, ".");
  }
  // A loop hands on the gradient of a variable that it leaves unchanged.
  const int output = node_.blocks.empty() ? 0 : input;
  const Output to = term.is_slices() ? node_.inputs[input] : summed_at(node_.inputs[input]);
  sweep_.add(to, term, node_.output(output), !grads_[output].is_slices());
}

Value Backward::take_sum(int input) { return sweep_.take_sum(summed_at(node_.inputs[input])); }

Value shape_of(const Value& forward, DType dtype) {
  Graph& graph = forward.graph();
  if (forward.shape().is_known()) return graph.constant(forward.shape(), dtype);
  if (forward.output().type().is_resource) return shape(forward, dtype);
  const internal::BlockScope beside(Access::state(graph), forward.output().node->block);
  return shape(forward, dtype);
}

Value sum_to_shape_of(const Value& grad, const Value& forward) {
  if (forward.shape().is_known() && grad.shape() == forward.shape()) return grad;
  return add_op(internal::kSumToShape, {grad, shape_of(forward)});
}

}  // namespace runnel
