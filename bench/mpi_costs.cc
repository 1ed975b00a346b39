// Measures the terms of the cost model in docs/distributed.md. Run it as that page shows.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include "runnel/mpi/distributed.h"
#include "runnel/runnel.h"

namespace {

namespace rn = runnel;

// Prints the median time of a run, and the bytes that rank 0 sends in one.
void measure(const rn::mpi::World& world, const std::string& name, rn::Session& session,
             const rn::Value& operation, const std::vector<rn::Feed>& feeds = {}) {
  constexpr int kRuns = 51;
  const int64_t before = world.bytes_sent();
  std::vector<double> times;
  for (int i = 0; i < kRuns; ++i) {
    const auto start = std::chrono::steady_clock::now();
    session.run(operation, feeds).value();
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    times.push_back(time.count());
  }
  std::sort(times.begin(), times.end());
  if (world.rank() != 0) return;
  const long long bytes = (world.bytes_sent() - before) / kRuns;
  std::printf("%-44s %10.1f us %10lld bytes\n", name.c_str(), times[kRuns / 2], bytes);
}

void measure_dense(const rn::mpi::World& world, int64_t floats) {
  rn::Graph graph;
  const rn::Value x = graph.placeholder("x", rn::float32, {floats});
  const rn::Value mean = rn::group(graph, rn::mpi::average(world, x, 1));
  rn::Session session(graph, {.threads = world.threads()});
  measure(world, rn::to_string("Mean of ", floats, " floats"), session, mean,
          {{x, rn::Tensor::zeros(rn::float32, {floats})}});
}

void measure_table(const rn::mpi::World& world) {
  constexpr int kRows = 1'000'000;
  rn::Graph graph;
  const rn::Variable table = graph.variable("table", {kRows, 64}, rn::zeros_initializer());
  const rn::Value ids = graph.placeholder("ids", rn::int32, {rn::unknown});
  const rn::Value loss = rn::reduce_mean(rn::square(rn::embedding_lookup(table, ids) - 1));
  rn::GradientDescentOptimizer descent(0.1);
  const rn::Value step =
      rn::mpi::DistributedOptimizer(world, descent, rn::dim(ids, 0)).minimize(loss);
  rn::Session session(graph, {.threads = world.threads()});
  if (world.rank() == 0) session.run(rn::global_variables_initializer(graph)).value();
  session.run(rn::mpi::broadcast_variables(world, graph)).value();

  for (const int count : {10, 100, 1000, 10'000}) {
    std::vector<int> rows(count);
    for (int i = 0; i < count; ++i) rows[i] = (i * 97 + world.rank()) % kRows;
    measure(world, rn::to_string("Step on ", count, " rows of 1,000,000 x 64"), session, step,
            {{ids, rows}});
  }
}

}  // namespace

int main() {
  const rn::mpi::World world;
  for (const int64_t floats : {1, 25'000, 250'000, 2'500'000}) measure_dense(world, floats);
  measure_table(world);
}
