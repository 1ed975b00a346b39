// A value of another graph, or of the inside of a loop or a cond, is refused wherever it is used.
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

Value once(const Value& first, const std::function<Value(const Value&)>& body) {
  return while_loop([](const Value& x) { return x < 9; }, body, first, {.maximum_iterations = 1});
}

// `stray` is a float32 scalar that the top level of `graph` cannot use.
void expect_refused(Graph& graph, const Value& stray, const std::string& reason) {
  Value x = graph.placeholder("x", float32, {});
  const Variable v = graph.variable("v", 1.f);
  const Value loss = v * x;
  const auto identity_of = [](const Value& value) { return value; };
  const std::vector<std::pair<const char*, std::function<void()>>> uses = {
      {"an operand", [&] { x + stray; }},
      {"the first operand", [&] { stray + x; }},
      {"an item of a list",
       [&] {
         reduce_sum({x, stray});
       }},
      {"a part", [&] { sparse_tensor({{0}}, expand_dims(x, 0), {cast(stray, int64)}); }},
      {"an x", [&] { gradients(loss, stray); }},
      {"a y",
       [&] {
         gradients({loss, stray}, x);
       }},
      {"a grad_y", [&] { gradients(x, x, stray); }},
      {"a control dependency",
       [&] {
         const ControlDependencies after(graph, {stray});
         identity(x);
       }},
      {"a member of a group", [&] { group(graph, {stray}); }},
      {"a variable's new value", [&] { assign(v, stray); }},
      {"an array's element", [&] { TensorArray(graph, float32, 1).write(0, stray).stack(); }},
      {"a queue's element", [&] { fifo_queue(graph, 1, {float32}).enqueue({stray}); }},
      {"a loop's result", [&] { once(x, [&](const Value&) { return stray; }); }},
      {"a loop's condition",
       [&] { while_loop([&](const Value&) { return stray < 0; }, identity_of, x); }},
      {"a branch's result",
       [&] {
         cond(
             x > 0, [&] { return stray; }, [&] { return x; });
       }},
      {"a learning rate", [&] { GradientDescentOptimizer(stray).minimize(loss); }},
      {"a gradient",
       [&] {
         AdamOptimizer(0.1).apply_gradients({{stray, v}});
       }},
      {"a loss", [&] { GradientDescentOptimizer(0.1).minimize(stray, {.variables = {v}}); }},
  };
  for (const auto& [name, use] : uses) EXPECT_TRUE(throws(use, {reason})) << name;
  EXPECT_TRUE(throws([&] { graph.variable("w", stray); }, {}));

  Session session(graph);
  const Texts parts = {reason == "another Graph" ? reason : "inside a while_loop or cond"};
  EXPECT_TRUE(mentions(session.run(stray).status().ToString(), parts));
  EXPECT_TRUE(mentions(session.run(x, {{x, 1.f}, {stray, 1.f}}).status().ToString(), parts));
  ASSERT_TRUE(session.run(v.initializer()).ok());
  EXPECT_EQ(session.run(loss, {{x, 3.f}}).value()[0].tensor(), Tensor(3.f));
}

TEST(Misplaced, AValueOfAnotherGraph) {
  Graph graph, other;
  expect_refused(graph, other.placeholder("y", float32, {}), "another Graph");

  const Variable own = graph.variable("own", 1.f), foreign = other.variable("foreign", 1.f);
  EXPECT_TRUE(throws([&] { own + foreign; }, {"another Graph"}));
  EXPECT_TRUE(throws(
      [&] {
        GradientDescentOptimizer(0.1).minimize(own * 2, {.variables = {own, foreign}});
      },
      {"another Graph"}));
  EXPECT_TRUE(
      throws([&] { GradientDescentOptimizer(0.1).minimize(own * 2, {.global_step = foreign}); },
             {"another Graph"}));
}

TEST(Misplaced, AValueOfALoop) {
  for (const bool is_variable : {false, true}) {
    Graph graph;
    Value inner;
    once(graph.constant(1.f), [&](const Value& x) { return inner = is_variable ? x : x * 2; });
    expect_refused(graph, inner, "inside of a while_loop or cond");
  }
}

TEST(Misplaced, AValueOfABranch) {
  Graph graph;
  Value x = graph.constant(1.f);
  Value inner;
  const auto keep = [&] { return inner = x * 2; };
  cond(x > 0, keep, [&] { return x; });
  expect_refused(graph, inner, "inside of a while_loop or cond");
  EXPECT_TRUE(throws([&] { cond(x > 0, keep, [&] { return inner; }); }, {"inside of a"}));
}

}  // namespace
}  // namespace runnel::testing
