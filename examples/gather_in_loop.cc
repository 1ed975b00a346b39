// Reading a recurrence's steps: why `gather` warns, and why a TensorArray does not.
//
// The gradient of a gather is IndexedSlices. Here they come out of a loop, which hides their shape,
// and the tanh before the loop needs them dense. A TensorArray's gradient is dense from the start.
#include <iostream>

#include "runnel/runnel.h"

namespace rn = runnel;

// h = tanh(read(i) + h * w) for each step i; gives the sum of the last h.
template <class Read>
rn::Value recurrence(const rn::Value& steps, const rn::Value& w, Read read) {
  const auto [count, state] =
      rn::while_loop([&](rn::Value i, rn::Value) { return i < steps; },
                     [&](rn::Value i, rn::Value h) {
                       return std::tuple{i + 1, rn::tanh(read(i) + rn::matmul(h, w))};
                     },
                     std::tuple{0, w.graph().zeros({1, 2})});
  return rn::reduce_sum(state);
}

// The same recurrence, with its first step gathered before the loop. The slices from the loop have
// no constant shape, but a sum of slices has one if any term has, and that first gather's has if
// every size of x is known. So the warning goes, though the gradient becomes dense all the same.
void gather_the_first_step_outside(const char* title, const rn::Shape& shape) {
  rn::Graph graph;
  int warnings = 0;
  graph.on_warning([&](const rn::Warning&) { ++warnings; });
  const rn::Value inputs = graph.placeholder("inputs", rn::float32, shape);
  const rn::Value x = rn::tanh(inputs);
  const auto [count, state] =
      rn::while_loop([&](rn::Value i, rn::Value) { return i < rn::dim(x, 0); },
                     [&](rn::Value i, rn::Value h) {
                       return std::tuple{i + 1, rn::tanh(rn::gather(x, i) + h)};
                     },
                     std::tuple{1, rn::tanh(rn::gather(x, 0))});
  rn::gradients(state, inputs);
  std::cout << title << ": " << warnings << " warning(s), "
            << rn::explain_gradients(state, inputs).conversions.size() << " conversion(s)\n";
}

int main() {
  rn::Graph graph;
  graph.on_warning([](const rn::Warning& warning) { std::cout << warning.message << '\n'; });
  const rn::Value inputs = graph.placeholder("inputs", rn::float32, {rn::unknown, 1, 2});
  const rn::Value w = graph.constant({{0.5, -0.2}, {0.1, 0.3}});
  const rn::Value x = rn::tanh(inputs);
  const rn::Value steps = rn::dim(x, 0);

  std::cout << "The trap:\n";
  const rn::Value gathered = recurrence(steps, w, [&](rn::Value i) { return rn::gather(x, i); });
  const rn::Value by_gather = rn::gradients(gathered, inputs)[0];

  std::cout << "\nThe fix gives no warning, and the same gradient:\n";
  const rn::TensorArray rows = rn::TensorArray(graph, rn::float32, steps).unstack(x);
  const rn::Value read = recurrence(steps, w, [&](rn::Value i) { return rows.read(i); });
  const rn::Value by_array = rn::gradients(read, inputs)[0];

  rn::Session session(graph);
  const rn::Tensor data(std::vector<float>{0.1, 0.2, 0.3, 0.4, 0.5, 0.6}, {3, 1, 2});
  const absl::StatusOr<rn::Results> results = session.run({by_gather, by_array}, {{inputs, data}});
  if (!results.ok()) {
    std::cerr << results.status() << '\n';
    return 1;
  }
  std::cout << "gather:      " << (*results)[0] << "\nTensorArray: " << (*results)[1] << '\n';

  std::cout << "\nWith the first step gathered outside the loop, whose slices can carry a shape:\n";
  gather_the_first_step_outside("Every size known", {3, 1, 2});
  gather_the_first_step_outside("One size unknown", {3, rn::unknown, 2});
}
