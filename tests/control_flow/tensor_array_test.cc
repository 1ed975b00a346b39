#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

Tensor random(const Shape& shape, int seed = 1) { return random_tensor(float64, shape, seed); }

// The array after `array = step(i, array)` for i in [first, end).
TensorArray fill(int first, const Operand& end, const TensorArray& start,
                 const std::function<TensorArray(Value, TensorArray)>& step) {
  return std::get<1>(while_loop([&](Value i, TensorArray) { return i < end; },
                                [&](Value i, TensorArray a) {
                                  return std::tuple{i + 1, step(i, a)};
                                },
                                std::tuple{first, start}));
}

TEST(TensorArray, GrowsAsItIsWritten) {
  const auto multiples = [](const auto& x) {
    return fill(0, x[1], TensorArray(x[0].graph(), float64, 0, {.dynamic_size = true}),
                [&](Value i, TensorArray a) { return a.write(i, x[0] * cast(i, float64)); });
  };
  Inputs inputs;
  const TensorArray array = multiples(std::vector{inputs.add(1.5), inputs.add(3)});
  const Results results = run_all({array, array.size()}, inputs.feeds);
  EXPECT_EQ(results[0].tensor(), Tensor({0.0, 1.5, 3.0}));
  EXPECT_EQ(results[1].scalar<int32_t>(), 3);
  EXPECT_TRUE(
      gradients_match([&](const auto& x) { return multiples(x).stack(); }, {random({2}), 4}));
}

TEST(TensorArray, ScattersAndGathersWithRepeats) {
  const auto shuffled = [](const auto& x) {
    return TensorArray(x[0].graph(), float64, 4).scatter(x[1], x[0]).gather(x[2]);
  };
  Inputs inputs;
  EXPECT_EQ(run(shuffled(std::vector{inputs.add({1.0, 2.0, 3.0}), inputs.add({3, 0, 2}),
                                     inputs.add({2, 3, 2, 1})}),
                inputs.feeds),
            Tensor({3.0, 1.0, 3.0, 0.0}));
  EXPECT_TRUE(gradients_match(shuffled, {random({3, 2}), {3, 0, 2}, {2, 3, 2}}));
}

TEST(TensorArray, SplitsAndConcatenatesUnevenElements) {
  const auto parts = [](const auto& x) {
    return TensorArray(x[0].graph(), float64, 3, {.infer_shape = false}).split(x[0], x[1]);
  };
  Inputs inputs;
  const Value x = inputs.add({1.0, 2.0, 3.0, 4.0});
  EXPECT_EQ(run(parts(std::vector{x, inputs.add({1, 0, 3})}).read(2), inputs.feeds),
            Tensor({2.0, 3.0, 4.0}));
  EXPECT_TRUE(run_fails(parts(std::vector{x, inputs.add({1, 1, 3})}).concat(), inputs.feeds,
                        {"[1, 1, 3]", "4 rows"}));
  EXPECT_TRUE(gradients_match([&](const auto& v) { return parts(v).concat(); },
                              {random({6, 2}), {1, 3, 2}}));
  EXPECT_TRUE(gradients_match([&](const auto& v) { return parts(v).read(1); },
                              {random({6, 2}), {1, 3, 2}}));
}

TEST(TensorArray, ASplitHasAGradientWhenTheArrayGrowsLater) {
  const auto grown = [](const auto& x) {
    const TensorArray array(x[0].graph(), float64, 0, {.dynamic_size = true, .infer_shape = false});
    return array.split(x[0], x[1]).write(3, x[2]).write(2, x[2] * 2).concat();
  };
  EXPECT_TRUE(gradients_match(grown, {random({4, 2}), {1, 3}, random({2, 2})}));
}

TEST(TensorArray, ReadsItsOwnWrites) {
  const auto fibonacci = [](const auto& x) {
    const TensorArray start =
        TensorArray(x[0].graph(), float64, 6).write(0, gather(x[0], 0)).write(1, gather(x[0], 1));
    return fill(2, 6, start,
                [](Value i, TensorArray a) { return a.write(i, a.read(i - 1) + a.read(i - 2)); })
        .stack();
  };
  Inputs inputs;
  EXPECT_EQ(run(fibonacci(std::vector{inputs.add({1.0, 1.0})}), inputs.feeds),
            Tensor({1.0, 1.0, 2.0, 3.0, 5.0, 8.0}));
  EXPECT_TRUE(gradients_match(fibonacci, {random({2, 3})}));
}

