// The ops that move elements without changing them: shapes, joining, slicing and layout.
#include <random>

#include "tests/ops/dense_fixture.h"

namespace runnel::testing {
namespace {

using Shapes = DenseTest;
using Joining = DenseTest;
using Slicing = DenseTest;
using Layouts = DenseTest;

TEST_F(Shapes, Measures) {
  const Value x = unranked(counting({2, 1, 3}));
  EXPECT_TRUE(gives(shape(x), {2, 1, 3}));
  EXPECT_EQ(value_of(shape(x, int64)).dtype(), int64);
  EXPECT_TRUE(gives(dim(x, -1), 3));
  EXPECT_TRUE(gives(size(x), 6));
  EXPECT_TRUE(gives(rank(x), 3));
  EXPECT_EQ(value_of(shape(unranked(1.5))).shape(), Shape{0});
  EXPECT_TRUE(throws([&] { dim(fed({1, 2}), 1); }, {"Axis 1", "(None,)", "arrangement_test.cc"}));

  const Value slices = indexed_slices(fed({4}), fed({{1.0, 2.0}}), {5, 2});
  EXPECT_TRUE(gives(shape(slices), {5, 2}));
  EXPECT_TRUE(gives(size(slices), 10));
  EXPECT_TRUE(gives(rank(slices), 2));

  const Value wide = fed(Tensor::zeros(float32, {0, int64_t{1} << 40}));
  EXPECT_TRUE(fails(shape(wide), {"needs int64"}));
  EXPECT_TRUE(gives(dim(wide, 1, int64), int64_t{1} << 40));
}

TEST_F(Shapes, PartlyKnownSizesSurvive) {
  const Value x = graph.placeholder("x", float32, {unknown, 5, 7});
  EXPECT_EQ(graph.zeros({dim(x, 0), 3}).shape(), Shape({unknown, 3}));
  EXPECT_EQ(graph.ones({dim(x, 2), dim(x, 0)}).shape(), Shape({7, unknown}));
  EXPECT_EQ(zeros_like(x).shape(), x.shape());
  const Value tail = subscript(shape(x), {Range{1}});
  EXPECT_EQ(fill(concat({tail, {dim(x, 0)}, {2}}, 0), 1).shape(), Shape({5, 7, unknown, 2}));
  EXPECT_EQ(fill(gather(shape(x), {2, 0}), 1).shape(), Shape({7, unknown}));
  EXPECT_EQ(fill(cast(shape(x), int64), 1).shape(), x.shape());
  EXPECT_EQ(reshape(x, {-1, dim(x, 1) * dim(x, 2)}).shape(), Shape({unknown, 35}));
}

TEST_F(Shapes, FeedingCancelsWhatWasInferred) {
  const Value x = graph.constant({1.0, 2.0}) * 2;
  EXPECT_EQ(run(size(x), {{x, Tensor{1.F, 2.F, 3.F}}}), Tensor(3));
}

TEST_F(Shapes, Reshapes) {
  const Value x = fed(counting({2, 3}));
  EXPECT_TRUE(gives(reshape(x, fed({-1, 2})), counting({3, 2})));
  EXPECT_TRUE(gives(reshape(fed({{4}}), {}), 4));
  EXPECT_TRUE(gives(reshape(fed(counting({0, 4})), {-1, 2}), counting({0, 2})));
  EXPECT_TRUE(gives(reshape(fed(counting({0, 4})), {0, -1}), counting({0, 4})));
  EXPECT_TRUE(gives(expand_dims(x, fed(-1)), counting({2, 3, 1})));
  EXPECT_TRUE(gives(expand_dims(x, 1), counting({2, 1, 3})));
  const Value thin = fed(counting({1, 2, 1}));
  EXPECT_TRUE(gives(squeeze(thin), counting({2})));
  EXPECT_TRUE(gives(squeeze(thin, {-1}), counting({1, 2})));

  EXPECT_TRUE(fails(reshape(x, {-1, 4}), {"Reshape", "(2, 3)", "6 elements", "(None, 4)"}));
  EXPECT_TRUE(fails(reshape(x, fed({-1, -1})), {"Only one size"}));
  EXPECT_TRUE(fails(reshape(x, fed({-2, 3})), {"negative", "-2"}));
  EXPECT_TRUE(fails(expand_dims(x, fed(3)), {"axis 3", "(2, 3)"}));
  EXPECT_TRUE(fails(squeeze(x, {0}), {"axis 0", "not 1"}));
  EXPECT_TRUE(throws([&] { reshape(x, {1.5}); }, {"integer vector", "float32"}));
}

TEST_F(Shapes, Fills) {
  EXPECT_TRUE(gives(fill(fed({1, 2}), "ab"), {{"ab", "ab"}}));
  EXPECT_TRUE(gives(ones_like(fed({false, true})), {true, true}));
  EXPECT_TRUE(gives(zeros_like(fed({"a", "b"})), {"", ""}));
  EXPECT_TRUE(gives(broadcast_to(fed({{1}, {2}}), {1, 2, 2}), {{{1, 1}, {2, 2}}}));
  EXPECT_TRUE(fails(fill(fed({2, -1}), 0), {"negative", "[2, -1]"}));
  EXPECT_TRUE(fails(broadcast_to(fed({1, 2}), {3}), {"(2,)", "(3,)"}));
  EXPECT_TRUE(throws([&] { graph.ones({2}, string); }, {"string"}));
}

TEST_F(Shapes, Ranges) {
  EXPECT_TRUE(gives(range(fed(3)), {0, 1, 2}));
  EXPECT_TRUE(gives(range(fed(8), -3, -4), {8, 4, 0}));
  EXPECT_TRUE(gives(range(fed(0.5), 2, 0.75), {0.5, 1.25}));
  EXPECT_TRUE(gives(range(fed(2), 2), counting({0})));
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  EXPECT_TRUE(gives(range(fed(-kHuge), kHuge, kHuge), {-kHuge, 0}));
  EXPECT_TRUE(fails(range(fed(3), 1), {"from 3 to 1"}));
  EXPECT_TRUE(fails(range(0, fed(1), 0), {"steps of 0"}));
  EXPECT_TRUE(fails(range(fed(kInf)), {"too long"}));
}

TEST_F(Shapes, Gradients) {
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return squeeze(expand_dims(reshape(x[0], {3, -1}), 1), {1});
      },
      {doubles({2, 3})}));
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return fill({2, 3, 2}, x[0]) * broadcast_to(x[1], {2, 3, 2});
      },
      {doubles({}), doubles({3, 1})}));
}

