// The steps of recurrent networks, with TensorFlow 1's variable names, gate orders and first
// values. training/rnn.h runs them over sequences.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runnel/ops/state/variables.h"
#include "runnel/training/initializers.h"

namespace runnel {

/// One step of a recurrence. A cell of your own overrides `state_size`, `output_size` and `call`,
/// and makes its variables in `build`. Write it with ordinary ops: a session's passes speed it up
/// as they do the cells below.
///
/// A cell belongs to the graph of its first call, and all its calls share its variables. A call
/// changes the cell, so only the thread that builds that graph may use it. The graph does not need
/// the cell afterwards.
class RNNCell {
 public:
  /// Matrices with a row for each item of the batch.
  using State = std::vector<Value>;

  struct Step {
    Value output;
    State state;
  };

  RNNCell(const RNNCell&) = delete;
  RNNCell& operator=(const RNNCell&) = delete;
  virtual ~RNNCell() = default;

  /// The width of each part of the state.
  virtual std::vector<int64_t> state_size() const = 0;
  virtual int64_t output_size() const = 0;

  /// Builds one step on inputs of shape (batch, features), in a variable scope of the cell's name.
  Step operator()(const Operand& inputs, const State& state);

  State zero_state(Graph& graph, const Operand& batch_size, DType dtype = float32,
                   SourceLine line = SourceLine::here()) const;

 protected:
  /// An empty name opens no scope.
  explicit RNNCell(std::string name = "cell") : name_(std::move(name)) {}

  /// Runs once, at the first call. Under `dynamic_rnn` that is inside the loop, where a variable
  /// cannot be made from a graph value: use `add_variable`, or give `Graph::variable` a lambda.
  virtual void build(const Shape& /*input_shape*/) {}
  virtual Step call(const Value& inputs, const State& state) = 0;

  // For use in `build` and `call`.

  /// A trainable variable of the inputs' dtype.
  Variable add_variable(const std::string& name, const Shape& shape,
                        const Initializer& initializer = glorot_uniform(),
                        SourceLine line = SourceLine::here());
  Graph& graph() const;

 private:
  std::string name_;
  Graph* graph_ = nullptr;  // Set at the first call.
  DType dtype_ = float32;
  bool built_ = false;
};

using Activation = std::function<Value(const Value&)>;

struct CellOptions {
  /// tanh if empty.
  Activation activation = {};
  /// For the weights; glorot_uniform if empty.
  Initializer initializer = {};
};

/// output = state = activation([inputs, state] * kernel + bias).
class BasicRNNCell : public RNNCell {
 public:
  explicit BasicRNNCell(int64_t units, CellOptions options = {});

  std::vector<int64_t> state_size() const override { return {units_}; }
  int64_t output_size() const override { return units_; }

 protected:
  void build(const Shape& input_shape) override;
  Step call(const Value& inputs, const State& state) override;

 private:
  int64_t units_;
  CellOptions options_;
  Variable kernel_, bias_;
};

/// A gated recurrent unit. The reset gate acts on the state before the candidate's product.
class GRUCell : public RNNCell {
 public:
  explicit GRUCell(int64_t units, CellOptions options = {});

  std::vector<int64_t> state_size() const override { return {units_}; }
  int64_t output_size() const override { return units_; }

 protected:
  void build(const Shape& input_shape) override;
  Step call(const Value& inputs, const State& state) override;

 private:
  int64_t units_;
  CellOptions options_;
  Variable gate_kernel_, gate_bias_, candidate_kernel_, candidate_bias_;
};

struct LSTMOptions {
  /// Added to the forget gate at each step, so that the cell starts by remembering.
  double forget_bias = 1;
  bool use_peepholes = false;
  /// If given, the memory is clipped to [-cell_clip, cell_clip].
  std::optional<double> cell_clip = {};
  /// If given, the output is projected to this width, and then clipped by `proj_clip`.
  std::optional<int64_t> num_proj = {};
  std::optional<double> proj_clip = {};
  /// As in `CellOptions`.
  Activation activation = {};
  Initializer initializer = {};
};

/// A long short-term memory. Its state is {memory, output}. The kernel's columns are the input
/// gate, the new input, the forget gate and the output gate.
class LSTMCell : public RNNCell {
 public:
  explicit LSTMCell(int64_t units, LSTMOptions options = {});

  std::vector<int64_t> state_size() const override { return {units_, output_size()}; }
  int64_t output_size() const override { return options_.num_proj.value_or(units_); }

 protected:
  void build(const Shape& input_shape) override;
  Step call(const Value& inputs, const State& state) override;

 private:
  int64_t units_;
  LSTMOptions options_;
  Variable kernel_, bias_, forget_peephole_, input_peephole_, output_peephole_, projection_;
};

/// Layers, each of which reads the output of the one before. Its state lists their states' parts.
class MultiRNNCell : public RNNCell {
 public:
  explicit MultiRNNCell(std::vector<std::shared_ptr<RNNCell>> cells);

  std::vector<int64_t> state_size() const override;
  int64_t output_size() const override { return cells_.back()->output_size(); }

 protected:
  Step call(const Value& inputs, const State& state) override;

 private:
  std::vector<std::shared_ptr<RNNCell>> cells_;
};

/// Adds a cell's inputs to its output.
class ResidualWrapper : public RNNCell {
 public:
  explicit ResidualWrapper(std::shared_ptr<RNNCell> cell);

  std::vector<int64_t> state_size() const override { return cell_->state_size(); }
  int64_t output_size() const override { return cell_->output_size(); }

 protected:
  Step call(const Value& inputs, const State& state) override;

 private:
  std::shared_ptr<RNNCell> cell_;
};

struct DropoutOptions {
  /// The share of the output to drop: 1 minus TensorFlow's `output_keep_prob`.
  Operand output_rate;
};

/// Applies `dropout` to a cell's output, afresh at each step. The state is left whole.
class DropoutWrapper : public RNNCell {
 public:
  DropoutWrapper(std::shared_ptr<RNNCell> cell, DropoutOptions options);

  std::vector<int64_t> state_size() const override { return cell_->state_size(); }
  int64_t output_size() const override { return cell_->output_size(); }

 protected:
  Step call(const Value& inputs, const State& state) override;

 private:
  std::shared_ptr<RNNCell> cell_;
  Operand rate_;
};

}  // namespace runnel
