#include <cmath>
#include <numeric>
#include <set>

#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

constexpr int kCount = 100'001;

struct Moments {
  explicit Moments(const Tensor& sample) {
    const std::vector<double> all =
        sample.dtype() == float64
            ? sample.to_vector<double>()
            : std::vector<double>(sample.values<float>().begin(), sample.values<float>().end());
    mean = std::accumulate(all.begin(), all.end(), 0.0) / all.size();
    for (size_t i = 0; i < all.size(); ++i) {
      variance += (all[i] - mean) * (all[i] - mean) / all.size();
      if (i > 0) correlation += (all[i] - mean) * (all[i - 1] - mean) / all.size();
      low = std::min(low, all[i]);
      high = std::max(high, all[i]);
    }
    correlation /= variance;
  }

  double mean = 0, variance = 0, correlation = 0, low = INFINITY, high = -INFINITY;
};

Tensor draw(Session& session, const Value& value) { return session.run(value).value()[0].tensor(); }

Tensor first_value(const Initializer& initializer, const Shape& shape, DType dtype = float32) {
  Graph graph;
  return run(graph.variable("v", shape, initializer, {.dtype = dtype}));
}

TEST(Random, FloatsHaveTheirDistributions) {
  for (const DType dtype : {float32, float64}) {
    Graph graph;
    const Moments uniform(run(random_uniform(graph, {kCount}, -1, 3, {dtype})));
    EXPECT_NEAR(uniform.mean, 1, 0.02);
    EXPECT_NEAR(uniform.variance, 16.0 / 12, 0.02);
    EXPECT_NEAR(uniform.correlation, 0, 0.015);
    EXPECT_GE(uniform.low, -1);
    EXPECT_LT(uniform.high, 3);

    const Moments normal(run(random_normal(graph, {kCount}, 5, 2, {dtype})));
    EXPECT_NEAR(normal.mean, 5, 0.03);
    EXPECT_NEAR(normal.variance, 4, 0.08);
    EXPECT_NEAR(normal.correlation, 0, 0.015);
    EXPECT_GT(normal.high, 12);

    const Moments truncated(run(truncated_normal(graph, {kCount}, 0, 1, {dtype})));
    EXPECT_NEAR(truncated.variance, 0.7737, 0.015);
    EXPECT_GT(truncated.low, -2);
    EXPECT_LT(truncated.high, 2);
  }
}

