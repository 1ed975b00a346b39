// runnel::mpi, as release 0.1.0 has it, in a job of one rank.
#include <chrono>

#include "expect.h"
#include "runnel/mpi/distributed.h"
#include "runnel/runnel.h"

int main() {
  const rn::mpi::World world({.warn_after = std::chrono::seconds(5), .max_message_bytes = 1024});
  expect(world.rank() == 0 && world.size() == 1 && world.threads() >= 0);
  expect(world.share(std::vector<int>{1, 2}).size() == 2 && world.bytes_sent() == 0);

  rn::Graph graph;
  const rn::Variable w = graph.variable("w", 1.f);
  const rn::Value x = world.share(graph.constant({1.f, 3.f}));
  rn::GradientDescentOptimizer descent(0.1);
  rn::mpi::DistributedOptimizer optimizer(world, descent, rn::dim(x, 0));
  const rn::Value train = optimizer.minimize(rn::reduce_mean(w * x));

  rn::Session session(graph, {.threads = world.threads()});
  run(session, rn::global_variables_initializer(graph));
  run(session, rn::mpi::broadcast_variables(world, graph));
  run(session, train);
  expect_near(run(session, rn::mpi::all_reduce(world, w))[0].tensor(), {0.8});
  expect_near(run(session, rn::mpi::average(world, x, 2))[0].tensor(), {1, 3});
  run(session, rn::mpi::join(world, graph));
}
