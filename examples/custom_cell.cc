// An RNN cell of your own, and where its variables may come from.
//
// A cell's `build` runs at its first call, and `dynamic_rnn` makes that call inside a loop. A value
// built there exists only while the loop runs, so it cannot be a variable's first value. Give the
// variable a recipe instead, an initializer or a lambda: Runnel builds that outside the loop.
#include <iostream>

#include "runnel/runnel.h"

namespace rn = runnel;

constexpr int64_t kUnits = 100;

class SwishCell : public rn::RNNCell {
 public:
  SwishCell() : rn::RNNCell("swish_cell") {}

  std::vector<int64_t> state_size() const override { return {kUnits}; }
  int64_t output_size() const override { return kUnits; }

 protected:
  // The fix, in both of its forms.
  void build(const rn::Shape& /*input_shape*/) override {
    weight = add_variable("weight", {kUnits, kUnits}, rn::glorot_normal());
    bias = graph().variable("bias", [&] { return graph().zeros({kUnits}); });
  }

  Step call(const rn::Value& inputs, const State& state) override {
    const rn::Value output = rn::tanh(rn::matmul(inputs + state[0], weight) + bias);
    return {output, {rn::swish(rn::matmul(state[0], weight) + bias)}};
  }

  rn::Variable weight, bias;
};

class TrappedCell : public SwishCell {
  // The trap: these first values are built here, inside the loop.
  void build(const rn::Shape& /*input_shape*/) override {
    weight = graph().variable("weight", rn::truncated_normal(graph(), {kUnits, kUnits}, 0, 0.1));
    bias = graph().variable("bias", graph().zeros({kUnits}));
  }
};

template <class Cell>
rn::Value encode(rn::Graph& graph, const rn::Value& inputs) {
  const rn::VariableScope scope(graph, "encoder");
  Cell forward_cell, backward_cell;
  const auto [forward, backward] =
      rn::bidirectional_dynamic_rnn(forward_cell, backward_cell, inputs);
  return rn::concat({forward.outputs, backward.outputs}, 2);
}

int main() {
  try {
    rn::Graph graph;
    encode<TrappedCell>(graph, rn::random_normal(graph, {3, 20, kUnits}));
  } catch (const rn::Error& error) {
    std::cout << "The trap:\n" << error.what() << "\n\n";
  }

  rn::Graph graph;
  const rn::Value inputs = rn::random_normal(graph, {3, 20, kUnits});
  const rn::Value outputs = encode<SwishCell>(graph, inputs);
  std::cout << "The fix:\n";
  for (const rn::Variable& variable : graph.variables()) {
    std::cout << variable.name() << ' ' << variable.shape() << '\n';
  }

  rn::Session session(graph);
  absl::StatusOr<rn::Results> results = session.run(rn::global_variables_initializer(graph));
  if (results.ok()) results = session.run(outputs);
  if (!results.ok()) {
    std::cerr << results.status() << '\n';
    return 1;
  }
  std::cout << inputs.shape() << " -> " << (*results)[0].tensor().shape() << '\n';
}