TEST_F(Joining, ConcatAndSplit) {
  const Value x = fed(counting({2, 3}));
  EXPECT_TRUE(
      gives(concat({x, fed(counting({2, 0})), {{8}, {9}}}, fed(-1)), {{0, 1, 2, 8}, {3, 4, 5, 9}}));
  EXPECT_TRUE(gives(concat({fed({"a"}), {"b", "c"}}, 0), {"a", "b", "c"}));
  EXPECT_TRUE(gives(split(x, 3, 1)[2], {{2}, {5}}));
  EXPECT_TRUE(gives(split(x, 2)[1], {{3, 4, 5}}));
  const std::vector<Value> parts = split(x, {1, 0, -1}, -1);
  EXPECT_TRUE(gives(parts[1], counting({2, 0})));
  EXPECT_TRUE(gives(parts[2], {{1, 2}, {4, 5}}));
  const Value known = graph.placeholder("known", float32, {unknown, 3});
  EXPECT_EQ(concat({known, known}, 1).shape(), Shape({unknown, 6}));
  EXPECT_EQ(split(known, {1, -1}, 1)[1].shape(), Shape({unknown, 2}));

  EXPECT_TRUE(fails(concat({x, fed(counting({1, 2}))}, 0), {"ConcatV2", "(2, 3)", "(1, 2)"}));
  EXPECT_TRUE(fails(concat({x, unranked({1, 2})}, 0), {"(2, 3)", "(2,)"}));
  EXPECT_TRUE(fails(split(x, 2, 1)[0], {"(2, 3)", "2 equal parts"}));
  EXPECT_TRUE(fails(split(x, {1, 1}, 1)[0], {"[1, 1]", "add up"}));
  EXPECT_TRUE(throws([&] { split(x, 0); }, {"number of parts", "is 0"}));
  EXPECT_TRUE(throws([&] { split(x, fed(2)); }, {"number of parts must be known"}));
  EXPECT_TRUE(throws([&] { concat({x, known}, 0); }, {"int32", "float32"}));
}

