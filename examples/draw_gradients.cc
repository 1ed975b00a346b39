// Draws where a recurrence's gradient is sparse, and the op that makes it dense:
//
//   draw_gradients | dot -Tsvg > gather-in-loop.svg
#include <iostream>

#include "runnel/runnel.h"

namespace rn = runnel;

int main() {
  rn::Graph graph;
  const rn::Value inputs = graph.placeholder("inputs", rn::float32, {rn::unknown, 32, 64});
  const rn::Value x = rn::tanh(inputs);
  const auto [steps, state] =
      rn::while_loop([&](rn::Value i, rn::Value) { return i < 100; },
                     [&](rn::Value i, rn::Value h) {
                       const rn::Value next = i + 1;
                       const rn::Value row = rn::gather(x, i);
                       const rn::VariableScope cell(graph, "cell");
                       const rn::Variable w = graph.variable("w", {64, 64}, rn::glorot_normal());
                       return std::tuple{next, rn::tanh(row + rn::matmul(h, w))};
                     },
                     std::tuple{graph.constant(0), rn::Tensor::zeros(rn::float32, {32, 64})});
  const rn::Value loss = rn::reduce_sum(state);
  std::cout << rn::to_dot(loss, rn::explain_gradients(loss, inputs));
}
