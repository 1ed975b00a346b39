// Tensors, shapes, the other kinds of data, and the threads that kernels are given.
#include <atomic>
#include <numeric>

#include "runnel/core/access.h"
#include "runnel/core/device.h"
#include "runnel/platform/thread_pool.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

TEST(Shape, MergesAndJoinsPartialKnowledge) {
  EXPECT_EQ((Shape{unknown, 3}.merge({2, unknown})), (Shape{2, 3}));
  EXPECT_EQ((Shape{2, 3}.join({4, 3})), (Shape{unknown, 3}));
  EXPECT_EQ((Shape{2}.join({2, 3})), Shape::any());
  EXPECT_TRUE((Shape{2, 3}.refines({unknown, 3})));
  EXPECT_FALSE(Shape::any().refines({unknown}));
  EXPECT_TRUE(throws([] { Shape{2, 3}.merge({2, 4}); }, {"(2, 3)", "(2, 4)"}));
  EXPECT_EQ(to_string(Shape{unknown, 2}, Shape{3}, Shape(), Shape::any()),
            "(None, 2)(3,)()<unknown>");
}

TEST(Shape, RefusesWhatNoTensorCanHave) {
  EXPECT_TRUE(throws([] { Shape{1, 1, 1, 1, 1, 1, 1, 1, 1}; }, {"8"}));
  EXPECT_TRUE(throws([] { Shape{-2}; }, {"-2"}));
  EXPECT_THROW(Tensor::zeros(float32, {1L << 40, 1L << 40}), Error);
}

TEST(Tensor, ComesFromBracesAndVectors) {
  const Tensor matrix = {{1.F, 2.F, 3.F}, {4.F, 5.F, 6.F}};
  EXPECT_EQ(matrix.shape(), (Shape{2, 3}));
  EXPECT_EQ(matrix.values<float>()[4], 5);
  EXPECT_EQ(matrix, Tensor(std::vector<float>{1, 2, 3, 4, 5, 6}, {2, 3}));
  EXPECT_EQ(Tensor({"a", "b"}).values<std::string>()[1], "b");
  EXPECT_TRUE(throws([] { Tensor({{1, 2}, {3}}); }, {"even", "(2,)", "(1,)"}));
  EXPECT_TRUE(throws([&] { matrix.values<double>(); }, {"float32", "float64"}));
  EXPECT_TRUE(throws([&] { matrix.scalar<float>(); }, {"(2, 3)"}));
}

TEST(Tensor, SharesItsBufferUntilItIsWritten) {
  const Tensor original = {{1, 2}, {3, 4}};
  Tensor row = original.row(1);
  EXPECT_EQ(row.data<int32_t>(), original.data<int32_t>() + 2);
  row.mutable_values<int32_t>()[0] = 9;
  EXPECT_EQ(row, Tensor({9, 4}));
  EXPECT_EQ(original, Tensor({{1, 2}, {3, 4}}));
}

TEST(Tensor, ViewsUserMemoryAndNeverWritesIt) {
  const std::vector<float> memory = {1, 2, 3, 4};
  Tensor view = Tensor::view(memory.data(), {2, 2});
  EXPECT_EQ(view.data<float>(), memory.data());
  view.mutable_values<float>()[0] = 7;
  EXPECT_EQ(memory[0], 1);
  EXPECT_EQ(view.values<float>()[0], 7);
}

TEST(Data, PrintsReadably) {
  EXPECT_EQ(to_string(Tensor({{1, 2}, {3, 4}})),
            "Tensor([[1, 2], [3, 4]], shape=(2, 2), dtype=int32)");
  EXPECT_LT(to_string(Tensor::zeros(float32, {1000, 1000})).size(), 1000);
  EXPECT_EQ(to_string(RaggedTensor::from_rows<int32_t>({{1, 2}, {}, {3}})),
            "RaggedTensor([[1, 2], [], [3]], dtype=int32)");
  EXPECT_EQ(
      to_string(SparseTensor(Tensor({{0, 1}, {1, 0}}), {5, 6}, {2, 2})),
      "SparseTensor(indices=[[0, 1], [1, 0]], values=[5, 6], dense_shape=[2, 2], dtype=int32)");
}

TEST(Data, BecomesDenseAndChecksItself) {
  EXPECT_EQ(IndexedSlices({2, 0, 2}, {1.F, 2.F, 3.F}, {3}).to_dense(), Tensor({2.F, 0.F, 4.F}));
  EXPECT_TRUE(throws([] { IndexedSlices({3}, {1.F}, {3}).to_dense(); }, {"3 is not in [0, 3)"}));
  EXPECT_TRUE(throws([] { IndexedSlices({0, 1}, {1.F}, {3}); }, {"(2,)", "(1,)"}));
  EXPECT_TRUE(throws([] { RaggedTensor({1, 2}, {Tensor({0, 3})}); }, {"[0, 3]"}));
  EXPECT_TRUE(throws([] { Data(Tensor(1)).sparse(); }, {"Expected a SparseTensor"}));
}

TEST(Device, CoversEveryItemOnceAndReportsTheFirstError) {
  internal::ThreadPool threads(3);
  const Device device = Access::device(nullptr, &threads);
  std::vector<std::atomic<int>> visits(1000);
  device.parallel_for(10, 1 << 20, [&](int64_t outer, int64_t /*end*/) {
    device.parallel_for(100, 1 << 12, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) ++visits[outer * 100 + i];
    });
  });
  for (const std::atomic<int>& count : visits) ASSERT_EQ(count, 1);
  const auto fail_late = [](int64_t item, int64_t /*end*/) {
    if (item >= 7) fail("item ", item, ".");
  };
  EXPECT_TRUE(throws([&] { device.parallel_for(64, 1 << 20, fail_late); }, {"item 7."}));
}

}  // namespace
}  // namespace runnel::testing