TEST_F(Joining, StackAndUnstack) {
  const Value x = fed({1, 2});
  EXPECT_TRUE(gives(stack({x, {3, 4}}), {{1, 2}, {3, 4}}));
  EXPECT_TRUE(gives(stack({x, {3, 4}}, -1), {{1, 3}, {2, 4}}));
  EXPECT_TRUE(gives(unstack(fed(counting({2, 3})), 1, 3)[1], {1, 4}));
  EXPECT_EQ(unstack(graph.zeros({4, 2})).size(), 4);
  EXPECT_TRUE(fails(stack({x, fed({1, 2, 3})}), {"value 1", "(3,)", "(2,)"}));
  EXPECT_TRUE(fails(unstack(x, 0, 3)[0], {"(2,)", "3 values"}));
  EXPECT_TRUE(throws([&] { unstack(x); }, {"not known", "TensorArray"}));
}

TEST_F(Joining, Gradients) {
  const std::vector<Tensor> inputs = {doubles({2, 3}), doubles({2, 3}, 2)};
  for (const int axis : {0, 1, -1}) {
    EXPECT_TRUE(gradients_match([&](Xs x) { return concat({x[0], x[1], x[0]}, axis); }, inputs));
    EXPECT_TRUE(gradients_match([&](Xs x) { return stack(x, axis); }, inputs));
  }
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return concat({x[0], x[1]}, x[2]);
      },
      {doubles({2, 1}), doubles({2, 3}), -1}));
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return split(x[0], 3, 1)[1] * split(x[1], {1, -1}, 1)[1];
      },
      inputs));
  EXPECT_TRUE(gradients_match([](Xs x) { return unstack(x[0], -1, 3)[2]; }, {inputs[0]}));
}

TEST_F(Joining, SlicesPassThroughConcat) {
  const Value a = fed({{1.0}, {2.0}});
  const Value b = fed({{3.0}, {4.0}});
  const WarningCapture capture(graph);
  const std::vector<Value> rows = gradients(gather(concat({a, b}, 0), {3, 0, 3}), {a, b});
  const std::vector<Value> columns = gradients(gather(concat({a, b}, -1), {1}), {a, b});
  EXPECT_TRUE(capture.warnings().empty());
  EXPECT_TRUE(gives(rows[0].indices(), {0}));
  EXPECT_TRUE(gives(rows[1].indices(), {1, 1}));
  EXPECT_TRUE(gives(rows[1], {{0}, {2}}));
  EXPECT_TRUE(columns[1].is_slices());
  EXPECT_TRUE(gives(columns[1], {{0}, {1}}));
}

TEST_F(Slicing, Subscripts) {
  const Value x = fed(counting({3, 4}));
  const Value one = fed(1);
  EXPECT_TRUE(gives(subscript(x, {one}), {4, 5, 6, 7}));
  EXPECT_TRUE(gives(subscript(x, {-1, one}), 9));
  EXPECT_TRUE(gives(subscript(x, {Range{one}, Range{0, cast(one, int64)}}), {{4}, {8}}));
  EXPECT_TRUE(gives(subscript(x, {Range{.step = -2}, Range{3, 0, -2}}), {{11, 9}, {3, 1}}));
  EXPECT_TRUE(gives(subscript(x, {Ellipsis{}, NewAxis{}, 2}), {{2}, {6}, {10}}));
  EXPECT_TRUE(gives(subscript(x, {Range{99, -99, -2}, 0}), {8, 0}));
  EXPECT_TRUE(gives(subscript(x, {Range{2, 1}}), counting({0, 4})));
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  EXPECT_TRUE(gives(subscript(x, {0, Range{-1, kLowest, kLowest}}), {3}));
  const Value known = graph.placeholder("known", float32, {unknown, 4, 6});
  EXPECT_EQ(subscript(known, {one, Range{1, 3}}).shape(), Shape({2, 6}));

  EXPECT_TRUE(fails(subscript(x, {3}), {"Index 3", "axis 0", "(3, 4)"}));
  EXPECT_TRUE(fails(subscript(x, {Range{0, 2, fed(0)}}), {"step", "not be 0"}));
  EXPECT_TRUE(throws([&] { subscript(x, {0, 0, 0}); }, {"3 subscripts"}));
  EXPECT_TRUE(throws([&] { subscript(x, {Ellipsis{}, Ellipsis{}}); }, {"one ellipsis"}));
  EXPECT_TRUE(fails(strided_slice(x, fed({0, 0}), {1}, {1}), {"one length"}));
}

