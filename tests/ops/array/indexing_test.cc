// The ops that read, write and find elements by index: gathers, segments and selection.
#include <set>

#include "runnel/kernels/dense/scatter.h"
#include "tests/ops/dense_fixture.h"

namespace runnel::testing {
namespace {

using Gathers = DenseTest;
using Segments = DenseTest;
using Selections = DenseTest;

std::vector<int32_t> scattered_ids(int count, int limit) {
  std::vector<int32_t> ids(count);
  for (int i = 0; i < count; ++i) ids[i] = (i * i * 31 + i * 7) % limit;
  return ids;
}

TEST_F(Gathers, AlongAnyAxis) {
  const Value x = fed(counting({3, 2}));
  EXPECT_TRUE(gives(gather(x, {2, 0}), {{4, 5}, {0, 1}}));
  EXPECT_TRUE(gives(gather(x, fed(1)), {2, 3}));
  EXPECT_TRUE(gives(gather(x, {{1}}, fed(-1)), {{{1}}, {{3}}, {{5}}}));
  EXPECT_TRUE(gives(gather(x, {{1, 0}, {0, 0}, {1, 1}}, 1, 1), {{1, 0}, {2, 2}, {5, 5}}));
  EXPECT_TRUE(gives(gather(fed(counting({2, 2, 2})), {{1}, {0}}, 2, -1), {{{1}, {3}}, {{4}, {6}}}));
  EXPECT_TRUE(gives(gather(fed({"a", "b"}), Tensor{int64_t{1}, int64_t{1}}), {"b", "b"}));
  EXPECT_TRUE(gives(gather(x, {}), counting({0, 2})));
  EXPECT_TRUE(gives(gather(fed(counting({3, 0})), {2, 1}), counting({2, 0})));

  EXPECT_TRUE(fails(gather(x, {{0, 1}, {3, 0}}),
                    {"GatherV2", "indices[1,0] = 3 is not in [0, 3)", "indexing_test.cc"}));
  EXPECT_TRUE(fails(gather(x, fed(-1)), {"indices = -1 is not in [0, 3)"}));
  EXPECT_TRUE(fails(gather(x, {{0}}, 1, 1), {"must agree", "(3, 2)", "(1, 1)"}));
  EXPECT_TRUE(throws([&] { gather(x, {0.5}); }, {"int32 or int64", "float32"}));
}

TEST_F(Gathers, ManyRows) {
  const std::vector<int32_t> ids = scattered_ids(3000, 500);
  std::vector<int32_t> expected;
  for (int table = 0; table < 2; ++table) {
    for (const int id : ids) {
      for (int c = 0; c < 24; ++c) expected.push_back((table * 500 + id) * 24 + c);
    }
  }
  EXPECT_EQ(value_of(gather(fed(counting({2, 500, 24})), ids, 1)), Tensor(expected, {2, 3000, 24}));
}

TEST_F(Gathers, AVariableIsReadInPlace) {
  const Variable table = graph.variable("table", graph.ones({1000, 64}));
  const Value before = gather(table, 7);
  const Value update = scatter_add(table, {7}, graph.ones({1, 64}));
  const Value after = gather(table, {7});
  Session session(graph);
  EXPECT_EQ(session.run(before).status().code(), absl::StatusCode::kFailedPrecondition);
  ASSERT_TRUE(session.run(table.initializer()).ok());
  const Value step = group(graph, {update});
  ASSERT_TRUE(session.run(step).ok());
  const Results results = session.run({before, step, after}).value();
  EXPECT_EQ(results[0].values<float>()[0], 2);
  EXPECT_EQ(results[2].values<float>()[0], 3);
  EXPECT_LT(results.allocated_bytes(), 10000);
}

TEST_F(Gathers, RowsGiveSlices) {
  const Variable v = graph.variable("v", graph.ones({3, 1}));
  const IndexedSlices grad = run_all(gradients(reduce_sum(gather(v, {1, 1})), v))[0].slices();
  EXPECT_EQ(grad, IndexedSlices({1, 1}, Tensor(std::vector{1.F, 1.F}, {2, 1}), {3, 1}));

  const Value x = fed(doubles({3, 2}));
  EXPECT_TRUE(gradients(gather(x, fed({{0}, {2}})), x)[0].is_slices());
  EXPECT_TRUE(gradients(gather_nd(x, {{0}, {2}}), x)[0].is_slices());
  EXPECT_TRUE(gradients(embedding_lookup(x, {0}, {.max_norm = 1}), x)[0].is_slices());
  EXPECT_TRUE(gradients(gather(x, {0}, 1), x)[0].is_dense());
  EXPECT_TRUE(gradients(gather_nd(x, {{0, 1}}), x)[0].is_dense());
}

TEST_F(Gathers, SomeOpsMakeSlicesDenseSilently) {
  const Value x = fed(doubles({3, 2}));
  const WarningCapture capture(graph);
  for (const Value& between : {tile(x, {2, 1}), reshape(x, {-1, 2}), gather(x, fed({1, 2}))}) {
    gradients(gather(between, {0}), x);
  }
  EXPECT_TRUE(capture.warnings().empty());
  gradients(gather(transpose(x), {0}), x);
  EXPECT_EQ(capture.warnings().size(), 1);
}

TEST_F(Gathers, PositionsEmbeddingsAndOneHot) {
  const Value x = fed(counting({3, 2}));
  EXPECT_TRUE(gives(gather_nd(x, fed({{2, 1}, {0, 0}})), {5, 0}));
  EXPECT_TRUE(gives(gather_nd(x, {1}), {2, 3}));
  EXPECT_TRUE(gives(gather_nd(x, counting({1, 0})), counting({1, 3, 2})));
  EXPECT_TRUE(fails(gather_nd(x, {{0, 0}, {1, 2}}), {"indices[1] = [1, 2]", "(3, 2)"}));
  EXPECT_TRUE(fails(gather_nd(x, fed({0, 0, 0})), {"too long"}));

  const Value table = fed({{3.0, 4.0}, {0.0, 0.0}, {0.3, 0.4}});
  const Value rows = embedding_lookup(table, {{0, 1, 2}}, {.max_norm = 1});
  EXPECT_TRUE(gives(rows, {{{0.6, 0.8}, {0, 0}, {0.3, 0.4}}}));
  EXPECT_TRUE(gives(gather(densify(gradients(rows, table)[0]), 1), {1, 1}));

  EXPECT_TRUE(gives(one_hot(fed({1, -1, 2}), 2), {{0, 1}, {0, 0}, {0, 0}}));
  EXPECT_TRUE(gives(one_hot(fed({1, 1}), fed(2), "on", "", 0), {{"", ""}, {"on", "on"}}));
  EXPECT_TRUE(fails(one_hot(x, fed(-1)), {"depth", "-1"}));
}

TEST_F(Gathers, Gradients) {
  const Tensor params = doubles({2, 3, 2});
  for (const Tensor& ids : {Tensor(1), Tensor{1, 1, 0}, Tensor{{1, 0}, {1, 1}}}) {
    for (const int axis : {0, 1, -1}) {
      EXPECT_TRUE(gradients_match([&](Xs x) { return gather(x[0], x[1], axis); }, {params, ids}));
    }
  }
  const Tensor pairs = {{1, 0}, {1, 1}};
  EXPECT_TRUE(gradients_match([](Xs x) { return gather(x[0], x[1], 2, 1); }, {params, pairs}));
  EXPECT_TRUE(gradients_match([](Xs x) { return gather_nd(x[0], x[1]); }, {params, pairs}));
  EXPECT_TRUE(gradients_match([](Xs x) { return gather_nd(x[0], {{1}, {1}}); }, {params}));
  EXPECT_TRUE(gradients_match([](Xs x) { return embedding_lookup(x[0], x[1], {.max_norm = 0.8}); },
                              {params, pairs}));
}

TEST_F(Segments, Unsorted) {
  const Value data = fed({1.0, 2.0, 3.0, 4.0});
  const Value ids = fed({2, -1, 0, 2});
  EXPECT_TRUE(gives(unsorted_segment_sum(data, ids, 3), {3, 0, 5}));
  EXPECT_TRUE(gives(unsorted_segment_mean(data, ids, 3), {3, 0, 2.5}));
  EXPECT_TRUE(gives(unsorted_segment_prod(data, ids, 3), {3, 1, 4}));
  constexpr float kHighest = std::numeric_limits<float>::max();
  EXPECT_TRUE(gives(unsorted_segment_max(data, ids, 3), {3, -kHighest, 4}));
  EXPECT_TRUE(gives(unsorted_segment_min(data, ids, 3), {3, kHighest, 1}));
  EXPECT_TRUE(gives(unsorted_segment_sum(data, 1, 2), {{0, 0, 0, 0}, {1, 2, 3, 4}}));
  EXPECT_TRUE(fails(unsorted_segment_sum(data, ids, 2), {"[0] = 2 is not in [0, 2)"}));
  EXPECT_TRUE(fails(unsorted_segment_sum(data, {0}, 2), {"(4,)", "(1,)"}));
  EXPECT_TRUE(fails(unsorted_segment_sum(data, ids, fed(-1)), {"num_segments", "-1"}));
}

TEST_F(Segments, Sorted) {
  const Value data = fed({-1.0, -2.0, 3.0});
  const Value ids = fed({0, 0, 2});
  EXPECT_TRUE(gives(segment_sum(data, ids), {-3, 0, 3}));
  EXPECT_TRUE(gives(segment_mean(data, ids), {-1.5, 0, 3}));
  EXPECT_TRUE(gives(segment_prod(data, ids), {2, 1, 3}));
  EXPECT_TRUE(gives(segment_max(data, ids), {-1, 0, 3}));
  EXPECT_TRUE(gives(segment_min(data, ids), {-2, 0, 3}));
  EXPECT_TRUE(fails(segment_sum(data, fed({1, 0, 1})), {"sorted", "segment_ids[1] = 0"}));
}

TEST_F(Segments, ManyRowsAreAddedInOrder) {
  const std::vector<int32_t> ids = scattered_ids(4000, 97);
  const Tensor data = random_tensor(float32, {4000, 40}, 1);
  std::vector<float> expected(97 * 40);
  for (int i = 0; i < 4000 * 40; ++i) expected[ids[i / 40] * 40 + i % 40] += data.data<float>()[i];
  EXPECT_EQ(value_of(unsorted_segment_sum(fed(data), ids, 97)), Tensor(expected, {97, 40}));
}

TEST_F(Segments, Scatters) {
  EXPECT_TRUE(gives(scatter_nd(fed({{2}, {0}, {2}}), {1, 2, 3}, {3}), {2, 0, 4}));
  const Value x = fed({{1, 1}, {1, 1}});
  EXPECT_TRUE(gives(tensor_scatter_nd_add(x, {{1, 0}}, {5}) + x, {{2, 2}, {7, 2}}));
  EXPECT_TRUE(gives(index_add(x, {1, 1}, {{1, 2}, {3, 4}}), {{1, 1}, {5, 7}}));
  EXPECT_TRUE(fails(scatter_nd(fed({{3}}), {1}, {3}), {"indices[0] = [3]", "(3,)"}));
  EXPECT_TRUE(fails(index_add(x, {1}, {{1, 2, 3}}), {"(1, 2)", "(1, 3)"}));
}

TEST(ScatterRows, ChecksEverythingBeforeWriting) {
  using kernels::Scatter;
  Tensor table = counting({3, 2});
  const auto scatter = [&](const Tensor& indices, const Tensor& rows, Scatter how) {
    kernels::scatter_rows(Device(), table, indices, rows, how);
  };
  EXPECT_TRUE(throws([&] { scatter({0, -1}, 1, Scatter::add); }, {"indices[1] = -1"}));
  EXPECT_TRUE(throws([&] { scatter({0, 1}, {1, 1}, Scatter::add); }, {"(2, 2)", "(2,)"}));
  EXPECT_TRUE(throws([&] { scatter({0, 1}, 1.F, Scatter::update); }, {"int32", "float32"}));
  EXPECT_EQ(table, counting({3, 2}));
  scatter({0, 0}, {{7, 7}, {8, 9}}, Scatter::update);
  scatter({2, 2}, 1, Scatter::subtract);
  EXPECT_EQ(table, Tensor({{8, 9}, {2, 3}, {2, 3}}));
}

TEST_F(Segments, Gradients) {
  const Tensor data = doubles({4, 2});
  for (const auto combine :
       {unsorted_segment_sum, unsorted_segment_mean, unsorted_segment_prod, unsorted_segment_max}) {
    EXPECT_TRUE(
        gradients_match([&](Xs x) { return combine(x[0], x[1], 2); }, {data, Tensor{1, -1, 0, 1}}));
  }
  for (const auto combine : {segment_sum, segment_prod, segment_min}) {
    EXPECT_TRUE(
        gradients_match([&](Xs x) { return combine(x[0], x[1]); }, {data, Tensor{0, 0, 2, 2}}));
  }
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return segment_prod(x[0], {0, 0, 1, 1, 1});
      },
      {Tensor{0.0, 3.0, 0.0, 0.0, 2.0}}, 1));
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return index_add(x[0], {3, 3}, x[1]) * scatter_nd({{1}, {3}}, x[1], {4, 2});
      },
      {data, doubles({2, 2}, 2)}));
}

