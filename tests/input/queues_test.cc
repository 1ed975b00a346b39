// Queues that the test's own threads feed. tests/input/pipeline_test.cc has runners and readers.
#include <atomic>
#include <map>
#include <numeric>
#include <thread>

#include "runnel/runnel.h"
#include "tests/scratch.h"

namespace runnel::testing {
namespace {

using absl::StatusCode;
using Numbers = std::vector<int32_t>;
using namespace std::chrono_literals;

Numbers count_to(int end) {
  Numbers numbers(end);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

class Queues : public ::testing::Test {
 protected:
  Tensor get(const Values& fetches) { return session.run(fetches).value()[0].tensor(); }
  absl::Status status(const Values& fetches, const RunOptions& options = {}) {
    return session.run(fetches, {}, options).status();
  }
  void must(const Value& operation) { ASSERT_EQ(status(operation), absl::OkStatus()); }
  Queue numbers(int64_t capacity) { return fifo_queue(graph, capacity, {int32}, {.shapes = {{}}}); }
  void wait_for_size(const Value& size, int32_t wanted) {
    while (get(size).scalar<int32_t>() != wanted) std::this_thread::sleep_for(1ms);
  }

  Graph graph;
  Session session = Session(graph);
};

TEST_F(Queues, GiveElementsInOrderAndThenOutOfRange) {
  const Queue queue = fifo_queue(graph, 10, {float32, string}, {.shapes = {{2}, {}}, .name = "q"});
  must(queue.enqueue({{1, 2}, "a"}));
  must(queue.enqueue_many({{{3, 4}, {5, 6}, {7, 8}}, {"b", "c", "d"}}));
  EXPECT_EQ(get(queue.size()), Tensor(4));
  const Results first = session.run(queue.dequeue()).value();
  EXPECT_EQ(first[0].tensor(), Tensor({1.F, 2.F}));
  EXPECT_EQ(first[1].tensor(), Tensor("a"));
  EXPECT_EQ(queue.dequeue_many(2)[0].shape(), Shape({2, 2}));
  EXPECT_EQ(get(queue.dequeue_many(2)), Tensor({{3.F, 4.F}, {5.F, 6.F}}));
  EXPECT_EQ(get(queue.dequeue_many(0)).shape(), Shape({0, 2}));

  EXPECT_EQ(get(queue.is_closed()), Tensor(false));
  must(queue.close());
  EXPECT_EQ(get(queue.is_closed()), Tensor(true));
  EXPECT_TRUE(is_error(status(queue.enqueue({{0, 0}, ""})), StatusCode::kCancelled,
                       {"FIFOQueue 'q' is closed"}));
  EXPECT_TRUE(is_error(status(queue.dequeue_many(2)), StatusCode::kOutOfRange,
                       {"FIFOQueue 'q' is closed and has insufficient elements (requested 2, "
                        "current size 1)",
                        "dequeue_up_to"}));
  EXPECT_EQ(get(queue.dequeue_up_to(INT32_MAX)[1]), Tensor({"d"}));
  EXPECT_TRUE(is_error(status(queue.dequeue_up_to(2)), StatusCode::kOutOfRange));
  EXPECT_EQ(Session(graph).run(queue.is_closed()).value()[0].tensor(), Tensor(false));
}

TEST_F(Queues, KeepNoFedMemoryAndTakeAnyShape) {
  const Value x = graph.placeholder("x", int32);
  for (const Shape& shape : {Shape::any(), Shape{2}}) {
    const Queue queue = fifo_queue(graph, 3, {int32}, {.shapes = {shape}});
    Numbers memory = {1, 2};
    ASSERT_TRUE(session.run(queue.enqueue({x}), {{x, Tensor::view(memory.data(), {2})}}).ok());
    memory[0] = 9;
    EXPECT_EQ(get(queue.dequeue()), Tensor({1, 2}));
    const absl::Status scalar = session.run(queue.enqueue({x}), {{x, 7}}).status();
    if (shape.has_rank()) {
      EXPECT_TRUE(is_error(scalar, StatusCode::kInvalidArgument,
                           {"Shape mismatch in tuple component 0. Expected (2,), got ()"}));
    } else {
      EXPECT_EQ(get(queue.dequeue()), Tensor(7));
    }
  }
}

TEST_F(Queues, PadEveryAxis) {
  const Queue queue = padding_fifo_queue(graph, 5, {int32, string, int32},
                                         {.shapes = {{unknown, unknown}, {unknown}, {}}});
  must(queue.enqueue({Tensor({{1, 2, 3}}), Tensor::zeros(string, {0}), 1}));
  must(queue.enqueue({Tensor({4, 5}).reshaped({2, 1}), Tensor({"a", "b"}), 2}));
  const Results got = session.run(queue.dequeue_many(2)).value();
  EXPECT_EQ(got[0].tensor(), Tensor({{{1, 2, 3}, {0, 0, 0}}, {{4, 0, 0}, {5, 0, 0}}}));
  EXPECT_EQ(got[1].tensor(), Tensor({{"", ""}, {"a", "b"}}));
  EXPECT_EQ(got[2].tensor(), Tensor({1, 2}));
  EXPECT_EQ(get(queue.dequeue_many(0)).shape(), Shape({0, 0, 0}));
}

TEST_F(Queues, ShuffleByTheirSeedAndHoldBackUntilClosed) {
  const auto drain = [&](int64_t seed) {
    const Queue queue =
        random_shuffle_queue(graph, 50, 10, {int32}, {.shapes = {{}}, .seed = seed});
    must(queue.enqueue_many({count_to(50)}));
    Numbers all = get(queue.dequeue_many(40)).to_vector<int32_t>();
    EXPECT_TRUE(
        is_error(status(queue.dequeue(), {.timeout = 10ms}), StatusCode::kDeadlineExceeded));
    must(queue.close());
    const Numbers rest = get(queue.dequeue_many(10)).to_vector<int32_t>();
    all.insert(all.end(), rest.begin(), rest.end());
    return all;
  };
  const Numbers order = drain(1);
  EXPECT_TRUE(std::is_permutation(order.begin(), order.end(), count_to(50).begin()));
  EXPECT_NE(order, count_to(50));
  EXPECT_EQ(order, drain(1));
  EXPECT_NE(order, drain(2));
}

TEST_F(Queues, ShuffleEvenly) {
  const Queue queue = random_shuffle_queue(graph, 3, 0, {int32}, {.shapes = {{}}});
  const Value fill = queue.enqueue_many({{0, 1, 2}});
  for (const Values& order : {Values{queue.dequeue_many(3)[0], fill},
                              Values{random_shuffle(graph.constant({0, 1, 2}))}}) {
    std::map<Numbers, int> counts;
    for (int i = 0; i < 1200; ++i) ++counts[get(order).to_vector<int32_t>()];
    EXPECT_EQ(counts.size(), 6);
    for (const auto& [numbers, count] : counts) EXPECT_NEAR(count, 200, 50);
  }
}

TEST_F(Queues, WorkInLoops) {
  const Queue queue = numbers(10);
  must(queue.enqueue_many({{1, 2, 3, 4}}));
  const Value digits =
      while_loop([&](Value) { return queue.size() > 0; },
                 [&](Value x) { return x * 10 + queue.dequeue()[0]; }, graph.constant(0));
  EXPECT_EQ(get(digits), Tensor(1234));
}

TEST_F(Queues, ADequeueWaitsForTheUsersThreadAndWarnsAtLast) {
  const Queue queue = numbers(2);
  const Value enqueue = queue.enqueue({7});
  const Values dequeue = queue.dequeue();
  std::atomic<bool> has_warned = false;
  graph.on_warning([&](const Warning& warning) {
    EXPECT_TRUE(mentions(warning.message, {"has waited 5 s", "fifo_queue", "queues_test.cc"}));
    has_warned = true;
  });
  std::thread feeder([&] {
    while (!has_warned) std::this_thread::sleep_for(10ms);
    must(enqueue);
  });
  EXPECT_EQ(get(dequeue), Tensor(7));
  feeder.join();
}

TEST_F(Queues, AnInterruptedWaitLosesNothing) {
  const Queue queue = numbers(2);
  must(queue.enqueue_many({{1, 2}}));
  EXPECT_TRUE(
      is_error(status(queue.enqueue({3}), {.timeout = 10ms}), StatusCode::kDeadlineExceeded));
  int asked = 0;
  EXPECT_TRUE(is_error(status(queue.dequeue_many(3), {.is_cancelled = [&] { return ++asked > 4; }}),
                       StatusCode::kCancelled));
  EXPECT_EQ(get(queue.dequeue_many(2)), Tensor({1, 2}));
  EXPECT_EQ(get(queue.size()), Tensor(0));
}

TEST_F(Queues, ClosingLetsWaitingEnqueuesFinishOrCancelsThem) {
  for (const bool cancel : {false, true}) {
    const Queue queue = numbers(2);
    const Value enqueue = queue.enqueue_many({count_to(9)});
    const Value size = queue.size(), close = queue.close(cancel);
    const Values dequeue = queue.dequeue_up_to(20);  // More than the capacity.
    std::thread feeder([&] {
      EXPECT_EQ(status(enqueue).code(), cancel ? StatusCode::kCancelled : StatusCode::kOk);
    });
    wait_for_size(size, 2);
    must(close);
    EXPECT_EQ(get(dequeue), Tensor(count_to(cancel ? 2 : 9)));
    feeder.join();
  }
}

TEST_F(Queues, PassEachElementOnceAmongManyThreads) {
  const Queue queue = random_shuffle_queue(graph, 8, 3, {int32}, {.shapes = {{}}});
  const Value x = graph.placeholder("x", int32, {});
  const Value enqueue = queue.enqueue({x}), close = queue.close();
  const Value n = graph.placeholder("n", int32, {});
  const Value dequeue = queue.dequeue_up_to(n)[0];
  std::vector<std::thread> feeders, takers;
  std::vector<Numbers> taken(3);
  for (int t = 0; t < 3; ++t) {
    feeders.emplace_back([&, t] {
      for (int i = t; i < 900; i += 3) EXPECT_TRUE(session.run(enqueue, {{x, i}}).ok());
    });
    takers.emplace_back([&, t] {
      absl::StatusOr<Results> got;
      while ((got = session.run(dequeue, {{n, 1 + 6 * t}})).ok()) {
        for (const int32_t number : (*got)[0].values<int32_t>()) taken[t].push_back(number);
      }
      EXPECT_TRUE(is_error(got.status(), StatusCode::kOutOfRange));
    });
  }
  for (std::thread& feeder : feeders) feeder.join();
  must(close);
  for (std::thread& taker : takers) taker.join();
  Numbers all;
  for (const Numbers& some : taken) all.insert(all.end(), some.begin(), some.end());
  std::sort(all.begin(), all.end());
  EXPECT_EQ(all, count_to(900));
}

TEST_F(Queues, RefuseADequeueThatCanNeverBeServed) {
  const std::string line = to_string("queues_test.cc:", __LINE__ + 1);
  const Queue queue = fifo_queue(graph, 2, {float32}, {.shapes = {{1 << 20}}});
  EXPECT_TRUE(is_error(status(queue.dequeue()), StatusCode::kFailedPrecondition,
                       {"Nothing fills FIFOQueue 'fifo_queue'", line, "no op that enqueues"}));
  EXPECT_TRUE(is_error(status(queue.dequeue_many(1 << 24)), StatusCode::kResourceExhausted));
}

TEST_F(Queues, RefuseMistakesAsTheyAreBuilt) {
  const Queue pairs = fifo_queue(graph, 2, {int32, int32}, {.shapes = {{}, {}}});
  const std::vector<std::pair<std::function<void()>, std::string>> mistakes = {
      {[&] { random_shuffle_queue(graph, 10, 10, {int32}); },
       "min_after_dequeue 10 must be < capacity 10"},
      {[&] { random_shuffle_queue(graph, 10, -1, {int32}); }, "must not be negative"},
      {[&] { fifo_queue(graph, 0, {int32}); }, "capacity must be in"},
      {[&] { fifo_queue(graph, 1, {}); }, "at least one dtype"},
      {[&] {
         fifo_queue(graph, 1, {int32}, {.shapes = {{}, {}}});
       },
       "1 dtypes, but 2 shapes"},
      {[&] { padding_fifo_queue(graph, 1, {int32}, {}); }, "known rank"},
      {[&] { fifo_queue(graph, 1, {int32}).dequeue_many(2); }, "specified shapes"},
      {[&] { pairs.enqueue({1}); }, "has 2 tensors, but 1 are given"},
      {[&] {
         pairs.enqueue({1, Tensor(1.F)});
       },
       "must be the same"},
      {[&] {
         pairs.enqueue_many({{1, 2}, {1, 2, 3}});
       },
       "component 1. Expected (2,), got (3,)"},
      {[&] {
         pairs.enqueue_many({1, 2});
       },
       "enqueue_many"},
      {[&] { pairs.dequeue_many(-1); }, "but is -1"}};
  for (const auto& [build, message] : mistakes)
    EXPECT_TRUE(throws(build, {message, "queues_test.cc"}));
}

}  // namespace
}  // namespace runnel::testing
