#include "runnel/training/cells.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/matmul.h"
#include "runnel/ops/state/random.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

void check_matrix(const Value& matrix, int64_t width, const std::string& what) {
  if (!matrix.is_dense() || !matrix.shape().compatible_with({unknown, width})) {
    fail("Expected ", what, " to have shape ", Shape{unknown, width}, ", but got ", matrix, ".");
  }
}

void check_state(const RNNCell::State& state, const std::vector<int64_t>& sizes, const char* what) {
  if (state.size() != sizes.size()) {
    fail("The cell's state_size has ", sizes.size(), " parts, but ", what, " has ", state.size(),
         ".");
  }
  for (size_t i = 0; i < sizes.size(); ++i) {
    check_matrix(state[i], sizes[i], to_string("part ", i, " of ", what));
  }
}

int64_t input_width(const Shape& inputs) {
  if (inputs.rank() != 2 || inputs[1] == unknown) {
    fail("A cell's inputs must be (batch, features), with the number of features known when the ",
         "graph is built, but got shape ", inputs, ". ensure_shape can declare it.");
  }
  return inputs[1];
}

int64_t positive(int64_t units) {
  if (units <= 0) fail("A cell needs a positive number of units, but got ", units, ".");
  return units;
}

std::shared_ptr<RNNCell> present(std::shared_ptr<RNNCell> cell) {
  if (cell == nullptr) fail("Expected a cell, but got a null pointer.");
  return cell;
}

template <class Options>
Options with_defaults(Options options) {
  if (!options.activation) options.activation = [](const Value& x) { return tanh(x); };
  if (!options.initializer) options.initializer = glorot_uniform();
  return options;
}

Value linear(const Value& inputs, const Value& state, const Variable& kernel,
             const Variable& bias) {
  return matmul(concat({inputs, state}, 1), kernel) + bias;
}

Value clipped(const Value& x, std::optional<double> limit) {
  return limit ? clip_by_value(x, -*limit, *limit) : x;
}

}  // namespace

RNNCell::Step RNNCell::operator()(const Operand& inputs, const State& state) {
  const Value x = dense_input("RNNCell", inputs);
  const SourceLine line = Access::state(x.graph()).line;
  // What the caller builds next is not to be blamed on a line of a user's cell.
  const internal::Override restore_line(Access::state(x.graph()).line, line);
  return internal::blaming(to_string("RNNCell \"", name_, '"'), line, [&] {
    if (built_ && graph_ != &x.graph()) fail("This cell's variables belong to another Graph.");
    check_state(state, state_size(), "the state that it is given");
    const VariableScope scope(x.graph(), name_);
    if (!built_) {
      graph_ = &x.graph();
      dtype_ = x.dtype();
      build(x.shape());
      built_ = true;
    }
    Step step = call(x, state);
    check_matrix(step.output, output_size(), "the output of the cell's call");
    check_state(step.state, state_size(), "the state that its call returns");
    return step;
  });
}

RNNCell::State RNNCell::zero_state(Graph& graph, const Operand& batch_size, DType dtype,
                                   SourceLine line) const {
  State state;
  for (const int64_t width : state_size()) {
    state.push_back(graph.zeros({batch_size, width}, dtype, line));
  }
  return state;
}

Variable RNNCell::add_variable(const std::string& name, const Shape& shape,
                               const Initializer& initializer, SourceLine line) {
  return graph().variable(name, shape, initializer, {.dtype = dtype_}, line);
}

Graph& RNNCell::graph() const {
  if (graph_ == nullptr) {
    fail("A cell has no graph until it is called. Make its variables in build, not in its ",
         "constructor.");
  }
  return *graph_;
}

BasicRNNCell::BasicRNNCell(int64_t units, CellOptions options)
    : RNNCell("basic_rnn_cell"),
      units_(positive(units)),
      options_(with_defaults(std::move(options))) {}

void BasicRNNCell::build(const Shape& input_shape) {
  kernel_ =
      add_variable("kernel", {input_width(input_shape) + units_, units_}, options_.initializer);
  bias_ = add_variable("bias", {units_}, zeros_initializer());
}

RNNCell::Step BasicRNNCell::call(const Value& inputs, const State& state) {
  const Value output = options_.activation(linear(inputs, state[0], kernel_, bias_));
  return {output, {output}};
}

GRUCell::GRUCell(int64_t units, CellOptions options)
    : RNNCell("gru_cell"), units_(positive(units)), options_(with_defaults(std::move(options))) {}

