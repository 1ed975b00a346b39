// The tuned kernels, on one thread unless a benchmark says otherwise.
#include <benchmark/benchmark.h>

#include <random>

#include "runnel/core/access.h"
#include "runnel/core/allocator.h"
#include "runnel/kernels/ctc/ctc.h"
#include "runnel/kernels/dense/matmul.h"
#include "runnel/platform/thread_pool.h"
#include "runnel/runnel.h"

namespace {

namespace rn = runnel;
using benchmark::Counter;
using benchmark::State;

rn::Tensor normal(const rn::Shape& shape, float stddev = 1) {
  static std::mt19937 random(1);
  std::normal_distribution<float> distribution(0, stddev);
  rn::Tensor tensor = rn::Tensor::zeros(rn::float32, shape);
  for (float& value : tensor.mutable_values<float>()) value = distribution(random);
  return tensor;
}

rn::Tensor ids_below(int limit, int64_t count) {
  std::mt19937 random(2);
  std::vector<int> ids(count);
  for (int& id : ids) id = static_cast<int>(random() % limit);
  return ids;
}

/// What a session gives its kernels: recycled memory, and threads.
struct Machine {
  explicit Machine(int threads = 1) : pool(threads) {}

  rn::internal::Allocator::Handle allocator = rn::internal::Allocator::create();
  rn::internal::ThreadPool pool;
  rn::Device device = rn::Access::device(allocator.get(), &pool);
};

void time_runs(State& state, rn::Session& session, const rn::Values& fetches,
               const std::vector<rn::Feed>& feeds) {
  const absl::Status planned = session.run(fetches, feeds).status();
  if (!planned.ok()) return state.SkipWithError(planned.ToString().c_str());
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(session.run(fetches, feeds));
}

// Matrix products.

enum class Product { plain_loops, unpacked, packed, weight_gradient, two_threads };

rn::Tensor plain_product(const rn::Tensor& a, const rn::Tensor& b) {
  const int64_t depth = b.dim(0);
  const int64_t columns = b.dim(1);
  rn::Tensor product = rn::Tensor::zeros(rn::float32, {a.dim(0), columns});
  for (int64_t i = 0; i < a.dim(0); ++i) {
    float* const out = product.mutable_data<float>() + i * columns;
    for (int64_t k = 0; k < depth; ++k) {
      const float left = a.data<float>()[i * depth + k];
      const float* const right = b.data<float>() + k * columns;
      for (int64_t j = 0; j < columns; ++j) out[j] += left * right[j];
    }
  }
  return product;
}

void matmul(State& state, Product kind) {
  const Machine machine(kind == Product::two_threads ? 2 : 1);
  const rn::Device& device = machine.device;
  const rn::Tensor a = normal({state.range(0), state.range(1)});
  rn::Tensor b = normal({state.range(1), state.range(2)});
  const rn::Tensor grad = normal({state.range(0), state.range(2)});
  const rn::Tensor packed =
      kind == Product::packed ? rn::kernels::pack_right_operand(device, b, false) : rn::Tensor();
  for ([[maybe_unused]] auto _ : state) {
    if (kind == Product::plain_loops) {
      benchmark::DoNotOptimize(plain_product(a, b));
    } else if (kind == Product::weight_gradient) {
      b = rn::kernels::add_matmul(device, std::move(b), a, grad, {.a = true});
    } else {
      benchmark::DoNotOptimize(rn::kernels::matmul(device, a, b, {}, packed));
    }
  }
  state.counters["FLOP"] = Counter(2.0 * a.size() * b.dim(1), Counter::kIsIterationInvariantRate);
}

void product_sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"rows", "depth", "columns"})->UseRealTime()->Unit(benchmark::kMicrosecond);
  benchmark->Args({2, 2, 2})->Args({3, 100, 100})->Args({32, 64, 64});
  for (const int rows : {1, 4, 8, 32}) benchmark->Args({rows, 256, 400});
  benchmark->Args({1024, 1024, 1024});
}

BENCHMARK_CAPTURE(matmul, plain_loops, Product::plain_loops)->Apply(product_sizes);
BENCHMARK_CAPTURE(matmul, unpacked, Product::unpacked)->Apply(product_sizes);
BENCHMARK_CAPTURE(matmul, packed, Product::packed)->Apply(product_sizes);
BENCHMARK_CAPTURE(matmul, weight_gradient, Product::weight_gradient)->Apply(product_sizes);
BENCHMARK_CAPTURE(matmul, two_threads, Product::two_threads)->Apply(product_sizes);

