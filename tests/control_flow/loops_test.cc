// while_loop and cond, with their first and second derivatives.
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

Tensor random(const Shape& shape, int seed = 1) { return random_tensor(float64, shape, seed); }

// x after `count` steps of x = step(i, x).
Value repeat(const Operand& count, const Value& start,
             const std::function<Value(Value, Value)>& step) {
  return std::get<1>(while_loop([&](Value i, Value) { return i < count; },
                                [&](Value i, Value x) {
                                  return std::tuple{i + 1, step(i, x)};
                                },
                                std::tuple{0, start}));
}

TEST(While, RunsCollatzWithACondInside) {
  Inputs inputs;
  const auto [n, steps] = while_loop(
      [](Value n, Value) { return n > 1; },
      [](Value n, Value k) {
        return std::tuple{
            cond(
                equal(n % 2, 0), [&] { return floor_div(n, 2); }, [&] { return 3 * n + 1; }),
            k + 1};
      },
      std::tuple{inputs.add(27), 0});
  EXPECT_EQ(run(steps, inputs.feeds), Tensor(111));
}

TEST(While, SquaresUntilTenWithTheGradient32) {
  Inputs inputs;
  const Value x = inputs.add(2.F);
  const Value y = while_loop([](Value v) { return v < 10; }, [](Value v) { return v * v; }, x);
  const Value first = gradients(y, x)[0];
  const Value second = gradients(first, x)[0];
  const Results results = run_all({y, first, second, gradients(second, x)[0]}, inputs.feeds);
  EXPECT_EQ(results[0].scalar<float>(), 16);
  EXPECT_EQ(results[1].scalar<float>(), 32);
  EXPECT_EQ(results[2].scalar<float>(), 48);
  EXPECT_EQ(results[3].scalar<float>(), 48);
}

TEST(While, OfNoStepsPassesItsInputOn) {
  const auto loop = [](const auto& x) {
    return repeat(x[1], x[0], [&](Value, Value v) { return v * x[0]; });
  };
  EXPECT_TRUE(gradients_match(loop, {random({3}), 0}));
  EXPECT_TRUE(gradients_match(loop, {random({3}), 3}));
}

TEST(While, StopsAtMaximumIterations) {
  const auto endless = [](const auto& x) {
    return while_loop([](Value) { return true; }, [](Value v) { return v * 1.5; }, x[0],
                      {.maximum_iterations = x[1]});
  };
  Inputs inputs;
  EXPECT_EQ(run(endless(std::vector{inputs.add(1.F), inputs.add(int64_t{4})}), inputs.feeds),
            Tensor(5.0625F));
  EXPECT_TRUE(gradients_match(endless, {random({2}), 4}));
}

TEST(While, LetsAShapeChangeOnlyUnderAnInvariant) {
  const auto grow = [](const Value& x, const std::vector<Shape>& invariants) {
    return std::get<1>(while_loop([](Value i, Value) { return i < 3; },
                                  [](Value i, Value v) {
                                    return std::tuple{i + 1, concat({v, tanh(v)}, 0)};
                                  },
                                  std::tuple{0, x}, {.shape_invariants = invariants}));
  };
  Inputs inputs;
  const Value x = inputs.add(random({1, 2}), {1, 2});
  EXPECT_EQ(run(grow(x, {{}, {unknown, 2}}), inputs.feeds).shape(), (Shape{8, 2}));
  EXPECT_TRUE(gradients_match(
      [&](const auto& v) {
        return grow(v[0], {{}, Shape::any()});
      },
      {random({1, 2})}));
  EXPECT_TRUE(
      throws([&] { grow(x, {}); }, {"(1, 2)", "(2, 2)", "shape_invariants", "loops_test.cc"}));
  EXPECT_TRUE(throws([&] { grow(x, {{}, {3, 2}}); }, {"does not hold"}));
  Value other = inputs.add(random({3, 2}));
  EXPECT_TRUE(run_fails(repeat(1, x, [&](Value, Value) { return other; }), inputs.feeds,
                        {"(3, 2)", "shape_invariants"}));
}

TEST(While, SwapsVariablesAndTakesValuesFromOutside) {
  const auto swapped = [](const auto& x) {
    const std::vector<Value> last =
        while_loop([](const std::vector<Value>& v) { return v[0] < 5; },
                   [&](const std::vector<Value>& v) {
                     return std::vector{v[0] + 1, v[2], v[1] + v[3], x[0], v[4]};
                   },
                   std::vector{x[0].graph().constant(0), x[1], x[2], x[3], x[1]});
    return last[1] * 2 + last[2] * last[3] + last[4];
  };
  Inputs inputs;
  EXPECT_EQ(
      run(swapped(std::vector{inputs.add(10.F), inputs.add(1.F), inputs.add(2.F), inputs.add(3.F)}),
          inputs.feeds),
      Tensor(22.F * 2 + 24 * 10 + 1));
  EXPECT_TRUE(
      gradients_match(swapped, {random({2}, 1), random({2}, 2), random({2}, 3), random({2}, 4)}));
}

