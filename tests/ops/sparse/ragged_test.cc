#include "runnel/ops/support/add_op.h"
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

using Arguments = std::vector<Value>;

class Ragged : public ::testing::Test {
 protected:
  Tensor dense(const Value& value) { return run(value, in.feeds); }
  Data data(const Value& value) { return run_all(value, in.feeds)[0]; }

  Inputs in;
  // [[1, 2, 3], [], [4], [5, 6]], and those rows in groups of three, none and one.
  const Value values = in.add({1, 2, 3, 4, 5, 6});
  const Value rows = ragged_from_row_splits(values, {0, 3, 3, 4, 6});
  const Value groups = ragged_from_row_lengths(rows, in.add({3, 0, 1}));
};

TEST_F(Ragged, FromParts) {
  EXPECT_EQ(data(rows).ragged(), RaggedTensor::from_rows<int>({{1, 2, 3}, {}, {4}, {5, 6}}));
  EXPECT_EQ(rows.shape(), (Shape{4, unknown}));
  EXPECT_EQ(to_string(data(groups)),
            "RaggedTensor([[[1, 2, 3], [], [4]], [], [[5, 6]]], dtype=int32)");
  EXPECT_TRUE(throws([&] { ragged_from_row_splits(values, 3); }, {"row splits", "rank 1"}));
  EXPECT_TRUE(
      throws([&] { ragged_to_sparse(values); }, {"Expected a RaggedTensor", "ragged_test.cc"}));
  EXPECT_TRUE(throws([&] { reduce_sum(rows); }, {"RaggedTensor", "ragged_to_tensor"}));
  for (const Tensor& splits :
       {Tensor({0, 7}), Tensor({1, 6}), Tensor({0, 9, 6}), Tensor::zeros(int32, {0})}) {
    const Value wrong = ragged_from_row_splits(values, in.add(splits));
    for (const Value& use :
         {ragged_to_tensor(wrong), ragged_to_sparse(wrong), ragged_gather(wrong, 0)}) {
      EXPECT_TRUE(run_fails(use, in.feeds, {"rises from 0 to 6"}));
    }
  }
}

TEST_F(Ragged, ToTensorPadsAndCrops) {
  EXPECT_EQ(dense(ragged_to_tensor(rows)), Tensor({{1, 2, 3}, {0, 0, 0}, {4, 0, 0}, {5, 6, 0}}));
  EXPECT_EQ(dense(ragged_to_tensor(rows, 9, {5, 2})),
            Tensor({{1, 2}, {9, 9}, {4, 9}, {5, 6}, {9, 9}}));
  EXPECT_EQ(dense(ragged_to_tensor(groups, 9, {-1, 2, 2})),
            Tensor({{{1, 2}, {9, 9}}, {{9, 9}, {9, 9}}, {{5, 6}, {9, 9}}}));
  const Value pairs = ragged_from_row_lengths(in.add({{"a", "b"}, {"c", "d"}}), {0, 2});
  EXPECT_EQ(dense(ragged_to_tensor(pairs, {"x", "y"})),
            Tensor(Texts{"x", "y", "x", "y", "a", "b", "c", "d"}, {2, 2, 2}));
  EXPECT_TRUE(run_fails(ragged_to_tensor(pairs, "", {2, 2, 3}), in.feeds, {"cannot be padded"}));
  EXPECT_TRUE(throws([&] { ragged_to_tensor(rows, {1, 2, 3}); }, {"default value", "(3,)"}));
}

TEST_F(Ragged, ToTensorTakesTensorFlowsRowIds) {
  const OpDef& op = *ragged_to_tensor(rows).output().node->op;
  const auto padded = [&](const Tensor& ids) {
    return add_op(op, {-1, values, 0, 3, ids, {0, 1, 1, 1, 2, 2}},
                  {{"row_partition_types", "FIRST_DIM_SIZE,VALUE_ROWIDS,VALUE_ROWIDS"}});
  };
  EXPECT_EQ(dense(padded({0, 0, 2})),
            Tensor({{{1, 0, 0}, {2, 3, 4}}, {{0, 0, 0}, {0, 0, 0}}, {{5, 6, 0}, {0, 0, 0}}}));
  EXPECT_TRUE(run_fails(padded({2, 0, 0}), in.feeds, {"must be sorted"}));
  EXPECT_TRUE(run_fails(padded({0, 0, 3}), in.feeds, {"[0, 3)"}));
  EXPECT_TRUE(throws(
      [&] {
        add_op(op, {-1, values, 0}, {{"row_partition_types", "ROW_SPLITS"}});
      },
      {"do not describe"}));
}

TEST_F(Ragged, ToSparse) {
  const Value wide = ragged_from_row_lengths(reshape(values, {3, 2}), {1, 0, 2});
  for (const Value& x : {rows, groups, wide}) {
    EXPECT_EQ(dense(sparse_to_dense(ragged_to_sparse(x))), dense(ragged_to_tensor(x)));
  }
}

TEST_F(Ragged, Gather) {
  EXPECT_EQ(data(ragged_gather(rows, {3, 1, 3})).ragged(),
            RaggedTensor::from_rows<int>({{5, 6}, {}, {5, 6}}));
  EXPECT_EQ(to_string(data(ragged_gather(groups, {{2, 1}, {1, 2}}))),
            "RaggedTensor([[[[5, 6]], []], [[], [[5, 6]]]], dtype=int32)");
  EXPECT_EQ(dense(ragged_gather(ragged_gather(groups, 2), 0)), Tensor({5, 6}));
  EXPECT_TRUE(run_fails(ragged_gather(rows, {0, 4}), in.feeds, {"indices[1] = 4", "[0, 4)"}));
}

TEST(RaggedGradients, MatchFiniteDifferences) {
  const auto ragged = [](const Value& x) {
    return ragged_from_row_lengths(ragged_from_row_lengths(x, {3, 0, 1}), {1, 2});
  };
  const std::vector<Tensor> inputs = {random_tensor(float64, {4, 2}, 1),
                                      random_tensor(float64, {2}, 2)};
  EXPECT_TRUE(gradients_match(
      [&](const Arguments& x) {
        return ragged_to_tensor(ragged(x[0]), x[1], {3, -1, 2, -1});
      },
      inputs));
  EXPECT_TRUE(gradients_match(
      [&](const Arguments& x) { return ragged_to_sparse(ragged(x[0])).values(); }, {inputs[0]}));
  EXPECT_TRUE(gradients_match(
      [&](const Arguments& x) {
        return ragged_gather(ragged(x[0]), {1, 0, 1}).values();
      },
      {inputs[0]}));
}

}  // namespace
}  // namespace runnel::testing
