#include <thread>

#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

TEST(Variables, LiveInTheirSession) {
  Graph graph;
  const Variable v = graph.variable("v", {1.0, 2.0});
  const Value doubled = assign(v, v * 2);
  Session first(graph);
  Session second(graph);
  const absl::Status unset = first.run(doubled).status();
  EXPECT_EQ(unset.code(), absl::StatusCode::kFailedPrecondition);
  EXPECT_TRUE(
      mentions(unset.ToString(), {"uninitialized value v", "ReadVariableOp", "variables_test.cc"}));
  ASSERT_TRUE(first.run(v.initializer()).ok());
  ASSERT_TRUE(second.run(global_variables_initializer(graph)).ok());
  EXPECT_EQ(first.run(doubled).value()[0].tensor(), Tensor({2.F, 4.F}));
  EXPECT_EQ(second.run(v).value()[0].tensor(), Tensor({1.F, 2.F}));
}

TEST(Variables, ReadsAreSnapshotsInBuildOrder) {
  Graph graph;
  const Variable v = graph.variable("v", {1, 2, 3});
  const Value before = v.read_value();
  const Value added = assign_add(v, {10, 10, 10});
  const Value between = v.read_value();
  const Value scattered = scatter_sub(v, {0, 0}, {1, 2});
  const Results results = run_all({v, scattered, between, added, before});
  EXPECT_EQ(results[4].tensor(), Tensor({1, 2, 3}));
  EXPECT_EQ(results[2].tensor(), Tensor({11, 12, 13}));
  EXPECT_EQ(results[0].tensor(), Tensor({8, 12, 13}));
  EXPECT_EQ(run(between), Tensor({1, 2, 3}));
}

TEST(Variables, NeverKeepOrWriteAFeed) {
  Graph graph;
  const Variable v = graph.variable("v", {0.0, 0.0});
  const Value input = graph.placeholder("input", float32, {2});
  std::vector<float> memory = {1, 2};
  Session session(graph);
  const Results results =
      session
          .run({assign(v, input), input, exp(input)}, {{input, Tensor::view(memory.data(), {2})}})
          .value();
  EXPECT_EQ(memory, (std::vector<float>{1, 2}));
  memory[0] = 9;
  ASSERT_TRUE(session.run(assign_add(v, {1.0, 1.0})).ok());
  EXPECT_EQ(session.run(v).value()[0].tensor(), Tensor({2.F, 3.F}));
  EXPECT_EQ(results[0].tensor(), Tensor({1.F, 2.F}));
  EXPECT_EQ(results[1].tensor(), Tensor({1.F, 2.F}));
}

TEST(Variables, ScopesNameAndShareThem) {
  Graph graph;
  const auto make = [&](Reuse reuse, const char* name, const Shape& shape) {
    const VariableScope outer(graph, "model", reuse);
    const VariableScope inner(graph, "layer");
    return graph.variable(name, shape, ones_initializer());
  };
  const Variable w = make(Reuse::no, "w", {2});
  EXPECT_EQ(w.name(), "model/layer/w");
  EXPECT_EQ(make(Reuse::yes, "w", {2}).output(), w.output());
  EXPECT_EQ(make(Reuse::automatic, "w", {2}).output(), w.output());
  EXPECT_TRUE(
      throws([&] { make(Reuse::no, "w", {2}); }, {"model/layer/w already exists", "Reuse::yes"}));
  EXPECT_TRUE(throws([&] { make(Reuse::yes, "b", {2}); }, {"model/layer/b does not exist"}));
  EXPECT_TRUE(throws([&] { make(Reuse::yes, "w", {3}); }, {"(3,)", "(2,)"}));
  graph.variable("step", 0, {.trainable = false});
  EXPECT_EQ(graph.variables().size(), 2);
  EXPECT_EQ(graph.trainable_variables().size(), 1);
  const NameScope scope(graph, "loss");
  EXPECT_EQ(tanh(w).name(), "loss/Tanh:0");
  EXPECT_EQ(tanh(w).name(), "loss/Tanh_1:0");
}

TEST(Variables, InitialiseFromOneAnother) {
  Graph graph;
  const Variable a = graph.variable("a", {3}, random_normal_initializer(0, 1));
  const Variable b = graph.variable("b", a * 2);
  EXPECT_EQ(run(b - a * 2), Tensor({0.F, 0.F, 0.F}));
}

TEST(Variables, RefuseValuesThatDoNotFit) {
  Inputs inputs;
  const Variable v = inputs.graph.variable("v", {1.0, 2.0});
  const Value three = inputs.add({1.F, 2.F, 3.F});
  EXPECT_TRUE(throws([&] { assign(v, {1.0}); }, {"(2,)", "(1,)", "variables_test.cc"}));
  EXPECT_TRUE(throws([&] { assign(three, three); }, {"Expected a Variable"}));
  EXPECT_TRUE(run_fails(assign(v, three), inputs.feeds, {"(2,)", "(3,)"}));
  EXPECT_TRUE(run_fails(assign_add(v, three), inputs.feeds, {"(2,)", "(3,)"}));
  EXPECT_TRUE(run_fails(scatter_update(v, {2}, {1.0}), {}, {"2", "[0, 2)"}));
}

TEST(Variables, ACancelledRunLeavesNoneHalfWritten) {
  Graph graph;
  const Variable v = graph.variable("v", {1 << 18}, zeros_initializer());
  const Value step = GradientDescentOptimizer(1).apply_gradients({{graph.ones({1 << 18}), v}});
  Session session(graph, {.threads = 1});
  ASSERT_TRUE(session.run(v.initializer()).ok());
  absl::Status status = absl::CancelledError();
  for (int patience = 0; absl::IsCancelled(status); ++patience) {
    // The pause makes the run ask at its every chance.
    const auto is_cancelled = [asked = 0, patience]() mutable {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      return asked++ >= patience;
    };
    status = session.run(step, {}, {.is_cancelled = is_cancelled}).status();
    const Results ends = session.run({reduce_min(v), reduce_max(v)}).value();
    ASSERT_EQ(ends[0].tensor(), ends[1].tensor());
  }
  EXPECT_TRUE(status.ok());
}

TEST(Variables, CanBeFedButThenNotWritten) {
  Graph graph;
  const Variable v = graph.variable("v", {1.0, 2.0});
  Session session(graph);
  const std::vector<Feed> feeds = {{v, Tensor({5.F, 6.F})}};
  EXPECT_EQ(session.run(v + gather(v, 1), feeds).value()[0].tensor(), Tensor({11.F, 12.F}));
  EXPECT_TRUE(mentions(session.run(assign(v, v), feeds).status().ToString(), {"can only be read"}));
}

}  // namespace
}  // namespace runnel::testing