TEST(While, ConvergesUnderAConditionOnFloats) {
  const auto root = [](const auto& a) {
    return while_loop([&](Value x) { return abs(x * x - a[0]) > 1e-3; },
                      [&](Value x) { return (x + a[0] / x) * 0.5; }, a[0] + 2);
  };
  EXPECT_TRUE(gradients_match(root, {0.6}));
}

TEST(While, ObeysStopGradient) {
  Inputs inputs;
  const Value x = inputs.add(1.F);
  const Value y = repeat(3, x, [&](Value, Value h) { return stop_gradient(h) * x + h; });
  EXPECT_EQ(run(gradients(y, x)[0], inputs.feeds), Tensor(1.F + 1 + 2 + 4));
}

TEST(While, NestsWithCondsAndGathersToTheSecondDerivative) {
  const auto nested = [](const auto& x) {
    return repeat(3, x[0], [&](Value i, Value outer) {
      const Value weight = sin(x[1]);
      return repeat(i, outer, [&](Value j, Value h) {
        return cond(
            j > 0, [&] { return tanh(h * gather(weight, i)) + outer; },
            [&] {
              return repeat(2, h, [&](Value k, Value v) { return v * subscript(x[1], {k}); });
            });
      });
    });
  };
  EXPECT_TRUE(gradients_match(nested, {random({2}), random({3, 2}, 2)}));
}

TEST(While, HasSecondDerivativesOfARecurrence) {
  const auto rnn = [](const auto& x) {
    return repeat(3, x[0],
                  [&](Value i, Value h) { return tanh(matmul(h, x[1]) + gather(x[2], i)); });
  };
  EXPECT_TRUE(gradients_match(rnn, {random({2, 2}), random({2, 2}, 2), random({3, 2}, 3)}));
}

TEST(While, DifferentiatesBatchMajorSteps) {
  const auto rnn = [](const auto& x) {
    return repeat(3, x[0],
                  [&](Value i, Value h) { return tanh(h * gather(identity(x[1]), i, -2)); });
  };
  EXPECT_TRUE(gradients_match(rnn, {random({2, 2}), random({2, 3, 2}, 2)}));
}

TEST(While, UsesTheDrawThatTheForwardPassMade) {
  Graph graph;
  const Value x = graph.constant({1.0, 1.0});
  const Value y =
      repeat(4, x, [&](Value, Value v) { return v * random_uniform(graph, {2}, 1, 2); });
  const Results results = run_all({y, gradients(y, x)[0]});
  EXPECT_TRUE(is_near(results[1].tensor(), results[0].tensor()));
}

TEST(While, CanTakeGradientsAndTrainInItsBody) {
  Graph graph;
  const Variable v = graph.variable("v", 8.0);
  const Value last = repeat(3, graph.constant(0.0), [&](Value, Value) {
    return assign_sub(v, 0.25 * gradients(square(v), v)[0]);
  });
  EXPECT_EQ(run(last), Tensor(1.F));
}

TEST(While, CarriesValuesOfEveryKind) {
  Graph graph;
  const Value sparse = graph.sparse_placeholder("sparse", float32, {2, 2});
  const Value ragged = graph.ragged_placeholder("ragged", int32);
  const SparseTensor entries(Tensor({0, 1}).reshaped({1, 2}), {5.F}, {2, 2});
  const RaggedTensor rows = RaggedTensor::from_rows<int32_t>({{1}, {2, 3}});
  const auto [i, a, b, c] =
      while_loop([](Value i, Value, Value, Value) { return i < 2; },
                 [](Value i, Value a, Value b, Value c) {
                   return std::tuple{i + 1, a, identity(b),
                                     cond(
                                         i > 0,
                                         [&] {
                                           return add_n({c, c});
                                         },
                                         [&] { return -c; })};
                 },
                 std::tuple{0, sparse, ragged, indexed_slices(graph.constant({1}), {2.0}, {2})});
  const Results results = run_all({a, b, c}, {{sparse, entries}, {ragged, rows}});
  EXPECT_EQ(results[0].sparse(), entries);
  EXPECT_EQ(results[1].ragged(), rows);
  EXPECT_EQ(results[2].slices().to_dense(), Tensor({0.F, -4.F}));
}

