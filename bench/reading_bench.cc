// The ways to read a step that recurrence.h has, at fixed sizes.
//
// A name reads WORKLOAD/READER/forward|gradients/passes|plain/steps. `step` is the time per step,
// `peak` a run's peak bytes, and `warned` whether the gradient gave the "unknown shape" warning.
#include <benchmark/benchmark.h>

#include "bench/recurrence.h"

namespace {

namespace rn = runnel;
using benchmark::Counter;
using rn::bench::Reader;
using rn::bench::Workload;

void recurrence(benchmark::State& state, const Workload& work, Reader reader, bool with_gradients,
                bool with_passes) {
  rn::bench::Recurrence model(work, reader, with_gradients,
                              {.passes = with_passes ? rn::Passes() : rn::Passes::none()});
  int64_t peak_bytes = 0;
  for (int warm_up = 0; warm_up < 2; ++warm_up) {
    const absl::StatusOr<rn::Results> results = model.run();
    if (!results.ok()) return state.SkipWithError(results.status().ToString().c_str());
    peak_bytes = results->peak_bytes();
  }
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(model.run());
  state.counters["step"] = Counter(static_cast<double>(work.steps),
                                   Counter::kIsIterationInvariantRate | Counter::kInvert);
  state.counters["peak"] =
      Counter(static_cast<double>(peak_bytes), Counter::kDefaults, Counter::kIs1024);
  state.counters["warned"] = model.warned() ? 1 : 0;
}

void add_workload(const std::string& name, const Workload& work) {
  for (const bool with_gradients : {false, true}) {
    for (const bool with_passes : {true, false}) {
      for (const auto& [reader, reader_name] : rn::bench::kReaders) {
        const std::string title =
            rn::to_string(name, "/", reader_name, with_gradients ? "/gradients" : "/forward",
                          with_passes ? "/passes/" : "/plain/", work.steps);
        benchmark::RegisterBenchmark(title.c_str(), recurrence, work, reader, with_gradients,
                                     with_passes)
            ->UseRealTime()
            ->Unit(benchmark::kMicrosecond);
      }
    }
  }
}

const bool kRegistered = [] {
  for (const int64_t steps : {10, 100, 1000, 10000}) {
    add_workload("small_rows", {steps, steps, {1, 32}});
    add_workload("large_rows", {steps, steps, {32, 64}});
  }
  add_workload("large_table", {100000, 16, {1, 64}});
  return true;
}();

}  // namespace
