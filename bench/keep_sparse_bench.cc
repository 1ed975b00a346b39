// One step of gradient descent on gather(tanh(matmul(table, w)), ids), fetching the loss too, for a
// table of 1,000,000 x 64 and 1,024 ids. `peak` is the step's peak of temporary bytes.
#include <benchmark/benchmark.h>

#include <random>

#include "runnel/runnel.h"

namespace {

namespace rn = runnel;
using benchmark::Counter;

constexpr int64_t kRows = 1'000'000;
constexpr int64_t kWidth = 64;
constexpr int64_t kIds = 1024;

void step(benchmark::State& state, bool keep_sparse, bool sink_gathers) {
  rn::Graph graph;
  const rn::Variable table =
      graph.variable("table", {kRows, kWidth}, rn::random_uniform_initializer(-1, 1));
  const rn::Variable w = graph.variable("w", {kWidth, kWidth}, rn::glorot_uniform());
  const rn::Value ids = graph.placeholder("ids", rn::int32, {rn::unknown});
  const rn::Value rows = rn::gather(rn::tanh(rn::matmul(table, w)), ids);
  const rn::Value loss = rn::reduce_mean(rn::square(rows - 0.5));
  const rn::Value update =
      rn::GradientDescentOptimizer(0.1).minimize(loss, {.keep_sparse = keep_sparse});

  rn::Session session(graph, {.passes = {.sink_gathers = sink_gathers}});
  session.run(rn::global_variables_initializer(graph)).value();
  std::mt19937 bits(1);
  std::vector<int32_t> batch(kIds);
  const auto take_step = [&] {
    for (int32_t& id : batch) id = static_cast<int32_t>(bits() % kRows);
    return session.run({loss, update}, {{ids, batch}}).value().peak_bytes();
  };
  int64_t peak = take_step();
  while (state.KeepRunning()) peak = take_step();
  state.counters["peak"] = Counter(static_cast<double>(peak), Counter::kDefaults, Counter::kIs1024);
}

BENCHMARK_CAPTURE(step, neither, false, false)->Unit(benchmark::kMillisecond)->UseRealTime();
BENCHMARK_CAPTURE(step, option, true, false)->Unit(benchmark::kMillisecond)->UseRealTime();
BENCHMARK_CAPTURE(step, pass, false, true)->Unit(benchmark::kMillisecond)->UseRealTime();
BENCHMARK_CAPTURE(step, both, true, true)->Unit(benchmark::kMillisecond)->UseRealTime();

}  // namespace