TEST_F(Slicing, Slice) {
  const Value x = fed(counting({3, 4}));
  EXPECT_TRUE(gives(slice(x, fed({1, 1}), {-1, 2}), {{5, 6}, {9, 10}}));
  EXPECT_TRUE(gives(slice(x, {3, 0}, {0, -1}), counting({0, 4})));
  EXPECT_TRUE(fails(slice(x, {2, 0}, {2, 1}), {"size 2 from 2", "(3, 4)"}));
  EXPECT_TRUE(fails(slice(x, fed({-1, 0}), {1, 1}), {"from -1"}));
  EXPECT_TRUE(fails(slice(x, fed({0}), fed({1})), {"each axis"}));
}

TEST_F(Slicing, WholeRowsAreNotCopied) {
  const Value x = fed(Tensor::zeros(float32, {8, 1 << 14}));
  const Value y = reduce_sum(subscript(x, {Range{1, 7}})) + reduce_sum(split(x, 2)[1]) +
                  reduce_sum(gather(x, fed(3))) +
                  reduce_sum(transpose(expand_dims(x, 0), {1, 0, 2}));
  EXPECT_LT(run_all(y, in.feeds).allocated_bytes(), 1 << 14);
}

TEST_F(Slicing, GradientsOfManySlicesShareOneSum) {
  const Value x = fed(Tensor::zeros(float32, {64, 1024}));
  Operands rows;
  for (int i = 0; i < 64; ++i) rows.emplace_back(subscript(x, {i}));
  const Results results = run_all(gradients(add_n(rows), x), in.feeds);
  EXPECT_EQ(results[0].tensor(), value_of(ones_like(x)));
  EXPECT_LT(results.allocated_bytes(), 4 * results[0].tensor().byte_size());
}

TEST_F(Slicing, Gradients) {
  const std::vector<Tensor> inputs = {doubles({3, 4})};
  EXPECT_TRUE(gradients_match([](Xs x) { return slice(x[0], {1, 1}, {-1, 2}); }, inputs));
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return subscript(x[0], {Range{.step = -1}, Range{3, 0, -2}}) *
               subscript(x[0], {Ellipsis{}, NewAxis{}, 1}) * subscript(x[0], {-1, 1});
      },
      inputs));
}

// Where each element of a transposed `counting(shape)` comes from.
Tensor plain_transpose(const Shape& shape, const std::vector<int32_t>& order) {
  Shape result;
  for (const int axis : order) result.push_back(shape[axis]);
  std::vector<int32_t> sources(shape.num_elements());
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    int64_t rest = i;
    for (int axis = result.rank() - 1; axis >= 0; rest /= result[axis--]) {
      sources[i] += rest % result[axis] * shape.slice(order[axis] + 1).num_elements();
    }
  }
  return {sources, result};
}

