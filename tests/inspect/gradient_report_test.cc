#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

using Cause = GradientReport::Conversion::Cause;

Texts ops_of(const std::vector<const Node*>& nodes) {
  Texts names;
  for (const Node* node : nodes) names.emplace_back(node->op->name);
  return names;
}

class Report : public ::testing::Test, public Inputs {
 protected:
  Report() { graph.on_warning(throw_warning); }

  GradientReport measure(const Value& y, const Values& xs, GradientOptions options = {}) {
    Session session(graph);
    return explain_gradients(session, y, xs, feeds, options).value();
  }

  Value sum_of_steps(int steps, const std::function<Value(const Value&)>& step) {
    return std::get<1>(while_loop([&](Value i, Value) { return i < steps; },
                                  [&](Value i, Value sum) {
                                    return std::tuple{i + 1, sum + reduce_sum(step(i))};
                                  },
                                  std::tuple{0, graph.constant(0.0)}));
  }

  const Value x = add(random_tensor(float32, {10, 2}, 1), {unknown, 2});
  const Value known = add(random_tensor(float32, {10, 2}, 2), {10, 2});
  const Value ids = add(std::vector{4, 1, 4});
};

TEST_F(Report, FollowsSlicesFromTheGatherToTheOpThatForcesThem) {
  const int line = __LINE__ + 1;
  const Value squashed = tanh(x);
  const Value y = gather(identity(-squashed), ids) + gather(known, ids);
  const GradientReport report = measure(y, {x, known});

  ASSERT_EQ(report.conversions.size(), 1);
  const GradientReport::Conversion& conversion = report.conversions[0];
  EXPECT_EQ(conversion.value, squashed.output());
  EXPECT_EQ(ops_of(conversion.gathers), Texts{"GatherV2"});
  EXPECT_EQ(ops_of(conversion.passed), (Texts{"Identity", "Neg"}));
  EXPECT_TRUE(conversion.warns);
  EXPECT_EQ(report.sparse_edges.size(), 4);
  EXPECT_TRUE(mentions(
      to_string(report),
      {x.name() + ": dense (80 B)", known.name() + ": sparse (2 of 10 rows touched, 36 B sparse",
       to_string("forced by  Tanh \"Tanh\" at ", __FILE__, ':', line), "(warns)",
       "shape is (None, 2)", "measured   2 of 10 rows touched, 36 B sparse, 80 B dense",
       "stay sparse to the end"}));

  const GradientReport fixed = explain_gradients(y, x, {.keep_sparse = true});
  EXPECT_TRUE(fixed.conversions.empty());
  EXPECT_TRUE(fixed.sources[0].gradient.is_slices());
  EXPECT_FALSE(fixed.sources[0].cost);
}

TEST_F(Report, ListsSilentConversions) {
  const std::pair<Value, const char*> cases[] = {
      {gather(tanh(known), ids), "Tanh"},
      {gather(reshape(x, {-1, 4}), ids), "Reshape"},
      {gather(tile(x, {2, 1}), ids), "Tile"},
      {gather(gather(x, {0, 1, 2, 3, 4}), ids), "GatherV2"},
      {gather(x, ids) + reduce_sum(square(x)), "Square"}};
  for (const auto& [y, op] : cases) {
    const GradientReport report = measure(y, {x, known});
    ASSERT_EQ(report.conversions.size(), 1) << op;
    const GradientReport::Conversion& conversion = report.conversions[0];
    EXPECT_EQ(conversion.forced_by->op->name, op);
    EXPECT_FALSE(conversion.warns);
    EXPECT_EQ(conversion.cause == Cause::dense_term, op == std::string("Square"));
    EXPECT_EQ(conversion.fix.starts_with("Pass"), op == std::string("Tanh"));
    EXPECT_EQ(conversion.cost->rows_touched, 2);
  }
}

TEST_F(Report, SaysHowFarTheOptionWouldGet) {
  const Value rows = tanh(cumsum(known, 0));
  const Value y = sum_of_steps(3, [&](const Value& i) {
    return cond(
        i > 0, [&] { return gather(rows, i); }, [&] { return gather(-rows, 0); });
  });
  const GradientReport report = measure(y, known);
  ASSERT_EQ(report.conversions.size(), 1);
  const GradientReport::Conversion& conversion = report.conversions[0];
  EXPECT_EQ(conversion.gathers.size(), 2);
  EXPECT_EQ(ops_of(conversion.passed), (Texts{"Neg", "If", "While"}));
  EXPECT_TRUE(mentions(conversion.why_unknown, {"leave While"}));
  EXPECT_TRUE(mentions(conversion.fix, {"as far as Cumsum:0", "TensorArray"}));
  EXPECT_EQ(conversion.cost->rows_touched, 3);
}

TEST_F(Report, SumsCostsOverNestedLoops) {
  const Value y = sum_of_steps(3, [&](const Value& i) {
    return sum_of_steps(2, [&](const Value& j) {
      return cond(
          i + j > 0, [&] { return gather(tanh(x), ids); }, [&] { return gather(x, ids); });
    });
  });
  const GradientReport report = measure(y, x);
  ASSERT_EQ(report.conversions.size(), 2);
  const GradientCost& cost = *report.conversions[0].cost;
  EXPECT_EQ(cost.times, 5);
  EXPECT_EQ(cost.rows_touched, 5 * 2);
  EXPECT_EQ(cost.dense_bytes, 5 * 80);
  EXPECT_EQ(report.conversions[1].cause, Cause::dense_term);
}

TEST_F(Report, NamesALoopVariable) {
  const auto [steps, table] = while_loop([](Value i, Value) { return i < 2; },
                                         [](Value i, Value t) {
                                           return std::tuple{i + 1, tanh(t)};
                                         },
                                         std::tuple{0, x});
  const GradientReport report = measure(gather(table, ids), x);
  ASSERT_EQ(report.conversions.size(), 1);
  EXPECT_EQ(report.conversions[0].cause, Cause::loop_variable);
  EXPECT_TRUE(mentions(report.conversions[0].fix, {"does not change"}));
}

TEST_F(Report, NamesWhatBlocksAGradient) {
  const std::pair<Value, const char*> cases[] = {
      {stop_gradient(tanh(x)) + zeros_like(x), "StopGradient"},
      {cast(argmax(x, 1), float32), "ArgMax"},
      {cast(cast(x, int32), float32), "Cast"},
      {ones_like(x), "Shape"},
      {sum_of_steps(2, [&](const Value&) { return floor(x); }), "Floor"},
      {cond(
           reduce_sum(x) > 0, [&] { return known; }, [&] { return -known; }),
       "Greater"}};
  for (const auto& [y, op] : cases) {
    EXPECT_TRUE(mentions(to_string(measure(y, x)), {std::string("none, blocked by ") + op}));
  }
  EXPECT_TRUE(mentions(to_string(explain_gradients(gather(known, ids), {x, ids})),
                       {"does not depend on it", "as it is int32"}));
}

TEST_F(Report, ReturnsTheErrorOfItsRun) {
  Session session(graph);
  EXPECT_TRUE(mentions(explain_gradients(session, gather(tanh(x), ids), x, {}).status().ToString(),
                       {"You must feed"}));
}

}  // namespace
}  // namespace runnel::testing
