// Counts of bytes and allocations. Every copy of a tensor or an array is an allocation of a run.
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <random>
#include <thread>

#include "absl/base/config.h"
#include "runnel/platform/heap.h"
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace {
std::atomic<int64_t> malloc_calls = 0;
}

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
extern "C" void __sanitizer_malloc_hook(const volatile void* /*block*/, size_t /*bytes*/) {
  ++malloc_calls;
}
#else
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) {
  ++malloc_calls;
  return __libc_malloc(size);
}

int posix_memalign(void** memptr, size_t alignment, size_t size) {
  ++malloc_calls;
  *memptr = __libc_memalign(alignment, size);
  return *memptr == nullptr ? ENOMEM : 0;
}
}
#endif

namespace runnel::testing {
namespace {

constexpr int64_t kWidth = 64;

TEST(Memory, AWarmLstmWithGradientsCallsMallocNoMoreForMoreSteps) {
  Graph graph;
  const Value x = graph.placeholder("x", float32, {unknown, unknown, 8});
  const Value lengths = graph.placeholder("lengths", int32, {unknown});
  LSTMCell cell(16);
  const Value outputs = dynamic_rnn(cell, x, {.sequence_length = lengths}).outputs;
  Values sources = graph.trainable_variables();
  sources.push_back(x);
  const Values grads = gradients(square(outputs), sources);
  for (const Passes& passes : {Passes(), Passes::none()}) {
    const auto calls_for = [&](int steps) {
      Session session(graph, {.threads = 1, .passes = passes});
      EXPECT_TRUE(session.run(global_variables_initializer(graph)).ok());
      const std::vector<Feed> feeds = {{x, random_tensor(float32, {2, steps, 8}, 1)},
                                       {lengths, Tensor({steps, 3})}};
      int64_t calls = 0;
      for (int run = 0; run < 2; ++run) {
        const int64_t before = malloc_calls;
        EXPECT_TRUE(session.run(grads, feeds).ok());
        calls = malloc_calls - before;
      }
      return calls;
    };
    const int64_t few = calls_for(10);
    EXPECT_GT(few, 0);
    EXPECT_LE(calls_for(1000), few);
  }
}

using Step = std::function<Value(Value i, Value state)>;

Value repeat(const Operand& count, const Value& start, const Step& step) {
  return std::get<1>(while_loop([&](Value i, Value) { return i < count; },
                                [&](Value i, Value x) {
                                  return std::tuple{i + 1, step(i, x)};
                                },
                                std::tuple{0, start}));
}

// A model of x, which has a row for each step. Its gradient is taken with it.
using Model = Value (*)(const Value& x, const Value& zeros);

Results run_model(Model model, int64_t steps, const Passes& passes) {
  Inputs inputs;
  inputs.graph.on_warning(ignore_warning);
  const Value x = inputs.add(random_tensor(float32, {steps, kWidth}, 1), {unknown, kWidth});
  Values fetches = reduce_sum(model(x, inputs.graph.zeros({kWidth})));
  fetches.push_back(gradients(fetches[0], x)[0]);
  return Session(inputs.graph, {.passes = passes}).run(fetches, inputs.feeds).value();
}

void expect_linear(Model model) {
  for (const Passes& passes : {Passes(), Passes::none()}) {
    const int64_t few = run_model(model, 64, passes).allocated_bytes();
    EXPECT_GT(few, 64 * kWidth * 4);
    EXPECT_LE(run_model(model, 1024, passes).allocated_bytes(), few * 16 * 5 / 4);
  }
}

Value by_gather(const Value& x, const Value& zeros) {
  return repeat(dim(x, 0), zeros, [&](Value i, Value h) { return tanh(h + gather(x, i)); });
}

TEST(LinearBytes, GatherInALoop) { expect_linear(by_gather); }

TEST(LinearBytes, GatherAndSliceInACondInALoop) {
  expect_linear([](const Value& x, const Value& zeros) {
    const Value rows = tanh(x);
    return repeat(dim(x, 0), zeros, [&](Value i, Value h) {
      return cond(
          equal(i % 2, 0), [&] { return h * gather(rows, i); },
          [&] { return h + subscript(x, {i}); });
    });
  });
}

TEST(LinearBytes, NestedLoops) {
  expect_linear([](const Value& x, const Value& zeros) {
    const TensorArray rows = TensorArray(x.graph(), float32, dim(x, 0)).unstack(x);
    return repeat(floor_div(dim(x, 0), 4), zeros, [&](Value i, Value outer) {
      return repeat(4, outer, [&](Value j, Value h) {
        const Value k = 4 * i + j;
        return tanh(h + gather(x, k) * rows.read(k) + subscript(x, {k}));
      });
    });
  });
}

TEST(LinearBytes, SliceInALoop) {
  expect_linear([](const Value& x, const Value& zeros) {
    return repeat(dim(x, 0), zeros, [&](Value i, Value h) {
      return tanh(h + subscript(x, {i}) + reshape(slice(x, {i, 0}, {1, -1}), {kWidth}));
    });
  });
}

TEST(LinearBytes, StepsOfAVariableAndOfABatchMajorInput) {
  expect_linear([](const Value& x, const Value& zeros) {
    const Value columns = transpose(x);
    return repeat(dim(x, 0), zeros, [&](Value i, Value h) {
      return tanh(h + gather(columns, i, 1) + subscript(identity(x), {i}));
    });
  });
  Graph graph;
  const Variable v = graph.variable("v", {1000, kWidth}, ones_initializer());
  const Value y =
      repeat(1000, graph.zeros({kWidth}), [&](Value i, Value h) { return h + subscript(v, {i}); });
  EXPECT_LT(run_all(gradients(y, v)).allocated_bytes(), 10 * 1000 * kWidth * 4);
}

TEST(LinearBytes, GrowingArray) {
  expect_linear([](const Value& x, const Value& /*zeros*/) {
    const TensorArray empty(x.graph(), float32, 0, {.dynamic_size = true});
    const auto step = [&](Value i, TensorArray out) {
      return cond(
          i >= 0, [&] { return out.write(out.size(), tanh(gather(x, i))); }, [&] { return out; });
    };
    return TensorArray(repeat(dim(x, 0), empty, step)).stack();
  });
}

TEST(LinearBytes, ArrayThatReadsItsOwnWrites) {
  expect_linear([](const Value& x, const Value& zeros) {
    const TensorArray start = TensorArray(x.graph(), float32, dim(x, 0) + 1).write(0, zeros);
    const auto step = [&](Value i, TensorArray a) {
      return a.write(i + 1, tanh(a.read(i) + a.read(floor_div(i, 2)) + gather(x, i)));
    };
    return TensorArray(repeat(dim(x, 0), start, step)).stack();
  });
}

TEST(Memory, WithNoGradientFetchedThePeakDoesNotGrowWithTheSteps) {
  Inputs inputs;
  const Value x = inputs.add(random_tensor(float32, {kWidth}, 1));
  const Value steps = inputs.graph.placeholder("steps", int32, {});
  const Value y = repeat(steps, x, [&](Value, Value h) { return tanh(h) * x; });
  const Value grad = gradients(y, x)[0];
  Session session(inputs.graph);
  const auto peak = [&](const Value& fetch, int count) {
    return session.run(fetch, {inputs.feeds[0], {steps, count}}).value().peak_bytes();
  };
  EXPECT_EQ(peak(y, 1000), peak(y, 10));
  EXPECT_GT(peak(grad, 1000), 1000 * kWidth * 4);
}

TEST(Memory, ASparseUpdateNeverCopiesItsTable) {
  Graph graph;
  const Variable table = graph.variable("table", {10000, kWidth}, ones_initializer());
  const Value loss = repeat(3, graph.constant(0.0), [&](Value i, Value sum) {
    return sum + reduce_sum(square(gather(table, {i, 7})));
  });
  const Values updates = {AdagradOptimizer(0.1).minimize(loss), scatter_add(table, {1}, 1)};
  Session session(graph);
  ASSERT_TRUE(session.run(global_variables_initializer(graph)).ok());
  for (int run = 0; run < 3; ++run) {
    EXPECT_LT(session.run({loss, updates[0], updates[1]}).value().allocated_bytes(),
              100 * kWidth * 4);
  }
}

// What sessions hold is measured as the pages that their heaps map, which bounds the resident part.
class HeldMemory : public ::testing::Test {
 protected:
  static constexpr int64_t kMiB = 1 << 20;

