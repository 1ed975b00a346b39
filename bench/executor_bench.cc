// What the executor costs, apart from its kernels' arithmetic.
#include <benchmark/benchmark.h>

#include "runnel/runnel.h"

namespace {

namespace rn = runnel;
using benchmark::Counter;

constexpr int kIterations = 10000;

void time_per(const char* unit, double count, benchmark::State& state, const rn::Value& fetch,
              const rn::Value& input) {
  rn::Session session(fetch.graph());
  const std::vector<rn::Feed> feeds = {{input, 1.F}};
  const absl::Status planned = session.run(fetch, feeds).status();
  if (!planned.ok()) return state.SkipWithError(planned.ToString().c_str());
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(session.run(fetch, feeds));
  state.counters[unit] = Counter(count, Counter::kIsIterationInvariantRate | Counter::kInvert);
}

rn::Value repeat(const rn::Value& start, const std::function<rn::Value(rn::Value)>& step) {
  return std::get<1>(rn::while_loop([](rn::Value i, rn::Value) { return i < kIterations; },
                                    [&](rn::Value i, rn::Value x) {
                                      return std::tuple{i + 1, step(x)};
                                    },
                                    std::tuple{0, start}));
}

// The loop's own work is counted against its four ops: Less, Add, Mul and Add.
void scalar_ops_in_a_loop(benchmark::State& state) {
  rn::Graph graph;
  const rn::Value input = graph.placeholder("input", rn::float32, {});
  time_per("op", 4.0 * kIterations, state, repeat(input, [](rn::Value x) { return x * 0.5 + 1; }),
           input);
}
BENCHMARK(scalar_ops_in_a_loop);

void cond_in_a_loop(benchmark::State& state) {
  rn::Graph graph;
  const rn::Value input = graph.placeholder("input", rn::float32, {});
  const auto step = [](rn::Value x) {
    return rn::cond(
        x < 500, [&] { return x * 0.999 + 1; }, [&] { return x - 250; });
  };
  time_per("iteration", kIterations, state, repeat(input, step), input);
}
BENCHMARK(cond_in_a_loop);

void smallest_run(benchmark::State& state) {
  rn::Graph graph;
  const rn::Value input = graph.placeholder("input", rn::float32, {});
  time_per("run", 1, state, input + 1, input);
}
BENCHMARK(smallest_run);

// Planning a chain of this many nodes, and its first run.
void planning(benchmark::State& state) {
  rn::Graph graph;
  const rn::Value input = graph.placeholder("input", rn::float32, {4});
  rn::Value x = input;
  for (int64_t i = 0; i < state.range(0); i += 4) x = rn::tanh(x * static_cast<double>(i) + input);
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(
        rn::Session(graph).run(x, {{input, rn::Tensor::zeros(rn::float32, {4})}}).value());
  }
}
BENCHMARK(planning)->Arg(10000)->Arg(100000)->Unit(benchmark::kMillisecond);

}  // namespace
