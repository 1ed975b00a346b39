// Reductions, and the pieces of networks that are built on them.
#include <cmath>

#include "tests/ops/dense_fixture.h"

namespace runnel::testing {
namespace {

using Reductions = DenseTest;
using Networks = DenseTest;

using Reduce = Value (*)(const Operand&, const Operand&, ReduceOptions);

Tensor plain_reduce(const Tensor& x, int axis_bits, double start,
                    const std::function<double(double, double)>& combine) {
  Shape kept = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if ((axis_bits >> axis & 1) != 0) kept[axis] = 1;
  }
  std::vector<double> results(kept.num_elements(), start);
  const std::span<const double> numbers = x.values<double>();
  for (int64_t i = 0; i < x.size(); ++i) {
    int64_t at = 0;
    int64_t rest = i;
    int64_t stride = 1;
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      at += rest % x.shape()[axis] % kept[axis] * stride;
      stride *= kept[axis];
      rest /= x.shape()[axis];
    }
    results[at] = combine(results[at], numbers[i]);
  }
  return {results, kept};
}

TEST_F(Reductions, MatchPlainOnesOverEverySetOfAxes) {
  for (const Shape& shape :
       {Shape{2, 3, 1, 4}, Shape{3, 8300}, Shape{300, 70}, Shape{2, 130, 1030}}) {
    const Tensor numbers = doubles(shape);
    const Value x = fed(numbers);
    for (int bits = 0; bits < 1 << shape.rank(); ++bits) {
      std::vector<int32_t> axes;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if ((bits >> axis & 1) != 0) axes.push_back(axis);
      }
      EXPECT_TRUE(gives(reduce_sum(x, axes, {.keepdims = true}),
                        plain_reduce(numbers, bits, 0, std::plus()), 1e-9));
      if (numbers.size() > 100000) continue;
      EXPECT_TRUE(gives(reduce_max(x, axes, {.keepdims = true}),
                        plain_reduce(numbers, bits, -kInf, std::ranges::max), 0));
    }
  }
}

TEST_F(Reductions, LongSumsAreAccurateAndRepeatable) {
  const Value tenths = fill(fed({1 << 20, 4}), 0.1);
  EXPECT_TRUE(gives(reduce_mean(tenths), 0.1, 1e-6));
  EXPECT_TRUE(gives(reduce_mean(tenths, 0), {0.1, 0.1, 0.1, 0.1}, 1e-6));
  const Value x = fed(random_tensor(float32, {700, 300}, 1));
  EXPECT_TRUE(ignores_threads(reduce_sum(x)));
  EXPECT_TRUE(ignores_threads(reduce_sum(x, 0)));
}