TEST_F(Layouts, TransposesMatchPlainOnes) {
  std::mt19937 random(1);
  for (const Shape& shape : {Shape{2, 3, 1, 4, 2}, Shape{37, 1100}, Shape{20000, 3}, Shape{3, 0, 2},
                             Shape{5, 70, 130}, Shape{2, 2, 20000}}) {
    const Value x = fed(counting(shape));
    std::vector<int32_t> order(shape.rank());
    std::iota(order.begin(), order.end(), 0);
    for (int trial = 0; trial < 4; ++trial) {
      std::shuffle(order.begin(), order.end(), random);
      EXPECT_EQ(value_of(transpose(x, order)), plain_transpose(shape, order)) << shape;
    }
  }
  EXPECT_TRUE(gives(transpose(unranked({{"a", "b"}})), {{"a"}, {"b"}}));
  EXPECT_EQ(transpose(graph.zeros({2, 3, 4})).shape(), Shape({4, 3, 2}));
  EXPECT_TRUE(fails(transpose(fed({{1}}), fed({0, 0})), {"[0, 0]", "not a permutation"}));
  EXPECT_TRUE(gives(invert_permutation(fed({2, 0, 1})), {1, 2, 0}));
  EXPECT_TRUE(fails(invert_permutation(fed({1, 1})), {"entry 1 is 1"}));
}

TEST_F(Layouts, TileAndPad) {
  const Value x = fed({{1, 2}});
  EXPECT_TRUE(gives(tile(x, fed({2, 2})), {{1, 2, 1, 2}, {1, 2, 1, 2}}));
  EXPECT_TRUE(gives(tile(x, {0, 2}), counting({0, 4})));
  EXPECT_TRUE(gives(pad(x, fed({{1, 0}, {0, 1}})), {{0, 0, 0}, {1, 2, 0}}));
  EXPECT_TRUE(gives(pad(fed({"a"}), {{1, 1}}, "-"), {"-", "a", "-"}));
  EXPECT_TRUE(fails(tile(x, fed({1, -1})), {"negative", "-1"}));
  EXPECT_TRUE(fails(tile(x, fed({2})), {"each axis", "(1, 2)"}));
  EXPECT_TRUE(fails(tile(x, fed({int64_t{1} << 40, int64_t{1} << 40})), {"too large"}));
  EXPECT_TRUE(fails(pad(x, fed({{0, 0}, {-1, 0}})), {"negative"}));
  EXPECT_TRUE(fails(pad(x, fed({{0}, {0}})), {"(rank, 2)", "(2, 1)"}));
}

TEST_F(Layouts, Reversals) {
  const Value x = fed(counting({2, 3}));
  EXPECT_TRUE(gives(reverse(x, fed({0, -1})), {{5, 4, 3}, {2, 1, 0}}));
  EXPECT_TRUE(gives(reverse(x, {}), counting({2, 3})));
  EXPECT_TRUE(gives(reverse_sequence(x, {2, 3}, 1), {{1, 0, 2}, {5, 4, 3}}));
  EXPECT_TRUE(gives(reverse_sequence(x, {0, 2, 1}, 0, 1), {{0, 4, 2}, {3, 1, 5}}));
  EXPECT_TRUE(fails(reverse(x, fed({1, -1})), {"listed twice"}));
  EXPECT_TRUE(fails(reverse_sequence(x, {1, 4}, 1), {"lengths[1] = 4", "[0, 3]"}));
  EXPECT_TRUE(fails(reverse_sequence(x, {1}, 1), {"a length for each item"}));
}

TEST_F(Layouts, Gradients) {
  const std::vector<Tensor> inputs = {doubles({2, 3, 2})};
  EXPECT_TRUE(gradients_match([](Xs x) { return transpose(x[0], {1, -1, 0}); }, inputs));
  EXPECT_TRUE(gradients_match([](Xs x) { return tile(x[0], {2, 1, 3}); }, inputs));
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return tile(x[0], {1, 2, 1, 1, 2});
      },
      {doubles({2, 1, 1, 1, 2})}));
  EXPECT_TRUE(gradients_match([](Xs x) { return pad(x[0], {{1, 0}, {0, 0}, {2, 1}}, 7); }, inputs));
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return reverse(reverse_sequence(x[0], {2, 3}, 1), {0, 2});
      },
      inputs));
}

}  // namespace
}  // namespace runnel::testing