TEST(ControlFlow, RunsNothingThatIsSkipped) {
  Inputs inputs;
  const Value x = inputs.add({1.F, 2.F, 3.F});
  const Value seven = inputs.add(7);
  const Value zero = inputs.add(0);
  EXPECT_EQ(run(cond(
                    seven < size(x), [&] { return gather(x, seven); }, [] { return -1; }),
                inputs.feeds),
            Tensor(-1.F));
  const auto failing = [&](Value, Value total) {
    const Value row = gather(x, seven);
    return total + row + cast(floor_div(seven, zero), float32);
  };
  EXPECT_EQ(run(repeat(zero, inputs.graph.constant(0.0), failing), inputs.feeds), Tensor(0.F));
  EXPECT_TRUE(run_fails(repeat(1, inputs.graph.constant(0.0), failing), inputs.feeds,
                        {"7", "[0, 3)", "GatherV2", "loops_test.cc"}));
}

TEST(ControlFlow, WritesHappenWheneverTheirBlockRuns) {
  Inputs inputs;
  Graph& graph = inputs.graph;
  const Variable total = graph.variable("total", 0);
  const Variable other = graph.variable("other", 2);
  const Value seen = repeat(5, graph.constant(0), [&](Value i, Value sum) {
    assign_add(total, i);
    return sum + total;
  });
  const Value chosen = cond(
      inputs.add(true), [&] { return assign_add(total, 100); }, [&] { return assign(other, 20); });
  const Value total_after = [&] {
    const ControlDependencies after(graph, {chosen});
    return identity(total);
  }();
  const Results results = run_all({seen, total_after, other}, inputs.feeds);
  EXPECT_EQ(results[0].scalar<int32_t>(), 0 + 1 + 3 + 6 + 10);
  EXPECT_EQ(results[1].scalar<int32_t>(), 110);
  EXPECT_EQ(results[2].scalar<int32_t>(), 2);
}

TEST(ControlFlow, WaitingForAResultComputesIt) {
  Inputs inputs;
  Graph& graph = inputs.graph;
  const Value zero = inputs.add(0);
  const Value looped =
      repeat(2, graph.constant(1), [&](Value, Value x) { return floor_div(x, zero); });
  const Value chosen = cond(
      inputs.add(true), [&] { return floor_div(1, zero); }, [] { return 1; });
  for (const Value& result : {looped, chosen}) {
    EXPECT_TRUE(run_fails(group(graph, {result}), inputs.feeds, {"division by zero"}));
    const ControlDependencies after(graph, {result});
    EXPECT_TRUE(run_fails(identity(zero), inputs.feeds, {"division by zero"}));
  }
}

TEST(ControlFlow, PrintsAndAssertsInEveryIteration) {
  Graph graph;
  const Value end = while_loop([](Value i) { return i < 5; },
                               [](Value i) {
                                 print({"step", i});
                                 assert_that(i < 2, {"i is", i});
                                 return i + 1;
                               },
                               graph.constant(0));
  Session session(graph);
  ::testing::internal::CaptureStderr();
  const absl::Status status = session.run(end).status();
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "step 0\nstep 1\nstep 2\n");
  EXPECT_TRUE(
      mentions(status.ToString(), {"assertion failed: i is 2", "while/Assert", "loops_test.cc"}));
}

TEST(Cond, ChainsAndDifferentiatesTheBranchTaken) {
  const auto chain = [](const auto& x) {
    const auto [a, b] = cond(
        equal(x[1], 0),
        [&] {
          return std::tuple{x[0] + 1, x[0]};
        },
        [&] {
          return std::tuple{cond(
                                equal(x[1], 1), [&] { return x[0] * x[0]; }, [&] { return -x[0]; }),
                            exp(x[0])};
        });
    return a * b;
  };
  for (const int k : {0, 1, 2}) EXPECT_TRUE(gradients_match(chain, {random({2}), k}));
}

TEST(ControlFlow, ExplainsMistakes) {
  Graph graph;
  Value zero = graph.constant(0);
  Value inner;
  repeat(2, zero, [&](Value i, Value x) { return inner = x + i; });
  EXPECT_TRUE(run_fails(inner, {}, {"inside a while_loop", "TensorArray", "loops_test.cc"}));
  EXPECT_TRUE(throws([&] { inner + 1; }, {"inside of a while_loop", "TensorArray"}));
  EXPECT_TRUE(throws([&] { repeat(2, zero, [](Value, Value x) { return cast(x, float32); }); },
                     {"Loop variable 1", "int32", "float32"}));
  EXPECT_TRUE(
      throws([&] { while_loop([](Value i) { return i; }, [](Value i) { return i; }, zero); },
             {"bool scalar"}));
  EXPECT_TRUE(throws(
      [&] {
        while_loop([](Value i) { return i < 1; }, [](Value i) { return std::tuple{i, i}; }, zero);
      },
      {"takes 1", "returns 2"}));
  EXPECT_TRUE(throws(
      [&] {
        cond(
            zero < 1, [&] { return zero; }, [&] { return cast(zero, int64); });
      },
      {"int32", "int64"}));
  EXPECT_EQ(run(repeat(2, zero, [](Value, Value x) { return x + 2; })), Tensor(4));
}

}  // namespace
}  // namespace runnel::testing
