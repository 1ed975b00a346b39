#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

constexpr SessionOptions kStopping = {.stop_at_nan = true};

TEST(StopAtNan, NamesTheGradientsOpAndLeavesTheWeights) {
  Graph graph;
  const Variable w = graph.variable("w", std::vector{4.F, 0.F});
  const int line = __LINE__ + 1;
  const Value squares = square(w);
  const Value step = GradientDescentOptimizer(1).minimize(reduce_sum(sqrt(squares)));
  for (const bool stops : {false, true}) {
    Session session(graph, {.stop_at_nan = stops});
    session.run(global_variables_initializer(graph)).value();
    const absl::Status status = session.run(step).status();
    EXPECT_EQ(status.ok(), !stops);
    EXPECT_TRUE(is_near(session.run(w).value()[0].tensor(),
                        stops ? std::vector{4.F, 0.F} : std::vector{3.F, NAN}));
    if (!stops) continue;
    EXPECT_TRUE(mentions(status.ToString(), {"made a NaN", "Square", to_string(__FILE__, ':', line),
                                             "element 1", "Input "}));
  }
}

TEST(StopAtNan, NamesTheStepOfEachLoopAndTheInputs) {
  Graph graph;
  const Variable total = graph.variable("total", 0.0);
  const auto outer = [&](Value i) {
    const auto inner = [&](Value j) {
      assign_add(total, sqrt(cast(4 - i * j, float32)));
      return j + 1;
    };
    while_loop([](Value j) { return j < 4; }, inner, graph.constant(0));
    return i + 1;
  };
  const Value steps = while_loop([](Value i) { return i < 5; }, outer, graph.constant(0));
  Session session(graph, kStopping);
  session.run(global_variables_initializer(graph)).value();
  EXPECT_TRUE(mentions(session.run(steps).status().ToString(),
                       {"Sqrt", "in step 3 of While", "in step 2 of While", "-2"}));
  EXPECT_FALSE(std::isnan(session.run(total).value()[0].scalar<float>()));
}

TEST(StopAtNan, LetsInfinitiesAndGivenNansPass) {
  Inputs in;
  const Value x = in.add(std::vector{0.F, 1.F}), given = in.add(std::vector{NAN, 1.F});
  Session session(in.graph, kStopping);
  const Results results = session.run({exp(log(x)), given + 1}, in.feeds).value();
  EXPECT_TRUE(is_near(results[0].tensor(), std::vector{0.F, 1.F}));
  EXPECT_TRUE(is_near(results[1].tensor(), std::vector{NAN, 2.F}));
  EXPECT_TRUE(mentions(session.run(log(x) * x, in.feeds).status().ToString(), {"Mul", "-inf"}));
}

TEST(StopAtNan, ChangesNoResult) {
  Inputs in;
  const Value x = in.add(random_tensor(float32, {3, 5, 4}, 1), {unknown, unknown, 4});
  LSTMCell cell(6);
  const Value y = reduce_sum(square(dynamic_rnn(cell, x).outputs));
  const Value grad = gradients(y, x)[0];
  Session session(in.graph, kStopping);
  session.run(global_variables_initializer(in.graph)).value();
  EXPECT_TRUE(is_near(session.run(grad, in.feeds).value()[0].tensor(), run(grad, in.feeds)));
}

}  // namespace
}  // namespace runnel::testing
