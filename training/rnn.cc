#include "runnel/training/rnn.h"

#include "runnel/control_flow/tensor_array.h"
#include "runnel/control_flow/while_loop.h"
#include "runnel/core/graph_state.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

using State = RNNCell::State;

Value swap_first_axes(const Value& x) {
  std::vector<int32_t> axes = {1, 0};
  for (int axis = 2; axis < x.shape().rank(); ++axis) axes.push_back(axis);
  return transpose(x, axes);
}

// `x`, known to have this shape.
Value with_shape(const Value& x, const Shape& shape) {
  return x.shape().refines(shape) ? x : ensure_shape(x, shape);
}

// A batch of sequences, time-major.
struct Sequences {
  Value steps;
  Value lengths;  // None if all are whole.

  Value reversed(const Value& x) const {
    return lengths ? reverse_sequence(x, lengths, 0, 1) : reverse(x, {0});
  }
};

Sequences sequences_of(const char* op_name, const Operand& inputs, const Value& lengths,
                       bool time_major) {
  const Value x = dense_input(op_name, inputs);
  return internal::blaming(op_name, Access::state(x.graph()).line, [&] {
    x.shape().require_rank_at_least(3, "the inputs");
    const Value ranked = x.shape().has_rank() ? x : ensure_shape(x, Shape::of_rank(3));
    Sequences sequences = {time_major ? ranked : swap_first_axes(ranked), {}};
    if (!lengths) return sequences;
    sequences.lengths = dense_input(op_name, lengths);
    const Shape batch = {sequences.steps.shape()[1]};
    if (!is_index(lengths.dtype()) || !lengths.shape().compatible_with(batch)) {
      fail("Expected sequence_length to be integers of shape ", batch, ", but got ", lengths, ".");
    }
    return sequences;
  });
}

// The outputs are time-major.
RNNResult run_cell(RNNCell& cell, const Sequences& sequences, State initial,
                   const std::string& scope_name) {
  const Value& x = sequences.steps;
  Graph& graph = x.graph();
  const VariableScope scope(graph, scope_name);
  const Value time = dim(x, 0), batch = dim(x, 1);
  if (initial.empty()) initial = cell.zero_state(graph, batch, x.dtype());
  for (Value& part : initial) part = dense_input("dynamic_rnn", part);

  Value lengths, end = time;
  if (sequences.lengths) {
    const NameScope lengths_scope(graph, "sequence_length");
    // Naming the batch size keeps a single length from being broadcast to every item.
    lengths = reshape(cast(sequences.lengths, int32), {batch, 1});
    end = minimum(time, reduce_max(lengths));
  }

  const Shape output_shape = {x.shape()[1], cell.output_size()};
  const TensorArray inputs =
      TensorArray(graph, x.dtype(), time, {.element_shape = x.shape().slice(1)}).unstack(x);
  const DType output_dtype = initial.empty() ? x.dtype() : initial[0].dtype();
  const auto body = [&](const Value& t, const TensorArray& outputs, const State& state) {
    RNNCell::Step step = cell(inputs.read(t), state);
    if (lengths) {
      const Value running = t < lengths;
      step.output = where(running, step.output, 0);
      for (size_t i = 0; i < state.size(); ++i) {
        step.state[i] = where(running, step.state[i], state[i]);
      }
    }
    for (size_t i = 0; i < state.size(); ++i) {
      step.state[i] = with_shape(step.state[i], state[i].shape());
    }
    return std::tuple{t + 1, outputs.write(t, step.output), step.state};
  };
  const auto [steps, outputs, state] = while_loop(
      [&](const Value& t, const TensorArray&, const State&) { return t < end; }, body,
      std::tuple{graph.constant(0),
                 TensorArray(graph, output_dtype, time, {.element_shape = output_shape}), initial});
  // The outputs of steps that never ran are zeros, whose shape must be told if none did.
  const Value stacked = internal::array_stack(outputs, stack({batch, cell.output_size()}));
  return {with_shape(stacked, Shape{x.shape()[0]} + output_shape), state};
}

}  // namespace

RNNResult dynamic_rnn(RNNCell& cell, const Operand& inputs, const RNNOptions& options) {
  const Sequences sequences =
      sequences_of("dynamic_rnn", inputs, options.sequence_length, options.time_major);
  RNNResult result = run_cell(cell, sequences, options.initial_state, options.scope);
  if (!options.time_major) result.outputs = swap_first_axes(result.outputs);
  return result;
}

BidirectionalRNNResult bidirectional_dynamic_rnn(RNNCell& forward, RNNCell& backward,
                                                 const Operand& inputs,
                                                 const BidirectionalRNNOptions& options) {
  const Sequences sequences = sequences_of("bidirectional_dynamic_rnn", inputs,
                                           options.sequence_length, options.time_major);
  const Sequences reversed = {sequences.reversed(sequences.steps), sequences.lengths};
  const VariableScope scope(sequences.steps.graph(), options.scope);
  BidirectionalRNNResult result = {run_cell(forward, sequences, options.initial_state_fw, "fw"),
                                   run_cell(backward, reversed, options.initial_state_bw, "bw")};
  result.backward.outputs = sequences.reversed(result.backward.outputs);
  if (!options.time_major) {
    result.forward.outputs = swap_first_axes(result.forward.outputs);
    result.backward.outputs = swap_first_axes(result.backward.outputs);
  }
  return result;
}

}  // namespace runnel