  int64_t held() const { return static_cast<int64_t>(internal::Heap::total_mapped()) - before_; }
  absl::Status fill(Session& session, int64_t bytes) {
    return session.run(filled_, {{size_, bytes / 4}}).status();
  }

  Graph graph;

 private:
  const int64_t before_ = static_cast<int64_t>(internal::Heap::total_mapped());
  const Value size_ = graph.placeholder("size", int64, {});
  const Value filled_ = graph.zeros({size_});
};

TEST_F(HeldMemory, StaysNearThePeakUnderVaryingShapes) {
  const Value x = graph.placeholder("x", float32, {unknown, unknown});
  const Value y =
      repeat(dim(x, 0), gather(x, 0), [&](Value i, Value h) { return h * gather(x, i); });
  const Value grad = gradients(y, x)[0];
  Session session(graph);
  std::mt19937 random(1);
  int64_t peak = 0;
  for (int run = 0; run < 30; ++run) {
    const int64_t steps = 50 + random() % 50;
    const int64_t width = 1000 + random() % 30000;
    const Results results =
        session.run(grad, {{x, Tensor::zeros(float32, {steps, width})}}).value();
    peak = std::max(peak, results.peak_bytes());
    ASSERT_LE(held(), peak * 3 / 2 + 30 * kMiB);
  }
  EXPECT_GT(peak, 10 * kMiB);
}

TEST_F(HeldMemory, StaysNearThePeakWhileAConcatGrows) {
  const Value piece = graph.ones({kMiB / 4});
  const Value grown = std::get<1>(while_loop([](Value i, Value) { return i < 30; },
                                             [&](Value i, Value all) {
                                               return std::tuple{i + 1, concat({all, piece}, 0)};
                                             },
                                             std::tuple{0, piece},
                                             {.shape_invariants = {Shape(), Shape{unknown}}}));
  Session session(graph);
  const Results results = session.run(grown).value();
  EXPECT_EQ(results[0].tensor().size(), 31 * kMiB / 4);
  EXPECT_LE(held(), results.peak_bytes() * 3 / 2 + 30 * kMiB);
}

TEST_F(HeldMemory, GoesBackWhenIdleOrWhenRunsAreSmall) {
  Session idle(graph);
  Session busy(graph);
  ASSERT_TRUE(fill(idle, 64 * kMiB).ok());
  ASSERT_TRUE(fill(busy, 64 * kMiB).ok());
  EXPECT_GT(held(), 100 * kMiB);
  for (int tries = 0; tries < 600 && held() > 20 * kMiB; ++tries) {
    ASSERT_TRUE(fill(busy, 1000).ok());
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  EXPECT_LE(held(), 20 * kMiB);
}

TEST_F(HeldMemory, GoesBackWithTheSession) {
  {
    Session session(graph);
    ASSERT_TRUE(fill(session, 64 * kMiB).ok());
  }
  EXPECT_LE(held(), 2 * kMiB);
}

#if !defined(ABSL_HAVE_ADDRESS_SANITIZER) && !defined(ABSL_HAVE_THREAD_SANITIZER)
TEST_F(HeldMemory, IsGivenUpBeforeAnAddressLimitRefusesARun) {
  Session first(graph, {.threads = 1});
  Session second(graph, {.threads = 1});
  ASSERT_TRUE(fill(first, 100 * kMiB).ok());
  rlimit old_limit{};
  getrlimit(RLIMIT_AS, &old_limit);
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit limit = {pages * getpagesize() + 50 * kMiB, old_limit.rlim_max};
  setrlimit(RLIMIT_AS, &limit);
  EXPECT_EQ(fill(first, 120 * kMiB), absl::OkStatus());
  EXPECT_EQ(fill(second, 110 * kMiB), absl::OkStatus());
  EXPECT_NO_THROW(Tensor::zeros(uint8, {100 * kMiB}));
  EXPECT_TRUE(absl::IsResourceExhausted(fill(first, 400 * kMiB)));
  setrlimit(RLIMIT_AS, &old_limit);
}
#endif

}  // namespace
}  // namespace runnel::testing