TEST(TensorArray, IsWrittenInACondInALoop) {
  EXPECT_TRUE(gradients_match(
      [](const auto& x) {
        const TensorArray rows = TensorArray(x[0].graph(), float64, 4).unstack(x[0]);
        return fill(0, 4, TensorArray(x[0].graph(), float64, 4),
                    [&](Value i, TensorArray a) {
                      return cond(
                          equal(i % 2, 1),
                          [&] { return a.write(i, rows.read(i) * rows.read(i - 1)); },
                          [&] { return a; });
                    })
            .stack();
      },
      {random({4, 2})}));
}

TEST(TensorArray, IsAValue) {
  Graph graph;
  const TensorArray empty(graph, int32, 2);
  const TensorArray first = empty.write(0, 1);
  const Results results = run_all({first.write(1, 2), first.write(1, 3), first});
  EXPECT_EQ(results[0].tensor(), Tensor({1, 2}));
  EXPECT_EQ(results[1].tensor(), Tensor({1, 3}));
  EXPECT_EQ(results[2].tensor(), Tensor({1, 0}));
  EXPECT_EQ(run(first.read(1), {{first, Tensor({7, 8})}}), Tensor(8));
}

TEST(TensorArray, KnowsItsShapes) {
  Inputs inputs;
  const TensorArray none(inputs.graph, float32, inputs.add(0), {.element_shape = {2, 3}});
  EXPECT_EQ(run(none.stack(), inputs.feeds).shape(), (Shape{0, 2, 3}));
  const TensorArray written =
      fill(0, 4, TensorArray(inputs.graph, float32, 4),
           [](Value i, TensorArray a) { return a.write(i, i.graph().ones({5})); });
  EXPECT_EQ(written.stack().shape(), (Shape{4, 5}));
  const Value no_rows = inputs.add(Tensor::zeros(float32, {0, 3}));
  EXPECT_EQ(
      run(TensorArray(inputs.graph, float32, 0).unstack(no_rows).stack(), inputs.feeds).shape(),
      (Shape{0, 3}));
}

TEST(TensorArray, ALoopMayReadJustTheWrittenStart) {
  Inputs inputs;
  Graph& graph = inputs.graph;
  const TensorArray rows = TensorArray(graph, float32, 5, {.infer_shape = false})
                               .scatter({0, 1}, graph.ones({2, 2, 3}))
                               .write(4, graph.ones({7}));
  const Value count = inputs.add(2);
  const auto [k, total] = while_loop(
      [&](Value k, Value) { return k < count; },
      [&](Value k, Value sum) {
        return std::tuple{k + 1, sum + reduce_sum(matmul(rows.read(k), graph.ones({3, 3})))};
      },
      std::tuple{graph.constant(0), 0.0});
  EXPECT_EQ(run(total, inputs.feeds), Tensor(36.F));
}

TEST(TensorArray, ExplainsMistakes) {
  Inputs inputs;
  const TensorArray array(inputs.graph, float32, 2);
  const Value two = inputs.add(2);
  const Value pair = inputs.add({1.F, 2.F});
  const Value triple = inputs.add({1.F, 2.F, 3.F});
  const std::vector<Feed>& feeds = inputs.feeds;
  EXPECT_TRUE(run_fails(array.write(0, pair).write(0, pair), feeds,
                        {"index 0", "already been written", "tensor_array_test.cc"}));
  EXPECT_TRUE(
      run_fails(array.unstack(pair).read(two), feeds, {"index 2", "size is 2", "TensorArrayRead"}));
  EXPECT_TRUE(run_fails(array.write(two, 1), feeds, {"index 2", "dynamic_size"}));
  EXPECT_TRUE(run_fails(array.write(0, pair).write(1, triple), feeds, {"(3,)", "(2,)"}));
  EXPECT_TRUE(run_fails(array.read(0), feeds, {"never written", "element_shape"}));
  EXPECT_TRUE(run_fails(TensorArray(inputs.graph, float32, -two).size(), feeds, {"-2"}));
  EXPECT_TRUE(throws([&] { (void)array.write(0, two); }, {"int32", "float32"}));
  EXPECT_TRUE(throws([&] { tanh(array); }, {"TensorArray", "read or stack"}));
}

}  // namespace
}  // namespace runnel::testing
