#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <set>
#include <thread>

#include "absl/base/config.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/platform/machine.h"
#include "runnel/runnel.h"
#include "tests/scratch.h"

namespace runnel::testing {
namespace {

TEST(Session, RunsOnlyWhatIsFetchedAndSurvivesErrors) {
  Graph graph;
  const std::string line = to_string("session_test.cc:", __LINE__ + 1);
  const Value x = graph.placeholder("x", float32, {unknown, 2});
  const Value index = graph.placeholder("index", int32, {});
  const Value row = gather(x, index);
  const Tensor rows = {{1.F, 2.F}, {3.F, 4.F}};
  Session session(graph);
  const auto error = [&](const std::vector<Feed>& feeds) {
    return session.run(row, feeds).status().ToString();
  };
  EXPECT_TRUE(mentions(
      error({}), {"INVALID_ARGUMENT", "feed a value for placeholder tensor 'x'", "'index'", line}));
  EXPECT_TRUE(
      mentions(error({{x, Tensor({1.F})}, {index, 0}}), {"(1,)", "(None, 2)", "x:0", line}));
  EXPECT_TRUE(mentions(error({{x, rows}, {index, 0.5}}), {"0.5", "float64", "int32", "index:0"}));
  EXPECT_TRUE(
      mentions(error({{x, rows}, {index, 5}}), {"5", "[0, 2)", "GatherV2", "session_test.cc"}));
  EXPECT_TRUE(mentions(error({{x, rows}, {x, rows}}), {"more than once"}));
  EXPECT_EQ(session.run(row, {{x, rows}, {index, 1}}).value()[0].tensor(), Tensor({3.F, 4.F}));
  EXPECT_EQ(session.run(index + 1, {{index, 1}}).value()[0].scalar<int32_t>(), 2);
  Graph other;
  EXPECT_TRUE(mentions(session.run(other.constant(1)).status().ToString(), {"another Graph"}));
}

TEST(Session, RefusesASparseValueForADensePlaceholder) {
  Graph graph;
  const Value x = graph.placeholder("x", float32);
  EXPECT_TRUE(run_fails(
      x, {{x, SparseTensor(Tensor({0}).reshaped({1, 1}), {1.F}, {2})}},
      {"Failed to convert elements of SparseTensor(", "sparse_to_dense", "session_test.cc"}));
}

TEST(Session, FeedingAValueCancelsWhatWasInferredFromIt) {
  Graph graph;
  const Value sizes = graph.constant({2, 3});
  const Value matrix = reshape(range(graph.constant(6)), sizes);
  const Value count = std::get<1>(while_loop([&](Value i, Value) { return i < dim(matrix, 0); },
                                             [](Value i, Value n) {
                                               return std::tuple{i + 1, n + 1};
                                             },
                                             std::tuple{graph.constant(0), 0}));
  const Value fallback = placeholder_with_default(sizes, {2});
  Session session(graph);
  EXPECT_EQ(session.run(count).value()[0].scalar<int32_t>(), 2);
  EXPECT_EQ(session.run(count, {{sizes, Tensor({6, 1})}}).value()[0].scalar<int32_t>(), 6);
  EXPECT_EQ(session.run(count, {{matrix, Tensor({1, 2, 3})}}).value()[0].scalar<int32_t>(), 3);
  EXPECT_EQ(session.run(fallback).value()[0].tensor(), Tensor({2, 3}));
  EXPECT_FALSE(session.run(fallback, {{fallback, Tensor({1})}}).ok());
}

TEST(Session, RefusesAFeedThatBreaksWhatGradientsAssume) {
  Graph graph;
  const Value x = graph.constant({1.0, 2.0});
  const Value grad = gradients(x * graph.constant({3.0, 4.0}), x)[0];
  const Value checked = grad + x;
  EXPECT_TRUE(run_fails(checked, {{x, Tensor({1.F})}}, {"(1,)", "(2,)", "gradients"}));
}

TEST(Session, AFedConstantReachesGradientsOrIsRefused) {
  Graph graph;
  const Value x = graph.constant({{1.0, 2.0}, {3.0, 4.0}});
  const Value n = graph.constant(2);
  const Value scale = graph.constant(2.0);
  const Value y = cond(
      n > 0, [&] { return gather(x, n - 1) * stop_gradient(scale); }, [&] { return gather(x, 0); });
  EXPECT_EQ(run(gradients(y, x)[0], {{n, 1}, {scale, 5.F}}), Tensor({{5.F, 5.F}, {0.F, 0.F}}));
  const Value by_axis = gradients(reduce_sum(x, n - 2) * Tensor({1.F, 10.F}), x)[0];
  EXPECT_TRUE(run_fails(by_axis, {{n, 3}}, {"Cannot feed", "Sum", "placeholder"}));
}

TEST(Session, KeepsTheChecksThatKnownShapesRestOn) {
  Inputs inputs;
  const Value three = inputs.add({1.F, 2.F, 3.F});
  const Value two = inputs.graph.zeros({2});
  const Value grown = while_loop([](Value) { return true; },
                                 [&](Value v) {
                                   return concat({v, three}, 0);
                                 },
                                 two, {.maximum_iterations = 1});
  EXPECT_TRUE(run_fails(size(grown), inputs.feeds, {"(5,)", "shape_invariants"}));
  EXPECT_TRUE(run_fails(group(inputs.graph, {grown}), inputs.feeds, {"(5,)"}));
  EXPECT_TRUE(run_fails(shape(ensure_shape(three, {2})), inputs.feeds, {"(3,)", "(2,)"}));
  EXPECT_TRUE(run_fails(gradients(two + 1, two, three), inputs.feeds, {"(3,)", "(2,)"}));
  const Value y = tanh(two);
  EXPECT_TRUE(run_fails(gradients(reduce_mean(y * y), y), {{y, Tensor({1.F})}}, {"(1,)", "(2,)"}));
  const TensorArray pair(inputs.graph, float32, 2, {.element_shape = Shape()});
  EXPECT_TRUE(run_fails(pair.stack(), {{pair, Tensor({1.F, 2.F, 3.F})}}, {"(3,)", "(2,)"}));
  EXPECT_TRUE(run_fails(gradients(y + 1, y), {{y, Tensor({1.F})}}, {"(1,)", "(2,)"}));
}

TEST(Session, GivesTheSameBitsForAnyNumberOfThreads) {
  Graph graph;
  const Value x = graph.constant(random_tensor(float32, {70, 6, 96}, 1));
  LSTMCell forward(80);
  GRUCell backward(80);
  const auto rnn = bidirectional_dynamic_rnn(forward, backward, x);
  const Value loss = reduce_mean(softmax(rnn.forward.outputs) * rnn.backward.outputs);
  Values fetches = gradients(loss, graph.trainable_variables());
  fetches.push_back(loss);
  std::vector<Results> results;
  for (const int threads : {1, 2, 5}) {
    Session session(graph, {.threads = threads});
    ASSERT_TRUE(session.run(global_variables_initializer(graph)).ok());
    results.push_back(session.run(fetches).value());
    for (size_t i = 0; i < fetches.size(); ++i) {
      EXPECT_EQ(results.back()[i].tensor(), results[0][i].tensor()) << threads << " threads";
    }
  }
}

TEST(Session, ServesManyThreadsAtOnce) {
  Graph graph;
  const Variable calls = graph.variable("calls", 0);
  const Value n = graph.placeholder("n", int32, {});
  const Value sum = reduce_sum(map_fn([](Value i) { return i * 2; }, range(n)));
  const Value counted = assign_add(calls, 1);
  Session session(graph);
  ASSERT_TRUE(session.run(calls.initializer()).ok());
  std::vector<std::thread> callers;
  for (int size = 1; size <= 4; ++size) {
    callers.emplace_back([&, size] {
      for (int run = 0; run < 100; ++run) {
        EXPECT_EQ(session.run({sum, counted}, {{n, size}}).value()[0].scalar<int32_t>(),
                  size * (size - 1));
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(session.run(calls).value()[0].scalar<int32_t>(), 400);
}

TEST(Session, ResultsOutliveIt) {
  Graph graph;
  const Tensor kept = Session(graph).run(random_uniform(graph, {1000}, 1, 2)).value()[0].tensor();
  EXPECT_GE(kept.values<float>()[999], 1);
}

TEST(Session, ReportsMemoryThatItCannotHave) {
  Inputs inputs;
  const Value huge = inputs.graph.zeros({inputs.add(1 << 20), 1 << 20});
  EXPECT_TRUE(run_fails(huge, inputs.feeds, {"Out of memory", "Fill"},
                        absl::StatusCode::kResourceExhausted));
}

TEST(Session, RefusesAGraphValueAsAFeed) {
  Graph graph;
  const Value x = graph.placeholder("x", float32, {});
  const Value y = graph.constant(1.F) + 1;
  Session session(graph);
  const std::string line = to_string("session_test.cc:", __LINE__ + 1);
  const auto feed = [&] { session.run(x, {{x, y}}).IgnoreError(); };
  EXPECT_TRUE(throws(feed, {"The value of a feed cannot be", y.name(), "fetch it",
                            "build the model on it", line}));
}

TEST(Session, StopsAnEndlessLoopOnATimeoutOrWhenCancelled) {
  for (const Shape& shape : {Shape(), Shape{100}}) {  // A loop of scalars runs no kernels.
    for (const Passes& passes : {Passes(), Passes::none()}) {
      Graph graph;
      const Value limit = graph.placeholder("limit", float32, {});
      const Value end =
          while_loop([&](Value x) { return (shape.rank() == 0 ? x : reduce_max(x)) < limit; },
                     [](Value x) { return x * 0.5 + 1; }, graph.zeros(shape));
      Session session(graph, {.passes = passes});
      const std::vector<Feed> endless = {{limit, 3.F}};
      EXPECT_TRUE(
          is_error(session.run(end, endless, {.timeout = std::chrono::milliseconds(10)}).status(),
                   absl::StatusCode::kDeadlineExceeded, {"timeout of 0.01 s"}));
      std::atomic<int> asked = 0;
      EXPECT_TRUE(is_error(
          session.run(end, endless, {.is_cancelled = [&] { return ++asked > 3; }}).status(),
          absl::StatusCode::kCancelled, {"cancelled"}));
      const RunOptions generous = {.timeout = std::chrono::hours(1),
                                   .is_cancelled = [] { return false; }};
      EXPECT_EQ(session.run(end, {{limit, 1.5F}}, generous).value()[0].values<float>()[0], 1.5F);
    }
  }
}

TEST(Session, KeepsARunWithinItsMemory) {
  Graph graph;
  const Value n = graph.placeholder("n", int32, {});
  const Value grown = while_loop([&](Value x) { return size(x) < n; },
                                 [](Value x) {
                                   return concat({x, x}, 0);
                                 },
                                 graph.zeros({1}), {.shape_invariants = {{unknown}}});
  Session session(graph);
  const RunOptions small = {.max_bytes = 100'000};
  EXPECT_TRUE(is_error(session.run(grown, {{n, 1 << 30}}, small).status(),
                       absl::StatusCode::kResourceExhausted, {"limit is 100000", "Concat"}));
  EXPECT_LE(session.run(grown, {{n, 1 << 13}}, small).value().peak_bytes(), 100'000);
  EXPECT_GT(session.run(grown, {{n, 1 << 16}}).value().peak_bytes(), 100'000);
  EXPECT_TRUE(is_error(session.run(grown, {{n, 1}}, {.max_bytes = -1}).status(),
                       absl::StatusCode::kInvalidArgument, {"max_bytes"}));
}

TEST(Session, KeepsThePlansThatWereUsedLast) {
  static int plans = 0;
  static const OpDef kCounted = {.name = "Counted",
                                 .effect = Effect::writes,
                                 .infer = [](const Node&) { return Types(); },
                                 .bind = [](const Node&, Resources&) -> Kernel {
                                   ++plans;
                                   return [](KernelContext&) {};
                                 }};
  Graph graph;
  const Value often = add_op(graph, kCounted, {});
  const Value once = add_op(graph, kCounted, {});
  Session session(graph);
  const int before = plans;
  ASSERT_TRUE(session.run(once).ok());
  for (int i = 0; i < 300; ++i)
    ASSERT_TRUE(session.run(often).ok() && session.run(graph.constant(i)).ok());
  EXPECT_EQ(plans - before, 2);
  ASSERT_TRUE(session.run(once).ok());
  EXPECT_EQ(plans - before, 3);
}

TEST(Session, RunsAndDifferentiatesALongChain) {
  Inputs inputs;
  const Value x = inputs.add({1.F, 2.F}, {2});
  Value y = x;
  for (int i = 0; i < 5001; ++i) y = -y;
  EXPECT_EQ(run(gradients(y * x, x)[0], inputs.feeds), Tensor({-2.F, -4.F}));
}

// A user's own op, with a gradient rule that is wrong on purpose unless `factor` is 3.
const OpDef kCube = {.name = "Cube",
                     .infer =
                         [](const Node& node) {
                           return Types{{node.input(0).dtype, node.input(0).shape}};
                         },
                     .compute =
                         [](KernelContext& context) {
                           context.output() = context.device().own(context.take(0));
                           for (double& x : context.output().mutable_values<double>())
                             x = x * x * x;
                         },
                     .gradient =
                         [](Backward& backward) {
                           backward.add(0, backward.grad() *
                                               backward.node().attr<double>("factor") *
                                               square(backward.input(0)));
                         }};

TEST(Session, DoesNotTakeAUsersOpForOneOfTheSameName) {
  // Its gradient is built for the value of its second input, unlike that of the library's gather.
  static const OpDef kNamesake = {
      .name = "GatherV2",
      .infer = [](const Node& node) -> Types { return {node.input(0).without_content()}; },
      .compute = [](KernelContext& context) { context.output() = context.take(0); },
      .gradient =
          [](Backward& backward) {
            backward.add(0, backward.grad() * backward.node().input(1).as_index().value_or(0));
          }};
  Graph graph;
  const Value x = graph.placeholder("x", float32, {});
  const Value factor = graph.constant(3);
  const Value grad = gradients(add_op(kNamesake, {x.output(), factor.output()}), x)[0];
  EXPECT_EQ(run(grad, {{x, 1.F}}), Tensor(3.F));
  EXPECT_TRUE(run_fails(grad, {{x, 1.F}, {factor, 4}}, {"Cannot feed", "built for its value"}));
}

TEST(GradientChecker, TellsARightRuleFromAWrongOne) {
  Graph graph;
  const Variable v = graph.variable("v", Tensor({0.1, 2.0, 0.5}));
  Session session(graph);
  ASSERT_TRUE(session.run(v.initializer()).ok());
  const auto check = [&](double factor) {
    return check_gradients(session, add_op(kCube, {gather(v, {1, 1, 2})}, {{"factor", factor}}), v)
        .value();
  };
  EXPECT_LT(check(3).error, 1e-8);
  const GradientCheck wrong = check(2);
  EXPECT_NEAR(wrong.error, 1.0 / 3, 1e-6);
  EXPECT_EQ(wrong.element, 1);
  EXPECT_EQ(session.run(v).value()[0].tensor(), Tensor({0.1, 2.0, 0.5}));
}

TEST(Session, ACancelledRunMakesNoPlan) {
  static int binds = 0;
  static constexpr OpDef kCounted = {
      .name = "Counted", .effect = Effect::writes, .bind = [](const Node&, Resources&) -> Kernel {
        ++binds;
        return [](KernelContext&) {};
      }};
  Graph graph;
  const Value counted = add_op(graph, kCounted, {});
  Session session(graph);
  EXPECT_TRUE(
      absl::IsCancelled(session.run(counted, {}, {.is_cancelled = [] { return true; }}).status()));
  EXPECT_EQ(binds, 0);
  EXPECT_TRUE(session.run(counted).ok());
  EXPECT_GT(binds, 0);
}

TEST(Session, UsesNoMoreThreadsThanCores) {
  static std::mutex mutex;
  static std::set<std::thread::id> threads;
  static constexpr OpDef kSpread = {
      .name = "Spread", .effect = Effect::writes, .compute = [](KernelContext& context) {
        context.device().parallel_for(256, 1 << 20, [](int64_t, int64_t) {
          std::this_thread::sleep_for(std::chrono::microseconds(200));
          const std::lock_guard guard(mutex);
          threads.insert(std::this_thread::get_id());
        });
      }};
  Graph graph;
  ASSERT_TRUE(Session(graph, {.threads = 1024}).run(add_op(graph, kSpread, {})).ok());
  EXPECT_LE(std::ssize(threads), internal::available_cores());
}

#ifndef ABSL_HAVE_THREAD_SANITIZER  // It does not allow threads in the child of a threaded process.

// Whether a forked child returns true, rather than false, or crashing or hanging.
bool holds_in_a_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(Fork, AChildRunsAndDestroysAUsedSession) {
  Graph graph;
  const Variable v = graph.variable("v", {1 << 18}, ones_initializer());
  const Value sum = reduce_sum(v + v);
  auto session = std::make_unique<Session>(graph);
  ASSERT_TRUE(session->run(v.initializer()).ok());
  const auto runs = [&] { return session->run(sum).value()[0].scalar<float>() == 1 << 19; };
  const auto destroys = [&] {
    session = nullptr;
    return true;
  };
  ASSERT_TRUE(runs());
  EXPECT_TRUE(holds_in_a_child(destroys));
  EXPECT_TRUE(holds_in_a_child([&] { return runs() && holds_in_a_child(runs) && destroys(); }));
  EXPECT_TRUE(runs());
}

bool is_refused_after_fork(Session& session, const Value& fetch) {
  const absl::Status status = session.run(fetch).status();
  return absl::IsFailedPrecondition(status) && mentions(status.ToString(), {"forked child"});
}

TEST(Fork, AChildCannotRunASessionWithQueueRunnersButDestroysIt) {
  Graph graph;
  const Value next = input_producer(graph, {1, 2, 3}).dequeue()[0];
  auto session = std::make_unique<Session>(graph);
  auto coordinator = std::make_unique<Coordinator>();
  start_queue_runners(*session, *coordinator);
  ASSERT_TRUE(session->run(next).ok());
  EXPECT_TRUE(holds_in_a_child([&] {
    const bool is_refused = is_refused_after_fork(*session, next);
    coordinator = nullptr;
    session = nullptr;
    Session fresh(graph);
    start_queue_runners(fresh);
    return is_refused && fresh.run(next).ok();
  }));
  EXPECT_TRUE(session->run(next).ok());
}

TEST(Fork, AChildCannotRunASessionThatWasRunningButDestroysIt) {
  Graph graph;
  const Value zero = graph.constant(0);
  const Value endless =
      while_loop([](Value i) { return i < 1; }, [](Value i) { return i * 2; }, zero);
  auto session = std::make_unique<Session>(graph);
  std::atomic<bool> has_started = false;
  std::atomic<bool> stops = false;
  std::thread running([&] {
    const auto is_cancelled = [&] {
      has_started = true;
      return stops.load();
    };
    EXPECT_TRUE(
        absl::IsCancelled(session->run(endless, {}, {.is_cancelled = is_cancelled}).status()));
  });
  while (!has_started) std::this_thread::yield();
  EXPECT_TRUE(holds_in_a_child([&] {
    const bool is_refused = is_refused_after_fork(*session, zero);
    session = nullptr;
    return is_refused;
  }));
  stops = true;
  running.join();
}

#endif

}  // namespace
}  // namespace runnel::testing