void GRUCell::build(const Shape& input_shape) {
  const int64_t rows = input_width(input_shape) + units_;
  gate_kernel_ = add_variable("gates/kernel", {rows, 2 * units_}, options_.initializer);
  gate_bias_ = add_variable("gates/bias", {2 * units_}, ones_initializer());
  candidate_kernel_ = add_variable("candidate/kernel", {rows, units_}, options_.initializer);
  candidate_bias_ = add_variable("candidate/bias", {units_}, zeros_initializer());
}

RNNCell::Step GRUCell::call(const Value& inputs, const State& state) {
  const Value& before = state[0];
  const std::vector<Value> gates = split(linear(inputs, before, gate_kernel_, gate_bias_), 2, 1);
  const Value reset = sigmoid(gates[0]), update = sigmoid(gates[1]);
  const Value candidate =
      options_.activation(linear(inputs, reset * before, candidate_kernel_, candidate_bias_));
  const Value output = update * before + (1 - update) * candidate;
  return {output, {output}};
}

LSTMCell::LSTMCell(int64_t units, LSTMOptions options)
    : RNNCell("lstm_cell"), units_(positive(units)), options_(with_defaults(std::move(options))) {
  if (options_.num_proj) positive(*options_.num_proj);
}

void LSTMCell::build(const Shape& input_shape) {
  const Initializer& initializer = options_.initializer;
  const int64_t rows = input_width(input_shape) + output_size();
  kernel_ = add_variable("kernel", {rows, 4 * units_}, initializer);
  bias_ = add_variable("bias", {4 * units_}, zeros_initializer());
  if (options_.use_peepholes) {
    forget_peephole_ = add_variable("w_f_diag", {units_}, initializer);
    input_peephole_ = add_variable("w_i_diag", {units_}, initializer);
    output_peephole_ = add_variable("w_o_diag", {units_}, initializer);
  }
  if (options_.num_proj) {
    projection_ = add_variable("projection/kernel", {units_, output_size()}, initializer);
  }
}

RNNCell::Step LSTMCell::call(const Value& inputs, const State& state) {
  const auto gate = [](const Value& sum, const Variable& peephole, const Value& memory) {
    return sigmoid(peephole ? sum + peephole * memory : sum);
  };
  const Value& before = state[0];
  const std::vector<Value> sums = split(linear(inputs, state[1], kernel_, bias_), 4, 1);
  const Value kept = gate(sums[2] + options_.forget_bias, forget_peephole_, before) * before;
  const Value admitted = gate(sums[0], input_peephole_, before);
  const Value memory = clipped(kept + admitted * options_.activation(sums[1]), options_.cell_clip);
  const Value shown = gate(sums[3], output_peephole_, memory);
  Value output = shown * options_.activation(memory);
  if (projection_) output = clipped(matmul(output, projection_), options_.proj_clip);
  return {output, {memory, output}};
}

MultiRNNCell::MultiRNNCell(std::vector<std::shared_ptr<RNNCell>> cells)
    : RNNCell("multi_rnn_cell"), cells_(std::move(cells)) {
  if (cells_.empty()) fail("A MultiRNNCell needs at least one cell.");
  for (const std::shared_ptr<RNNCell>& cell : cells_) present(cell);
}

std::vector<int64_t> MultiRNNCell::state_size() const {
  std::vector<int64_t> sizes;
  for (const std::shared_ptr<RNNCell>& cell : cells_) {
    for (const int64_t size : cell->state_size()) sizes.push_back(size);
  }
  return sizes;
}

RNNCell::Step MultiRNNCell::call(const Value& inputs, const State& state) {
  Step all = {inputs, {}};
  for (size_t layer = 0; layer < cells_.size(); ++layer) {
    RNNCell& cell = *cells_[layer];
    const VariableScope scope(graph(), to_string("cell_", layer));
    const auto first = state.begin() + std::ssize(all.state);
    const Step step = cell(all.output, State(first, first + std::ssize(cell.state_size())));
    all.output = step.output;
    all.state.insert(all.state.end(), step.state.begin(), step.state.end());
  }
  return all;
}

ResidualWrapper::ResidualWrapper(std::shared_ptr<RNNCell> cell)
    : RNNCell(""), cell_(present(std::move(cell))) {}

RNNCell::Step ResidualWrapper::call(const Value& inputs, const State& state) {
  check_matrix(inputs, output_size(), "a ResidualWrapper's inputs, like its output,");
  const Step step = (*cell_)(inputs, state);
  return {inputs + step.output, step.state};
}

DropoutWrapper::DropoutWrapper(std::shared_ptr<RNNCell> cell, DropoutOptions options)
    : RNNCell(""), cell_(present(std::move(cell))), rate_(std::move(options.output_rate)) {}

RNNCell::Step DropoutWrapper::call(const Value& inputs, const State& state) {
  const Step step = (*cell_)(inputs, state);
  return {dropout(step.output, rate_), step.state};
}

}  // namespace runnel