TEST_F(Selections, Unique) {
  const Selection numbers = unique(fed({7, 2, 7, -1, 2}));
  EXPECT_TRUE(gives(numbers.values, {7, 2, -1}));
  EXPECT_TRUE(gives(numbers.indices, {0, 1, 0, 2, 1}));
  EXPECT_TRUE(gives(unique(fed({"b", "", "b"}), int64).indices, {0, 1, 0}));
  EXPECT_TRUE(gives(unique(fed({0.0, kNan, -0.0, kNan})).indices, {0, 1, 0, 2}));
  EXPECT_TRUE(gives(unique(fed(counting({0}))).values, counting({0})));
  const std::vector<int32_t> ids = scattered_ids(5000, 1009);
  const Selection many = unique(fed(ids));
  EXPECT_TRUE(gives(gather(many.values, many.indices), ids));
  EXPECT_TRUE(gives(size(many.values), std::set(ids.begin(), ids.end()).size()));
}

TEST_F(Selections, TopK) {
  const Value x = fed({{1.0, 5.0, 5.0, 2.0}, {0.0, kNan, 0.0, 1.0}});
  EXPECT_TRUE(gives(top_k(x, fed(3)).indices, {{1, 2, 3}, {1, 3, 0}}));
  EXPECT_TRUE(gives(top_k(x).values, {{5}, {kNan}}));
  EXPECT_TRUE(gives(top_k(x, 0).indices, counting({2, 0})));
  EXPECT_TRUE(fails(top_k(x, 5).values, {"top 5", "(2, 4)"}));
}

