// Sums a value over a job of one rank.
#include <iostream>

#include "runnel/mpi/distributed.h"
#include "runnel/runnel.h"

namespace rn = runnel;

int main() {
  const rn::mpi::World world;
  rn::Graph graph;
  rn::Value sum = rn::mpi::all_reduce(world, {graph.constant(3.f)})[0];
  const rn::Results results = rn::Session(graph).run({sum}).value();
  std::cout << "The sum over " << world.size() << " rank is " << results[0] << ".\n";
  return results[0].scalar<float>() == 3 ? 0 : 1;
}
