// Squares x until it reaches 10, and differentiates that.
#include <iostream>

#include "runnel/runnel.h"

namespace rn = runnel;

int main() {
  rn::Graph graph;
  rn::Value x = graph.placeholder("x", rn::float32, {});
  auto [y] = rn::while_loop([](rn::Value v) { return v < 10; },
                            [](rn::Value v) { return std::tuple{v * v}; }, std::tuple{x});
  rn::Value slope = rn::gradients(y, x)[0];

  rn::Session session(graph);
  const rn::Results results = session.run({y, slope}, {{x, 2.f}}).value();
  std::cout << results[0] << '\n' << results[1] << '\n';
  return results[0].scalar<float>() == 16 && results[1].scalar<float>() == 32 ? 0 : 1;
}
