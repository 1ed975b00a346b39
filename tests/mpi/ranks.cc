// Every rank runs these tests, in step, and they hold for any number of ranks. The Ending tests
// spoil the job, so mpirun_test.py starts each by itself and checks how the job ends.
#include <mpi.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "runnel/mpi/distributed.h"
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::mpi {
namespace {

using absl::StatusCode;
using testing::is_near;
using testing::mentions;
using testing::random_tensor;
using testing::throws;

constexpr int64_t kHeaderBytes = 72;

const World* world = nullptr;

int rank() { return world->rank(); }
int size() { return world->size(); }

Results run(Session& session, const Values& fetches, const std::vector<Feed>& feeds = {}) {
  absl::StatusOr<Results> results = session.run(fetches, feeds);
  if (!results.ok()) throw Error(results.status());
  return *std::move(results);
}

Results run(const Values& fetches, const std::vector<Feed>& feeds = {}) {
  Session session(fetches[0].graph());
  return run(session, fetches, feeds);
}

testing::AssertionResult fails(const absl::StatusOr<Results>& results, StatusCode code,
                               const testing::Texts& parts) {
  if (results.status().code() != code) return ::testing::AssertionFailure() << results.status();
  return mentions(std::string(results.status().message()), parts);
}

// Regression on rows of a table, so that one gradient is IndexedSlices, two are dense, and one is
// None. An example is a number, from which its row and its target follow.
struct Regression {
  explicit Regression(int seed, int64_t rows = 12) {
    graph.set_random_seed(seed);
    const Variable table = graph.variable("table", {rows, 4}, random_normal_initializer(0, 1));
    const Variable w = graph.variable("w", {4, 1}, random_normal_initializer(0, 1));
    const Variable b = graph.variable("b", {}, zeros_initializer(), {.dtype = float64});
    graph.variable("unused", {2}, random_normal_initializer(0, 1));
    step = graph.variable("step", 0);
    examples = graph.placeholder("examples", int32, {unknown});
    const Value looked_up = gather(table, examples * examples % static_cast<int>(rows));
    const Value guess = reshape(matmul(looked_up, w), {-1}) + cast(b, float32);
    loss = reduce_mean(square(guess - sin(cast(examples, float32))));
  }

  Graph graph;
  Variable step;
  Value examples, loss;
};

using Batch = std::vector<int>;
using MakeOptimizer = std::function<std::unique_ptr<Optimizer>()>;

template <class AnyOptimizer>
Value training_step(AnyOptimizer& optimizer, const Regression& model, bool clips) {
  if (!clips) return optimizer.minimize(model.loss, {.global_step = model.step});
  std::vector<GradientAndVariable> pairs = optimizer.compute_gradients(model.loss);
  for (GradientAndVariable& pair : pairs) {
    if (pair.gradient) pair.gradient = clip_by_norm(pair.gradient, 0.1);
  }
  return optimizer.apply_gradients(pairs, model.step);
}

// Trains for two epochs, in which rank r has `counts[r]` examples and takes three a step. All the
// variables must then be those of one process that took every rank's examples of each step.
void expect_same_as_one_process(const MakeOptimizer& make, std::vector<int> counts,
                                bool clips = false) {
  counts.resize(size(), 4);
  const auto batch_of = [&](int owner, int step) {
    Batch batch;
    for (int i = 3 * step; i < std::min(3 * step + 3, counts[owner]); ++i) {
      batch.push_back(i * size() + owner);
    }
    return batch;
  };

  Regression whole(0);
  const Value whole_step = training_step(*make(), whole, clips);
  Session alone(whole.graph);
  run(alone, global_variables_initializer(whole.graph));

  Regression part(rank());
  // These come before the optimizer's slots, and cover them all the same.
  const Value start = broadcast_variables(*world, part.graph), finish = join(*world, part.graph);
  const std::unique_ptr<Optimizer> wrapped = make();
  DistributedOptimizer optimizer(*world, *wrapped, dim(part.examples, 0));
  const Value part_step = training_step(optimizer, part, clips);
  Session together(part.graph);
  run(together, global_variables_initializer(part.graph));
  run(together, start);

  for (int epoch = 0; epoch < 2; ++epoch) {
    for (int step = 0; 3 * step < *std::max_element(counts.begin(), counts.end()); ++step) {
      Batch joined;
      for (int owner = 0; owner < size(); ++owner) {
        for (const int example : batch_of(owner, step)) joined.push_back(example);
      }
      run(alone, whole_step, {{whole.examples, joined}});
      const Batch mine = batch_of(rank(), step);
      if (!mine.empty()) run(together, part_step, {{part.examples, mine}});
    }
    run(together, finish);
  }

  const std::vector<Variable> variables = whole.graph.variables();
  const Results expected = run(alone, variables), actual = run(together, part.graph.variables());
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(is_near(actual[i].tensor(), expected[i].tensor())) << variables[i].name();
  }
}

template <class Kind>
std::unique_ptr<Optimizer> make() {
  return std::make_unique<Kind>(0.05);
}

TEST(Training, EveryOptimizerGivesTheWeightsOfTheJoinedBatch) {
  for (const auto& maker :
       {make<GradientDescentOptimizer>, make<MomentumOptimizer>, make<AdagradOptimizer>,
        make<RMSPropOptimizer>, make<AdamOptimizer>, make<LazyAdamOptimizer>}) {
    expect_same_as_one_process(maker, {6, 6, 6});
  }
}

TEST(Training, ClippingSeesTheGradientsOfTheJoinedBatch) {
  expect_same_as_one_process(make<MomentumOptimizer>, {9, 7, 8}, /*clips=*/true);
}

TEST(Training, MinimizeClipsTheAveragedGradient) {
  for (const MinimizeOptions& options :
       {MinimizeOptions{.clip_value = 2}, MinimizeOptions{.clip_norm = 2},
        MinimizeOptions{.global_clip_norm = 2}}) {
    Graph graph;
    const Variable w = graph.variable("w", 0.0);
    const Value loss = w * (rank() == 0 ? 8 * size() : 0);  // The mean gradient is 8.
    GradientDescentOptimizer descent(1);
    const Value step = DistributedOptimizer(*world, descent, 1).minimize(loss, options);
    const Value start = broadcast_variables(*world, graph);
    Session session(graph);
    run(session, global_variables_initializer(graph));
    run(session, start);
    run(session, step);
    EXPECT_TRUE(is_near(run(session, w)[0].tensor(), Tensor(-2.F)));
  }
}

TEST(Training, RanksWithUnequalDataFinish) {
  for (const std::vector<int>& counts :
       {std::vector{11, 4, 1}, {2, 10, 5}, {0, 0, 7}, {0, 5, 0}, {5, 0, 0}, {0, 0, 0}}) {
    expect_same_as_one_process(make<LazyAdamOptimizer>, counts);
  }
}

// Thirteen rows in batches of six leave a last step in which only rank 0 has one.
TEST(Training, RanksShareAPipelineAndKeepTheirLocalVariables) {
  enum class Sharing { none, of_rows, of_batches };
  const auto train = [&](Sharing sharing) {
    Graph graph;
    std::vector<float> rows(13);
    std::iota(rows.begin(), rows.end(), 1.0f);
    const bool is_split = sharing == Sharing::of_rows;
    const Queue queue = input_producer(graph, is_split ? world->share(rows) : rows,
                                       {.num_epochs = 1, .shuffle = false});
    Value x =
        batch(queue.dequeue(), is_split ? 6 / size() : 6, {.allow_smaller_final_batch = true})[0];
    if (sharing == Sharing::of_batches) x = world->share(x);
    const Variable w = graph.variable("w", 0.0), own = local_variable(graph, "own", rank());
    const Value loss = reduce_mean(square(w - x));
    MomentumOptimizer momentum(0.1);
    const Value step = sharing == Sharing::none
                           ? momentum.minimize(loss)
                           : DistributedOptimizer(*world, momentum, dim(x, 0)).minimize(loss);
    Session session(graph);
    run(session, {global_variables_initializer(graph), local_variables_initializer(graph)});
    run(session, broadcast_variables(*world, graph));
    start_queue_runners(session);
    absl::Status status;
    while (status.ok()) status = session.run(step).status();
    EXPECT_EQ(status.code(), StatusCode::kOutOfRange) << status;
    run(session, join(*world, graph));
    EXPECT_EQ(run(session, own)[0].scalar<int>(), rank());
    return run(session, w)[0].tensor();
  };
  if (6 % size() != 0) GTEST_SKIP();
  const Tensor expected = train(Sharing::none);
  EXPECT_TRUE(is_near(train(Sharing::of_rows), expected));
  EXPECT_TRUE(is_near(train(Sharing::of_batches), expected));
}

TEST(Training, BytesFollowTheRowsTouched) {
  if (size() == 1) GTEST_SKIP();
  Graph graph;
  const Variable table = graph.variable("table", {1'000'000, 2}, zeros_initializer());
  const Value ids = graph.placeholder("ids", int32, {unknown});
  AdagradOptimizer adagrad(0.1);
  const Value step =
      DistributedOptimizer(*world, adagrad, dim(ids, 0)).minimize(reduce_mean(gather(table, ids)));
  Session session(graph);
  if (rank() == 0) run(session, global_variables_initializer(graph));
  run(session, broadcast_variables(*world, graph));

  const auto bytes_for = [&](int lookups, int rows) {
    std::vector<int> batch(lookups);
    for (int i = 0; i < lookups; ++i) batch[i] = i % rows * 999 + rank();
    const int64_t before = world->bytes_sent();
    EXPECT_LT(run(session, step, {{ids, batch}}).allocated_bytes(), 100'000);
    return world->bytes_sent() - before;
  };
  const int64_t fixed = kHeaderBytes + sizeof(int64_t), each = sizeof(int) + 2 * sizeof(float);
  EXPECT_EQ(bytes_for(10, 10), fixed + 10 * each);
  EXPECT_EQ(bytes_for(100, 100), fixed + 100 * each);
  EXPECT_EQ(bytes_for(100, 10), fixed + 10 * each);

  // With equal data, a join sends no variables.
  const int64_t before = world->bytes_sent();
  run(session, join(*world, graph));
  EXPECT_EQ(world->bytes_sent() - before, kHeaderBytes);
}

TEST(Training, AStepNeedsABroadcastFirst) {
  Regression model(rank());
  AdamOptimizer adam;
  const Value step = DistributedOptimizer(*world, adam, 1).minimize(model.loss);
  Session session(model.graph);
  run(session, global_variables_initializer(model.graph));
  EXPECT_TRUE(fails(session.run(step, {{model.examples, Batch{1}}}),
                    StatusCode::kFailedPrecondition, {"mpi::broadcast_variables", "ranks.cc"}));
}

TEST(Training, GradientsAreAveragedExactlyOnce) {
  Graph graph;
  const Variable a = graph.variable("a", 0.0), b = graph.variable("b", 0.0);
  const Value loss = (a + b) * (rank() + 1);
  GradientDescentOptimizer descent(1);
  DistributedOptimizer optimizer(*world, descent, 1);
  const Value shared = optimizer.compute_gradients(loss, {a})[0].gradient * 2;
  const Value mixed = optimizer.apply_gradients({{shared, a}, {gradients(loss, b)[0], b}});
  const Value plain = optimizer.apply_gradients({{shared, a}});
  Session session(graph);
  run(session, {global_variables_initializer(graph), broadcast_variables(*world, graph)});
  const Results results = run(session, {a, b, mixed});
  EXPECT_FLOAT_EQ(results[0].scalar<float>(), -(size() + 1.0f));
  EXPECT_FLOAT_EQ(results[1].scalar<float>(), -(size() + 1.0f) / 2);
  const int64_t before = world->bytes_sent();
  run(session, plain);
  EXPECT_EQ(world->bytes_sent() - before, size() > 1 ? kHeaderBytes + 4 : 0);
  EXPECT_TRUE(throws([&] { optimizer.minimize(graph.constant(1.0)); }, {"No gradients provided"}));
}

TEST(Training, MinimizeAveragesALossThatUsesAnAveragedGradient) {
  Graph graph;
  const Variable w = graph.variable("w", 0.0);
  GradientDescentOptimizer descent(1);
  DistributedOptimizer optimizer(*world, descent, 1);
  const Value two = optimizer.compute_gradients(w * 2)[0].gradient;
  const Value step = optimizer.minimize(w * stop_gradient(two) * (rank() + 1));
  Session session(graph);
  run(session, global_variables_initializer(graph));
  run(session, broadcast_variables(*world, graph));
  run(session, step);
  EXPECT_FLOAT_EQ(run(session, w)[0].scalar<float>(), -(size() + 1.0f));
}

TEST(Collectives, SumsKeepTheirKindsAndTypes) {
  Graph graph;
  const Tensor matrix = random_tensor(float32, {50, 70}, 1);
  const int mine = rank() + 1, total = size() * (size() + 1) / 2;
  // Rank r has r rows, so rank 0 has none.
  const Value slices =
      indexed_slices(range(graph.constant(rank())), graph.ones({rank(), 3}, float64), {size(), 3});
  const std::vector<Value> sums =
      all_reduce(*world, {graph.constant(mine), graph.constant(matrix) * mine, slices, Value(),
                          graph.constant(int64_t{1} << 40, int64), graph.zeros({0, 2}), slices,
                          graph.constant({1.0, 2.0})});
  const Results results = run(sums);
  EXPECT_EQ(results[0].scalar<int>(), total);
  EXPECT_TRUE(is_near(results[1].tensor(), run(graph.constant(matrix) * total)[0].tensor()));
  std::vector<double> rows;
  for (int row = 0; row < size(); ++row) rows.insert(rows.end(), 3, size() - 1 - row);
  EXPECT_EQ(results[2].slices().to_dense(), Tensor(rows, {size(), 3}));
  EXPECT_EQ(results[2].slices().indices().size(), total - size());
  EXPECT_EQ(sums[2].shape(), Shape({size(), 3}));
  EXPECT_FALSE(sums[3]);
  EXPECT_EQ(results[4].scalar<int64_t>(), int64_t{size()} << 40);
  EXPECT_EQ(results[5].tensor().shape(), Shape({0, 2}));
  EXPECT_EQ(results[6].slices(), results[2].slices());
  EXPECT_EQ(results[7].tensor(), Tensor({1.0f * size(), 2.0f * size()}));
}

TEST(Collectives, AWeightOfZeroLeavesOutEvenNaN) {
  Graph graph;
  const Value weight = graph.placeholder("weight", int32, {});
  const Value x = graph.constant({rank() == 0 ? 5.0 : std::nan("")});
  const std::vector<Value> means = average(*world, {x, indexed_slices({rank()}, x, {9})}, weight);
  const Results one = run(means, {{weight, rank() == 0 ? 3 : 0}});
  EXPECT_EQ(one[0].scalar<float>(), 5);
  EXPECT_EQ(one[1].slices().values(), Tensor({5.0f}));
  const Results none = run(means, {{weight, 0}});
  EXPECT_EQ(none[0].scalar<float>(), 0);
  EXPECT_EQ(none[1].slices().indices().size(), 0);
  EXPECT_TRUE(fails(Session(graph).run(means, {{weight, -1}}), StatusCode::kInvalidArgument,
                    {"not negative, but is -1"}));
}

TEST(Collectives, PassesNeitherMoveNorMergeThem) {
  Graph graph;
  const Value one = graph.constant(1);
  const auto count = [&](int steps) {
    return std::get<1>(while_loop([&](Value i, Value) { return i < steps; },
                                  [&](Value i, Value sum) {
                                    return std::tuple{i + 1, sum + all_reduce(*world, one)[0]};
                                  },
                                  std::tuple{graph.constant(0), graph.constant(0)}));
  };
  const Values fetches = {count(20), count(30), all_reduce(*world, one)[0],
                          all_reduce(*world, one)[0]};
  Session session(graph, {.threads = 2, .passes = rank() == 0 ? Passes() : Passes::none()});
  const Results results = run(session, fetches);
  EXPECT_EQ(results[0].scalar<int>(), 20 * size());
  EXPECT_EQ(results[1].scalar<int>(), 30 * size());
  EXPECT_EQ(results[3].scalar<int>(), size());
}

TEST(Collectives, BroadcastNeedsOnlyRankZeroToHaveValues) {
  Graph graph;
  const Value free_shape = graph.placeholder("free_shape", uint8, Shape::any());
  graph.variable("bytes", free_shape);
  const Tensor bytes(std::vector<uint8_t>(10'001, 7), {73, 137});
  const std::vector<Tensor> values = {Tensor({"a", "", "long enough to be on the heap"}), "", true,
                                      Tensor::zeros(float64, {0, 3}), int64_t{-5}};
  for (size_t i = 0; i < values.size(); ++i) graph.variable(to_string("v", i), values[i]);
  Session session(graph);
  const Value broadcast = broadcast_variables(*world, graph);
  if (rank() == 0) {
    EXPECT_TRUE(fails(session.run(broadcast), StatusCode::kFailedPrecondition,
                      {"uninitialized value bytes"}));
    run(session, global_variables_initializer(graph), {{free_shape, bytes}});
  }
  run(session, broadcast);
  const Results results = run(session, graph.variables());
  EXPECT_EQ(results[0].tensor(), bytes);
  for (size_t i = 0; i < values.size(); ++i) EXPECT_EQ(results[i + 1].tensor(), values[i]);
}

TEST(Collectives, SharesCoverEveryItemOnce) {
  Graph graph;
  std::vector<int> seen(7), items(7);
  std::iota(items.begin(), items.end(), 0);
  for (const int item : world->share(items)) ++seen[item];
  EXPECT_EQ(run(all_reduce(*world, graph.constant(seen)))[0].tensor(), std::vector<int>(7, 1));
}

TEST(Collectives, RanksDivideTheCores) {
  Graph graph;
  const int threads = run(all_reduce(*world, graph.constant(world->threads())))[0].scalar<int>();
  EXPECT_GE(world->threads(), 1);
  EXPECT_LE(threads, std::max<int>(std::thread::hardware_concurrency(), size()));
}

TEST(Mistakes, InBuildingAreRefused) {
  Graph graph;
  const Value x = graph.constant({1.0, 2.0});
  EXPECT_TRUE(throws(
      [&] {
        average(*world, {x, graph.constant(1)}, 1);
      },
      {"A mean takes floats, but value 1 is int32", "ranks.cc"}));
  EXPECT_TRUE(throws([&] { all_reduce(*world, graph.constant("a")); }, {"value 0 is string"}));
  EXPECT_TRUE(throws([&] { all_reduce(*world, graph.sparse_placeholder("s", float32)); },
                     {"sparse_to_dense"}));
  EXPECT_TRUE(throws([&] { average(*world, x, x); }, {"the weight", "(2,)"}));
  EXPECT_TRUE(throws([] { World({.max_message_bytes = 0}); }, {"max_message_bytes"}));
}

// The last rank builds something else. Each failure reaches every rank, and leaves them in step.
TEST(Mistakes, RanksThatDisagreeAreToldHow) {
  if (size() == 1) GTEST_SKIP();
  const bool is_odd = rank() == size() - 1;
  const auto expect_told = [&](const std::function<Values(Graph&)>& build, const std::string& usual,
                               const std::string& odd) {
    Graph graph;
    const Values fetches = build(graph);
    Session session(graph);
    run(session, global_variables_initializer(graph));
    EXPECT_TRUE(fails(
        session.run(fetches), StatusCode::kFailedPrecondition,
        {to_string("rank 0 has ", usual, ", where rank ", size() - 1, " has ", odd), "ranks.cc"}));
  };
  expect_told(
      [&](Graph& g) {
        return all_reduce(*world, g.ones({is_odd ? 2 : 3, is_odd ? 3 : 2}));
      },
      "value 0 as dense float32 of shape (3, 2)", "value 0 as dense float32 of shape (2, 3)");
  expect_told(
      [&](Graph& g) {
        const Value x = g.ones({1});
        return all_reduce(*world, is_odd ? indexed_slices({0}, x, {1}) : x);
      },
      "value 0 as dense float32 of shape (1,)", "value 0 as IndexedSlices");
  expect_told(
      [&](Graph& g) {
        const Variable a = g.variable("a", 1.0), b = g.variable("b", 1.0);
        AdamOptimizer adam;
        return Values{broadcast_variables(*world, g),
                      DistributedOptimizer(*world, adam, 1)
                          .compute_gradients(is_odd ? a * 2 : a * b)[0]
                          .gradient};
      },
      "the gradient of b as dense float32 of shape ()", "the gradient of b as None");
  expect_told(
      [&](Graph& g) {
        const Value first = all_reduce(*world, g.ones({2}))[0];
        const Value second = all_reduce(*world, g.ones({2}))[0];
        return is_odd ? second : first;
      },
      "the sum AllReduce \"AllReduce\"", "the sum AllReduce \"AllReduce_1\"");
  expect_told(
      [&](Graph& g) {
        if (is_odd) g.variable("extra", 1);
        return broadcast_variables(*world, g);
      },
      "nothing more", "the variable extra as int32");
  expect_told([&](Graph& g) { return is_odd ? join(*world, g) : broadcast_variables(*world, g); },
              "broadcast_variables", "join");
}

TEST(Mistakes, ARankMayRetryARunThatFailedBeforeItsCollective) {
  Graph graph;
  const Value index = graph.placeholder("index", int32, {});
  const Value sum = all_reduce(*world, gather(graph.constant({1, 2}), index))[0];
  Session session(graph);
  if (rank() == 0) {
    EXPECT_FALSE(session.run(sum, {{index, 2}}).ok());
  }
  EXPECT_EQ(run(session, sum, {{index, 1}})[0].scalar<int>(), 2 * size());
}

TEST(Mistakes, AGraphMayOutliveItsWorld) {
  Graph graph;
  Value sum;
  {
    const World brief;
    sum = all_reduce(brief, graph.constant(1))[0];
    EXPECT_EQ(run(sum)[0].scalar<int>(), size());
  }
  EXPECT_TRUE(fails(Session(graph).run(sum), StatusCode::kFailedPrecondition, {"is gone"}));
}

Value some_collective(Graph& graph) { return all_reduce(*world, graph.constant(1))[0]; }

void hang() { std::this_thread::sleep_for(std::chrono::hours(1)); }

TEST(DISABLED_Ending, ARankEndsEarly) {
  if (rank() == 1) return;
  Graph graph;
  Session session(graph);
  for (const Value& collective : {some_collective(graph), join(*world, graph)}) {
    EXPECT_TRUE(fails(session.run(collective), StatusCode::kAborted,
                      {"Rank 1 has ended", "mpi::join", "ranks.cc"}));
  }
}

// Rank 0 leaves through ~World, and the others must synchronise with it.
TEST(DISABLED_Ending, TheProgramFinalizes) {
  if (rank() == 0) return;
  Graph graph;
  const Value sum = some_collective(graph);
  MPI_Finalize();
  EXPECT_TRUE(fails(Session(graph).run(sum), StatusCode::kFailedPrecondition, {"MPI_Finalize"}));
}

TEST(DISABLED_Ending, ARankThrows) {
  if (rank() == 1) throw std::runtime_error("rank 1 threw this");
  hang();
}

TEST(DISABLED_Ending, AWaitIsInterrupted) {
  if (rank() == 1) hang();
  Graph graph;
  const Value sum = some_collective(graph);
  Session session(graph);
  const int64_t before = world->bytes_sent();
  std::atomic<bool> is_cancelled = false;
  std::thread other([&] {
    while (world->bytes_sent() == before) std::this_thread::yield();
    std::cout << session.run(sum).status() << '\n';
    is_cancelled = true;
  });
  // Two hundred polls take longer than `warn_after`.
  int polls = 0;
  const absl::Status cancelled =
      session.run(sum, {}, {.is_cancelled = [&] { return is_cancelled && ++polls > 200; }})
          .status();
  other.join();
  std::cout << cancelled << '\n' << session.run(sum).status() << '\n';
}

}  // namespace
}  // namespace runnel::mpi

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  try {
    // Messages this small make buffers travel in pieces, as those of gigabytes would.
    const char* bytes = std::getenv("MAX_MESSAGE_BYTES");
    const runnel::mpi::World world(
        {.warn_after = std::chrono::milliseconds(50),
         .max_message_bytes = bytes != nullptr ? std::stoi(bytes) : 1 << 20});
    runnel::mpi::world = &world;
    return RUN_ALL_TESTS();
  } catch (const std::exception& error) {
    // In one piece, which other ranks' output cannot split.
    std::cerr << runnel::to_string("Caught: ", error.what(), '\n');
    return 1;
  }
}