TEST(Random, IntegersAreEven) {
  Graph graph;
  std::array<int, 5> counts = {};
  for (const int x : run(random_uniform(graph, {50'000}, -2, 3, {int32})).to_vector<int32_t>()) {
    ++counts.at(x + 2);
  }
  for (const int count : counts) EXPECT_NEAR(count, 10'000, 400);

  // Taking a remainder alone would put half of these in the lowest third.
  const int64_t third = int64_t{1} << 62;
  const Value wide = random_uniform(graph, {9000}, INT64_MIN, third, {int64});
  EXPECT_NEAR(run(reduce_sum(cast(wide < -third, int32))).scalar<int32_t>(), 3000, 200);

  EXPECT_TRUE(run_fails(random_uniform(graph, {2}, 3, 3, {int32}), {}, {"minval < maxval", "3"}));
  EXPECT_TRUE(throws([&] { random_normal(graph, {2}, 0, 1, {int32}); }, {"float32", "int32"}));
  EXPECT_EQ(run(random_uniform(graph, {0, 2}, 3, 3, {int32})).shape(), (Shape{0, 2}));
}

TEST(Random, SessionsRepeatDrawsWithAnyThreadsAndPasses) {
  Graph graph;
  for (const Value& x : {random_uniform(graph, {kCount}), truncated_normal(graph, {kCount}),
                         random_uniform(graph, {kCount}, 0, 1000, {int64})}) {
    Session one(graph, {.threads = 1, .passes = Passes::none()}), three(graph, {.threads = 3});
    const Tensor first = draw(one, x), second = draw(one, x);
    EXPECT_FALSE(first == second);
    EXPECT_TRUE(draw(three, x) == first);
    // Another plan continues the same count.
    EXPECT_TRUE(three.run({x, graph.constant(1)}).value()[0].tensor() == second);
  }
}

TEST(Random, SeedsChooseTheStream) {
  const auto draws = [](int64_t graph_seed, int ops_before, std::optional<int64_t> seed) {
    Graph graph;
    graph.set_random_seed(graph_seed);
    for (int i = 0; i < ops_before; ++i) random_uniform(graph, {4});
    return run(random_uniform(graph, {4}, 0, 1, {.seed = seed}));
  };
  EXPECT_EQ(draws(1, 0, {}), draws(1, 0, {}));
  EXPECT_NE(draws(1, 0, {}), draws(2, 0, {}));
  EXPECT_NE(draws(1, 0, {}), draws(1, 1, {}));
  EXPECT_EQ(draws(0, 0, 0), draws(0, 3, 0));
  EXPECT_NE(draws(0, 0, 0), draws(0, 0, {}));
  EXPECT_NE(draws(0, 0, 7), draws(0, 0, 8));
}

TEST(Random, ALoopDrawsAfreshAndItsGradientUsesTheSameDraws) {
  Graph graph;
  const Value x = graph.ones({6, 50});
  const Value y = map_fn([](const Value& row) { return dropout(row, 0.5); }, x);
  const Results results = run_all({y, gradients(y, x)[0]});
  EXPECT_EQ(results[0].tensor(), results[1].tensor());
  std::set<std::vector<float>> rows;
  for (int i = 0; i < 6; ++i) rows.insert(results[0].tensor().row(i).to_vector<float>());
  EXPECT_EQ(rows.size(), 6);
}

TEST(Dropout, KeepsTheMean) {
  Inputs in;
  const Value x = in.add(std::vector<float>(kCount, 3));
  const Moments dropped(run(dropout(x, in.add(0.25F)), in.feeds));
  EXPECT_NEAR(dropped.mean, 3, 0.03);
  EXPECT_EQ(dropped.low, 0);
  EXPECT_FLOAT_EQ(dropped.high, 4);
  EXPECT_EQ(Moments(run(dropout(x, 0), in.feeds)).low, 3);
  EXPECT_TRUE(throws([&] { dropout(x, 1); }, {"dropout", "[0, 1)", "random_test.cc"}));
  EXPECT_TRUE(throws([&] { dropout(x, {0.1, 0.2}); }, {"the rate", "(2,)"}));
}

TEST(Initializers, Constants) {
  EXPECT_EQ(first_value(zeros_initializer(), {2}, int64), Tensor::zeros(int64, {2}));
  EXPECT_EQ(first_value(ones_initializer(), {2}), Tensor({1.F, 1.F}));
  EXPECT_EQ(first_value(constant_initializer(0.1), {2}, float64), Tensor({0.1, 0.1}));
  EXPECT_EQ(first_value(constant_initializer({1, 2, 3, 4}), {2, 2}),
            Tensor({{1.F, 2.F}, {3.F, 4.F}}));
  EXPECT_TRUE(throws([] { first_value(constant_initializer({1, 2, 3}), {2, 2}); }, {"(2, 2)"}));
}

TEST(Initializers, HaveTensorFlowsScales) {
  const std::vector<std::pair<Shape, double>> sums_of_fans = {
      {{100, 400}, 500}, {{5, 4, 30, 70}, 2000}, {{40'000}, 80'000}};
  for (const auto& [shape, fans] : sums_of_fans) {
    const Moments uniform(first_value(glorot_uniform(), shape));
    EXPECT_NEAR(uniform.variance * fans, 2, 0.05);
    EXPECT_NEAR(uniform.high / std::sqrt(6 / fans), 1, 0.001);
    const Moments normal(first_value(glorot_normal(), shape));
    EXPECT_NEAR(normal.variance * fans, 2, 0.05);
    EXPECT_NEAR(normal.high / std::sqrt(2 / fans), 2 / 0.8796, 0.01);
  }
  EXPECT_EQ(first_value(glorot_normal(), {0, 0}).size(), 0);
  EXPECT_NEAR(Moments(first_value(random_uniform_initializer(2, 4), {kCount})).mean, 3, 0.01);
  EXPECT_NEAR(Moments(first_value(random_normal_initializer(1, 3), {kCount})).variance, 9, 0.2);
  EXPECT_NEAR(Moments(first_value(truncated_normal_initializer(1, 3), {kCount})).high, 7, 0.01);
}

}  // namespace
}  // namespace runnel::testing
