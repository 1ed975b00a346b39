// `&&`, `||` and `!` on values: ops in a graph, and tests for None in C++.
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

using Bools = std::vector<bool>;

class Logical : public ::testing::Test {
 protected:
  Tensor compute(const Values& fetch) { return Session(graph).run(fetch).value()[0].tensor(); }

  Graph graph;
  WarningCapture capture{graph};
  const Value x = graph.constant({-5.0, 0.5, 5.0});
  const Value none = {};
};

TEST_F(Logical, AnOpGetsTheLogicalOps) {
  EXPECT_EQ(compute(where(x > 0 && x < 1, x, 0)), Tensor({0.f, 0.5f, 0.f}));
  EXPECT_EQ(compute(where(x < 0 || x > 1, x, 0)), Tensor({-5.f, 0.f, 5.f}));
  EXPECT_EQ(compute(where(!(x > 0), x, 0)), Tensor({-5.f, 0.f, 0.f}));
  EXPECT_EQ(compute(cast(!(x > 0 && x < 1) && !!(x > 0), int32)), Tensor({0, 0, 1}));
  EXPECT_EQ(compute(stack({x > 0 && x < 1, x < 0})),
            Tensor({{false, true, false}, {true, false, false}}));
  EXPECT_TRUE(capture.warnings().empty());
}

TEST_F(Logical, AFetchAndAValueGetThemToo) {
  const Tensor inside = {false, true, false};
  Value assigned = x > 0 && x < 1;
  EXPECT_EQ(compute(assigned), inside);
  EXPECT_EQ(assigned.output().node->line.number, __LINE__ - 2);
  assigned = !assigned;
  EXPECT_EQ(compute(!assigned), inside);
  EXPECT_EQ(compute({x > 0 && x < 1, x}), inside);
  EXPECT_EQ(compute(~(x < 0 || x > 1)), inside);
  EXPECT_EQ(compute((x > 0 && x < 9) & (x < 1 || x > 9)), inside);
  EXPECT_EQ(compute((!(x < 0)) & (x < 1)), inside);
  EXPECT_EQ(compute(map_fn([](Value row) { return row > 0 && row < 1; }, x, boolean)), inside);
  EXPECT_TRUE(capture.warnings().empty());
}

TEST_F(Logical, LoopsAndCondsFollowTheData) {
  const Value zero = graph.constant(0);
  const auto [steps, finished] = while_loop([](Value i, Value done) { return i < 10 && !done; },
                                            [](Value i, Value done) {
                                              return std::tuple{i + 1, done || i >= 3};
                                            },
                                            std::tuple{zero, false});
  EXPECT_EQ(compute(steps), Tensor(4));
  EXPECT_EQ(compute(while_loop([](Value i) { return i < 10 && i < 20; },
                               [](Value i) { return i + 1; }, zero)),
            Tensor(10));
  const Value yes = finished;
  const Value chosen = cond(
      yes && !yes, [&] { return !yes || yes; }, [&] { return !yes; });
  EXPECT_EQ(compute(chosen), Tensor(false));
  EXPECT_TRUE(capture.warnings().empty());
}

TEST_F(Logical, AVariableIsRead) {
  const Variable flag = graph.variable("flag", true);
  const Value negated = !flag;
  Session session(graph);
  ASSERT_TRUE(session.run(flag.initializer()).ok());
  EXPECT_FALSE(session.run(negated).value()[0].scalar<bool>());
}

TEST_F(Logical, AnOpRefusesWhatIsNotBool) {
  EXPECT_THROW(where(!x, x, 0), Error);
  EXPECT_THROW(where(x > 0 && none, x, 0), Error);
}

TEST_F(Logical, InCppTheyAskWhatIsNoneAndBuildNothing) {
  const bool both = x && none;
  const bool either = none || x;
  EXPECT_EQ((Bools{both, either, !x, !none, !!x, x && x && !none}),
            (Bools{false, true, false, true, true, true}));
  EXPECT_TRUE(!none);
  EXPECT_FALSE(none);
  EXPECT_EQ(!x, false);
  EXPECT_TRUE((!none) != (!x));
  EXPECT_EQ(!none + !x + !none, 2);
  EXPECT_FALSE(either ? !x : false);
  auto kept = x && x;
  kept = kept && both;
  EXPECT_FALSE(kept);
  EXPECT_EQ(to_string(!none), "1");
  const std::vector<Value> values = {x, none};
  EXPECT_EQ(std::count_if(values.begin(), values.end(), [](const Value& v) { return !v; }), 1);
  EXPECT_EQ(identity(x).output().node->id, x.output().node->id + 1);
  EXPECT_TRUE(capture.warnings().empty());
}

TEST_F(Logical, BesideABoolOrAPointerTheyShortCircuit) {
  const Value* missing = nullptr;
  EXPECT_FALSE(none && none.dtype() == float32);
  EXPECT_TRUE(!none || none.is_dense() || none.dtype() == float32);
  EXPECT_FALSE(x && none && none.dtype() == float32);
  EXPECT_FALSE(missing && *missing);
  EXPECT_FALSE(x && missing);
  EXPECT_TRUE(std::optional<Value>(none) && x);
}

TEST_F(Logical, AFeedGetsTheCppBool) {
  const Value flag = graph.placeholder("flag", boolean, {});
  EXPECT_TRUE(Session(graph).run(flag, {{flag, !none}}).value()[0].scalar<bool>());
}

TEST_F(Logical, TestingABoolValueInCppWarns) {
  const Value chosen = x > 0 ? x : -x;
  ASSERT_EQ(capture.warnings().size(), 1);
  const Warning& warning = capture.warnings()[0];
  EXPECT_EQ(warning.line.number, __LINE__ - 3);
  EXPECT_EQ(warning.kind, Warning::Kind::bool_value_tested);
  EXPECT_NE(warning.message.find("where or cond"), std::string::npos);
  EXPECT_EQ(chosen.output(), x.output());

  const bool both = x > 0 && x < 1;
  EXPECT_TRUE(both);
  EXPECT_EQ(capture.warnings().size(), 2);
  EXPECT_TRUE(x > 0 && both);
  EXPECT_EQ(capture.warnings().size(), 3);
  EXPECT_TRUE((x > 0).has_value());
  EXPECT_EQ(capture.warnings().size(), 3);
}

}  // namespace
}  // namespace runnel::testing
