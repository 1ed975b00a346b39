// Trains an LSTM to give the running sum of its input.
#include <iostream>

#include "runnel/runnel.h"

namespace rn = runnel;

int main() {
  rn::Graph graph;
  graph.set_random_seed(1);
  rn::Value inputs = rn::random_uniform(graph, {16, 6, 1}, -0.5, 0.5);
  rn::LSTMCell cell(8);
  rn::Value states = rn::dynamic_rnn(cell, inputs).outputs;
  rn::Value error = rn::reduce_sum(states, {2}) - rn::reduce_sum(rn::cumsum(inputs, 1), {2});
  rn::Value loss = rn::reduce_mean(rn::square(error));
  rn::Value train = rn::AdamOptimizer(0.02).minimize(loss);

  rn::Session session(graph);
  session.run(rn::global_variables_initializer(graph)).value();
  float first = 0;
  float last = 0;
  for (int step = 0; step < 100; ++step) {
    const rn::Results results = session.run({loss, train}).value();
    last = results[0].scalar<float>();
    if (step == 0) first = last;
  }

  std::cout << "The loss fell from " << first << " to " << last << ".\n";
  return last < first / 10 ? 0 : 1;
}