TEST_F(Selections, Masks) {
  EXPECT_TRUE(gives(where(fed({{0.0, 1.5}, {-1.0, 0.0}})), {{0, 1}, {1, 0}}));
  EXPECT_EQ(value_of(where(fed(true))).shape(), Shape({1, 0}));
  const Value mask = sequence_mask(fed({1, 2}));
  EXPECT_TRUE(gives(mask, {{true, false}, {true, true}}));
  EXPECT_TRUE(gives(sequence_mask(fed(2), 3), {true, true, false}));
  EXPECT_TRUE(gives(boolean_mask(fed(counting({2, 2, 1})), mask), {{0}, {2}, {3}}));
  EXPECT_TRUE(fails(boolean_mask(fed(counting({3, 2})), mask), {"(3, 2)", "(2, 2)"}));
}

TEST_F(Selections, PartitionAndStitch) {
  const std::vector<Value> parts = dynamic_partition(fed({"a", "b", "c"}), {2, 0, 2}, 3);
  EXPECT_TRUE(gives(parts[2], {"a", "c"}));
  EXPECT_TRUE(gives(size(parts[1]), 0));
  EXPECT_TRUE(gives(dynamic_stitch({fed({3, 0}), 3}, {{1, 2}, 5}), {2, 0, 0, 5}));
  EXPECT_TRUE(fails(dynamic_partition(fed({1, 2}), {0, 2}, 2)[0], {"[1] = 2 is not in [0, 2)"}));
  EXPECT_TRUE(fails(dynamic_stitch({fed({-1, 0})}, {{1, 2}}), {"[0] = -1"}));
}

TEST_F(Selections, Gradients) {
  const Tensor data = doubles({3, 4});
  EXPECT_TRUE(gradients_match([](Xs x) { return top_k(x[0], 2).values; }, {data}));
  EXPECT_TRUE(gradients_match([](Xs x) { return boolean_mask(x[0], x[0] > 0); }, {data}));
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return dynamic_stitch({{3, 0, 2}, 1}, x);
      },
      {data, doubles({4}, 2)}));
}

}  // namespace
}  // namespace runnel::testing