// Random rows of 64 floats, from a table that fits the cache and from one that does not.

void gather(State& state) {
  constexpr int64_t kIds = 100000;
  rn::Graph graph;
  const rn::Value table = graph.placeholder("table", rn::float32, {rn::unknown, 64});
  const rn::Value rows = rn::gather(table, ids_below(static_cast<int>(state.range(0)), kIds));
  rn::Session session(graph, {.threads = 1});
  time_runs(state, session, rows, {{table, normal({state.range(0), 64})}});
  state.SetBytesProcessed(state.iterations() * kIds * 64 * int64_t{sizeof(float)});
}
BENCHMARK(gather)->ArgName("rows")->Arg(1000)->Arg(1000000)->Unit(benchmark::kMillisecond);

// CTC. An item is one frame of one sequence.

rn::Tensor full_lengths(const rn::Tensor& logits) {
  return std::vector<int64_t>(logits.dim(1), logits.dim(0));
}

void ctc_loss(State& state) {
  constexpr int64_t kBatch = 64;
  const int64_t frames = state.range(0);
  const int64_t labels = state.range(2);
  const rn::Tensor logits = normal({frames, kBatch, state.range(1)});
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < kBatch * labels; ++i) {
    positions.insert(positions.end(), {i / labels, i % labels});
  }
  const rn::Tensor indices(positions, {kBatch * labels, 2});
  const rn::Tensor values = ids_below(static_cast<int>(state.range(1) - 1), kBatch * labels);
  const rn::Tensor lengths = full_lengths(logits);
  const Machine machine;
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(
        rn::kernels::ctc_loss(machine.device, logits, indices, values, lengths, {}));
  }
  state.SetItemsProcessed(state.iterations() * frames * kBatch);
}
BENCHMARK(ctc_loss)
    ->ArgNames({"frames", "classes", "labels"})
    ->Args({20, 40, 7})
    ->Args({400, 29, 100})
    ->Unit(benchmark::kMillisecond);

void beam_search(State& state) {
  constexpr int64_t kFrames = 200;
  constexpr int64_t kBatch = 8;
  const rn::Tensor logits = normal({kFrames, kBatch, state.range(0)}, 3);
  const rn::Tensor lengths = full_lengths(logits);
  const Machine machine;
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(
        rn::kernels::ctc_beam_search(machine.device, logits, lengths, {.width = state.range(1)}));
  }
  state.SetItemsProcessed(state.iterations() * kFrames * kBatch);
}
BENCHMARK(beam_search)
    ->ArgNames({"classes", "width"})
    ->Args({5, 30})
    ->Args({80, 100})
    ->Args({1000, 100})
    ->Unit(benchmark::kMillisecond);

// Cells of 128 units on 64 features, under `dynamic_rnn`. An item is one step of the batch.

template <class Cell>
void rnn(State& state) {
  constexpr int64_t kSteps = 50;
  rn::Graph graph;
  const rn::Value inputs = graph.placeholder("inputs", rn::float32, {rn::unknown, rn::unknown, 64});
  Cell cell(128);
  const rn::Value outputs = rn::dynamic_rnn(cell, inputs, {.time_major = true}).outputs;
  const rn::Values fetches = state.range(1) != 0
                                 ? rn::Values(rn::gradients(outputs, graph.trainable_variables()))
                                 : rn::Values(outputs);
  rn::Session session(
      graph, {.threads = 1, .passes = state.range(2) != 0 ? rn::Passes() : rn::Passes::none()});
  session.run(rn::global_variables_initializer(graph)).IgnoreError();
  time_runs(state, session, fetches, {{inputs, normal({kSteps, state.range(0), 64})}});
  state.SetItemsProcessed(state.iterations() * kSteps);
}

void rnn_variants(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"batch", "gradients", "passes"})->Unit(benchmark::kMillisecond);
  benchmark->ArgsProduct({{1, 32}, {0, 1}, {0, 1}});
}

BENCHMARK_TEMPLATE(rnn, rn::LSTMCell)->Apply(rnn_variants);
BENCHMARK_TEMPLATE(rnn, rn::GRUCell)->Apply(rnn_variants);

}  // namespace