TEST_F(Reductions, EdgeCases) {
  const Value integers = fed({{-7, 2, 1}, {7, -2, 3}});
  EXPECT_TRUE(gives(reduce_mean(integers, 1), {-1, 2}));
  EXPECT_TRUE(gives(reduce_prod(integers, fed({-1})), {-14, -42}));
  EXPECT_TRUE(gives(reduce_min(unranked({{3, 2}})), 2));
  EXPECT_TRUE(gives(reduce_mean(fed({2'000'000'000, 2'000'000'000})), 2'000'000'000));

  const Value empty = fed(Tensor::zeros(float32, {0, 1}));
  EXPECT_TRUE(gives(reduce_sum(empty, 0), {0}));
  EXPECT_TRUE(gives(reduce_prod(empty), 1));
  EXPECT_TRUE(gives(reduce_mean(empty), kNan));
  EXPECT_TRUE(gives(reduce_max(empty), -kInf));
  EXPECT_TRUE(gives(reduce_min(cast(empty, int32)), std::numeric_limits<int32_t>::max()));
  EXPECT_TRUE(gives(reduce_all(empty > 0), true));
  EXPECT_TRUE(gives(reduce_any(empty > 0), false));

  const Value flags = fed({{true, false}, {true, true}});
  EXPECT_TRUE(gives(reduce_all(flags, 0), {true, false}));
  EXPECT_TRUE(gives(reduce_any(~flags, 1), {true, false}));
  EXPECT_TRUE(gives(reduce_logsumexp(fed({{1000.0, 1000.0}, {-kInf, -kInf}}), 1),
                    {1000 + std::log(2), -kInf}));

  EXPECT_TRUE(fails(reduce_sum(integers, fed(2)), {"Sum", "Axis 2", "(2, 3)"}));
  EXPECT_TRUE(fails(reduce_sum(integers, fed({1, -1})), {"listed twice"}));
  EXPECT_TRUE(throws([&] { reduce_all(integers); }, {"bool", "int32"}));
  EXPECT_TRUE(throws([&] { reduce_sum(flags); }, {"numeric", "bool"}));
}

TEST_F(Reductions, NanSpreadsFromAnyPosition) {
  const Value diagonal = one_hot(range(fed(70)), 70, kNan, 1.0);
  for (const Reduce reduce : std::initializer_list<Reduce>{reduce_max, reduce_min}) {
    EXPECT_TRUE(gives(reduce_all(is_nan(reduce(diagonal, 0, {}))), true));
    EXPECT_TRUE(gives(reduce_all(is_nan(reduce(diagonal, 1, {}))), true));
  }
}

TEST_F(Reductions, ExtremesAndRunningTotals) {
  const Value x = fed({{1, 3, 3}, {4, 3, 2}});
  EXPECT_TRUE(gives(argmax(x, -1), {1, 0}));
  EXPECT_TRUE(gives(argmin(x, fed(0), int32), {0, 0, 1}));
  EXPECT_TRUE(fails(argmax(fed(counting({2, 0})), 1), {"empty"}));
  EXPECT_TRUE(gives(cumsum(x, 1), {{1, 4, 7}, {4, 7, 9}}));
  EXPECT_TRUE(gives(cumsum(x, 0, {.exclusive = true}), {{0, 0, 0}, {1, 3, 3}}));
  EXPECT_TRUE(gives(cumprod(x, -1, {.exclusive = true, .reverse = true}), {{9, 3, 1}, {6, 2, 1}}));
  EXPECT_TRUE(fails(cumsum(x, fed(2)), {"Axis 2"}));
}

TEST_F(Reductions, Gradients) {
  const Tensor numbers = doubles({2, 3, 2});
  for (const Reduce reduce : std::initializer_list<Reduce>{reduce_sum, reduce_mean, reduce_prod,
                                                           reduce_max, reduce_logsumexp}) {
    EXPECT_TRUE(gradients_match([&](Xs x) { return reduce(x[0], {-1, 0}, {}); }, {numbers}));
    EXPECT_TRUE(gradients_match([&](Xs x) { return reduce(x[0], 1, {true}); }, {numbers}));
    EXPECT_TRUE(gradients_match([&](Xs x) { return reduce(x[0], x[1], {}); }, {numbers, -2}));
  }
  EXPECT_TRUE(gradients_match([](Xs x) { return reduce_min(x[0]) * reduce_prod(x[1]); },
                              {numbers, doubles({})}));
  for (const CumulativeOptions options : {CumulativeOptions{}, {true, false}, {false, true}}) {
    EXPECT_TRUE(gradients_match(
        [&](Xs x) { return cumsum(x[0], 1, options) + cumprod(x[0], 1, options); }, {numbers}));
  }
}

TEST_F(Reductions, GradientsAtTiesAndZeros) {
  const Value x = fed({{2.0, 0.0, 2.0}, {0.0, 5.0, 0.0}});
  EXPECT_TRUE(gives(gradients(reduce_max(x, 1), x)[0], {{0.5, 0, 0.5}, {0, 1, 0}}));
  EXPECT_TRUE(gives(gradients(reduce_prod(x, 1), x)[0], {{0, 4, 0}, {0, 0, 0}}));
}

TEST_F(Networks, SoftmaxMatchesItsDefinition) {
  for (const Shape& shape :
       {Shape{2, 50, 5}, Shape{40, 1000}, Shape{1}, Shape{0, 3}, Shape{3, 0}}) {
    const Value x = fed(random_tensor(float32, shape, 1, -8, 8));
    const Value wide = cast(x, float64);
    const Value logs = wide - log(reduce_sum(exp(wide), -1, {.keepdims = true}));
    EXPECT_TRUE(gives(log_softmax(x), value_of(cast(logs, float32))));
    EXPECT_TRUE(gives(softmax(x), value_of(cast(exp(logs), float32)), 1e-6));
    EXPECT_TRUE(ignores_threads(softmax(x)));
  }
  const Value extreme = fed({{1000.0, 1000.0}, {-kInf, 0.0}, {-kInf, -kInf}, {kNan, 0.0}});
  EXPECT_TRUE(gives(softmax(extreme), {{0.5, 0.5}, {0, 1}, {kNan, kNan}, {kNan, kNan}}, 0));
}

TEST_F(Networks, CrossEntropies) {
  const Value logits = fed({{0.0, std::log(3)}, {80.0, -80.0}});
  const Tensor losses = {std::log(4.F), 160.F};
  EXPECT_TRUE(gives(sparse_softmax_cross_entropy_with_logits({0, 1}, logits), losses));
  EXPECT_TRUE(gives(softmax_cross_entropy_with_logits({{1, 0}, {0, 1}}, logits), losses));
  const Value batched = expand_dims(logits, 0);
  EXPECT_TRUE(gives(sparse_softmax_cross_entropy_with_logits(fed({{0, 1}}), batched),
                    losses.reshaped({1, 2})));
  EXPECT_TRUE(gives(sigmoid_cross_entropy_with_logits({1, 1, 0}, fed({0.0, -200.0, -200.0})),
                    {std::log(2), 200, 0}));

  EXPECT_TRUE(
      fails(sparse_softmax_cross_entropy_with_logits({0, 2}, logits), {"labels[1] = 2", "[0, 2)"}));
  EXPECT_TRUE(fails(sparse_softmax_cross_entropy_with_logits({0}, logits), {"(1,)", "(2, 2)"}));
  EXPECT_TRUE(fails(sparse_softmax_cross_entropy_with_logits(fed({{0}, {1}}), batched),
                    {"labels of shape", "[1, 2]", "[2, 1]"}));
}

TEST_F(Networks, SmallCompositions) {
  const Value x = fed({{1.0, 3.0}, {2.0, 6.0}});
  EXPECT_TRUE(gives(bias_add(x, {10, 20}), {{11, 23}, {12, 26}}));
  EXPECT_TRUE(fails(bias_add(x, {10}), {"(1,)", "(2,)"}));
  EXPECT_TRUE(throws([&] { bias_add(graph.zeros({2, 3}), {1}); }, {"bias_add", "(2, 3)", "(1,)"}));
  EXPECT_TRUE(gives(l2_loss(x), 25));
  EXPECT_EQ(moments(x, 1).mean.shape().rank(), 1);
  EXPECT_TRUE(gives(moments(x, 1).variance, {1, 4}));
  const Moments found = moments(x, 1, {.keepdims = true});
  EXPECT_TRUE(gives(found.variance, {{1}, {4}}));
  EXPECT_TRUE(gives(batch_normalization(x, found.mean, found.variance, 5, 2, 0), {{3, 7}, {3, 7}}));
}

TEST_F(Networks, Gradients) {
  const Tensor logits = doubles({2, 2, 3});
  const Tensor other = doubles({2, 2, 3}, 2);
  EXPECT_TRUE(gradients_match([](Xs x) { return softmax(x[0]) + log_softmax(x[0]); }, {logits}));
  EXPECT_TRUE(
      gradients_match([](Xs x) { return softmax_cross_entropy_with_logits(softmax(x[1]), x[0]); },
                      {logits, other}));
  EXPECT_TRUE(
      gradients_match([](Xs x) { return sparse_softmax_cross_entropy_with_logits(x[1], x[0]); },
                      {logits, Tensor{{2, 0}, {1, 1}}}));
  EXPECT_TRUE(gradients_match([](Xs x) { return sigmoid_cross_entropy_with_logits(x[1], x[0]); },
                              {Tensor{0.0, -2.0, 3.0}, doubles({3})}));
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        const Moments found = moments(x[0], {0, 1});
        return batch_normalization(bias_add(x[0], x[1]), found.mean, found.variance, x[1], x[1],
                                   0.1);
      },
      {logits, doubles({3})}));
}

}  // namespace
}  // namespace runnel::testing
