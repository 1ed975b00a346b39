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

// The first run of a planned LSTM with a new batch size, which compiles its loops, or the second.
void run_of_a_shape(benchmark::State& state) {
  rn::Graph graph;
  const rn::Value inputs = graph.placeholder("inputs", rn::float32, {rn::unknown, rn::unknown, 32});
  rn::LSTMCell cell(64);
  const rn::Value outputs = rn::dynamic_rnn(cell, inputs, {.time_major = true}).outputs;
  const rn::Values fetches = state.range(0) != 0
                                 ? rn::Values(rn::gradients(outputs, graph.trainable_variables()))
                                 : rn::Values(outputs);
  const rn::Value initializer = rn::global_variables_initializer(graph);
  std::optional<rn::Session> session;
  const auto run = [&](int64_t batch) {
    const rn::Tensor steps = rn::Tensor::zeros(rn::float32, {20, batch, 32});
    benchmark::DoNotOptimize(session->run(fetches, {{inputs, steps}}).value());
  };
  for ([[maybe_unused]] auto _ : state) {
    state.PauseTiming();
    benchmark::DoNotOptimize(session.emplace(graph).run(initializer).value());
    run(4);
    if (state.range(1) == 2) run(5);
    state.ResumeTiming();
    run(5);
  }
}
BENCHMARK(run_of_a_shape)
    ->ArgNames({"gradients", "run"})
    ->ArgsProduct({{0, 1}, {1, 2}})
    ->Iterations(100)
    ->Unit(benchmark::kMicrosecond);

}  // namespace
