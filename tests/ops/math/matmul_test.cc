#include "runnel/ops/math/matmul.h"
#include "runnel/core/access.h"

#include <limits>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/matmul.h"
#include "runnel/platform/thread_pool.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

using kernels::Transposes;

constexpr Transposes kEveryTranspose[] = {
    {false, false}, {true, false}, {false, true}, {true, true}};

Tensor plain_product(const Tensor& a, const Tensor& b, Transposes transposes) {
  const int64_t rows = a.dim(transposes.a ? 1 : 0);
  const int64_t depth = a.dim(transposes.a ? 0 : 1);
  const int64_t columns = b.dim(transposes.b ? 0 : 1);
  Tensor product = Tensor::zeros(a.dtype(), {rows, columns});
  dispatch_float(a.dtype(), [&]<class T>() {
    const T* left = a.data<T>();
    const T* right = b.data<T>();
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k) {
          sum += left[transposes.a ? k * rows + i : i * depth + k] *
                 right[transposes.b ? j * depth + k : k * columns + j];
        }
        product.mutable_data<T>()[i * columns + j] = static_cast<T>(sum);
      }
    }
  });
  return product;
}

/// Checks one size against the plain product, and that packing and threads change no bit.
void check_size(DType dtype, int64_t rows, int64_t depth, int64_t columns, Transposes transposes) {
  SCOPED_TRACE(to_string(dtype, " ", Shape{rows, depth, columns}, transposes.a, transposes.b));
  static internal::ThreadPool pool(3);
  const Device threaded = Access::device(nullptr, &pool);
  const Tensor a = random_tensor(dtype, transposes.a ? Shape{depth, rows} : Shape{rows, depth}, 1);
  const Tensor b =
      random_tensor(dtype, transposes.b ? Shape{columns, depth} : Shape{depth, columns}, 2);
  const Tensor product = kernels::matmul({}, a, b, transposes);
  ASSERT_TRUE(is_near(product, plain_product(a, b, transposes), dtype == float32 ? 1e-4 : 1e-12));
  const Tensor packed = kernels::pack_right_operand(threaded, b, transposes.b);
  ASSERT_TRUE(kernels::matmul(threaded, a, b, transposes, packed) == product);
}

TEST(MatMulKernel, MatchesThePlainProductForEveryTile) {
  for (const DType dtype : {float32, float64}) {
    for (int rows = 1; rows <= 8; ++rows) {
      for (int columns = 1; columns <= 140; columns += columns < 18 ? 1 : 3) {
        check_size(dtype, rows, 3, columns, kEveryTranspose[(rows + columns) % 4]);
      }
    }
  }
}

TEST(MatMulKernel, MatchesThePlainProductAcrossBlocks) {
  for (const Transposes transposes : kEveryTranspose) {
    check_size(float32, 1, 600, 531, transposes);
    check_size(float32, 33, 257, 150, transposes);
    check_size(float32, 200, 17, 270, transposes);
    check_size(float64, 20, 300, 131, transposes);
    check_size(float64, 1, 1, 1, transposes);
    check_size(float32, 13, 300, 512, transposes);
    check_size(float64, 3, 9001, 21, transposes);
  }
}

TEST(MatMulKernel, MatchesThePlainProductWhenDeepAndTall) {
  check_size(float64, 1540, 4100, 1, {});
}

TEST(MatMulKernel, ALongSumDoesNotDrift) {
  constexpr int64_t kDepth = 2'000'000;
  Tensor a = Tensor::zeros(float32, {1, kDepth});
  std::fill_n(a.mutable_data<float>(), kDepth, 1.1F);
  const Tensor sum = kernels::matmul({}, a, a, {.b = true});
  EXPECT_NEAR(sum.data<float>()[0] / (1.21 * kDepth), 1, 5e-6);
}

TEST(MatMulKernel, ARowHasTheSameBitsInAnyBatch) {
  const Tensor a = random_tensor(float32, {40, 300}, 1);
  const Tensor b = random_tensor(float32, {300, 77}, 2);
  const Tensor all = kernels::matmul({}, a, b);
  for (const int count : {1, 2, 5}) {
    EXPECT_EQ(kernels::matmul({}, a.rows(7, 7 + count), b), all.rows(7, 7 + count));
  }
}

TEST(MatMulKernel, PaddingDoesNotSpreadInfinities) {
  const float infinity = std::numeric_limits<float>::infinity();
  const Tensor a = {{infinity, 1.F}, {1.F, 2.F}};
  const Tensor b = {{1.F, 2.F, 3.F}, {4.F, 5.F, 6.F}};
  EXPECT_EQ(kernels::matmul({}, a, b), (Tensor{{infinity, infinity, infinity}, {9.F, 12.F, 15.F}}));
}

TEST(MatMulKernel, AddsToASumOrARow) {
  const Tensor a = random_tensor(float64, {7, 300}, 1);
  const Tensor b = random_tensor(float64, {300, 37}, 2);
  const Tensor product = kernels::matmul({}, a, b);
  for (const Shape& shape : {Shape{7, 37}, Shape{37}}) {
    const Tensor sum = random_tensor(float64, shape, 3);
    Tensor expected = product;
    const std::span<double> values = expected.mutable_values<double>();
    for (size_t i = 0; i < values.size(); ++i) values[i] += sum.values<double>()[i % sum.size()];
    EXPECT_TRUE(is_near(kernels::add_matmul({}, sum, a, b), expected, 1e-12));
    EXPECT_EQ(sum, random_tensor(float64, shape, 3)) << "A shared sum must not change.";

    Tensor own = sum.clone();
    const std::byte* memory = own.data();
    const Tensor result = kernels::add_matmul({}, std::move(own), a, b);
    EXPECT_TRUE(is_near(result, expected, 1e-12));
    EXPECT_EQ(result.data() == memory, shape.rank() == 2);
  }
  EXPECT_TRUE(throws([&] { kernels::add_matmul({}, a, a, b); }, {"(7, 37)", "(7, 300)"}));
}

TEST(MatMul, MultipliesIntegersWithWrapping) {
  Inputs in;
  const Value a = in.add({{1, 2}, {3, 1 << 30}});
  EXPECT_EQ(run(matmul(a, {{1, 0}, {2, 4}}), in.feeds),
            (Tensor{{5, 8}, {std::numeric_limits<int>::min() + 3, 0}}));
  const Value wide = in.add({{int64_t{1} << 40, int64_t{1}}});
  EXPECT_EQ(run(matmul(wide, {{2, 3}}, {.transpose_b = true}), in.feeds).scalar<int64_t>(),
            (int64_t{2} << 40) + 3);
}

TEST(MatMul, EmptyOperandsGiveZeros) {
  Inputs in;
  const Value a = in.add(Tensor::zeros(float32, {2, 0}));
  EXPECT_EQ(run(matmul(a, a, {.transpose_b = true}), in.feeds), Tensor::zeros(float32, {2, 2}));
  EXPECT_EQ(run(matmul(a, a, {.transpose_a = true}), in.feeds).shape(), (Shape{0, 0}));
}

TEST(MatMul, BroadcastsTheBatch) {
  const Tensor a = random_tensor(float32, {2, 1, 4, 5}, 1);
  const Tensor b = random_tensor(float32, {3, 6, 5}, 2);
  Inputs in;
  const Tensor product = run(matmul(in.add(a), in.add(b), {.transpose_b = true}), in.feeds);
  const Tensor shared = run(matmul(in.add(a), b.row(1), {.transpose_b = true}), in.feeds);
  ASSERT_EQ(product.shape(), (Shape{2, 3, 4, 6}));
  for (int i = 0; i < 2; ++i) {
    for (int j = 0; j < 3; ++j) {
      EXPECT_TRUE(
          is_near(product.row(i).row(j), plain_product(a.row(i).row(0), b.row(j), {.b = true})));
    }
    EXPECT_EQ(shared.row(i).row(0), product.row(i).row(1));
  }
}

TEST(MatMul, InfersShapes) {
  Graph graph;
  const auto input = [&](const Shape& shape) { return graph.placeholder("x", float32, shape); };
  EXPECT_EQ(matmul(input({unknown, 3}), input({5, unknown}), {.transpose_b = true}).shape(),
            (Shape{unknown, 5}));
  EXPECT_EQ(matmul(input({7, 1, 2, 3}), input({4, 3, 5})).shape(), (Shape{7, 4, 2, 5}));
  EXPECT_EQ(matmul(input(Shape::any()), input({3, 5})).shape(), Shape::any());
}

TEST(MatMul, NamesItsMistakes) {
  Inputs in;
  const Value a = in.graph.zeros({2, 3});
  EXPECT_TRUE(throws([&] { matmul(a, a); },
                     {"MatMul", "(2, 3) has 3 columns", "2 rows", "matmul_test.cc"}));
  EXPECT_TRUE(throws([&] { matmul(a, in.graph.zeros({3})); }, {"(3,)"}));
  EXPECT_TRUE(throws([&] { matmul(a, in.graph.zeros({3, 1}, float64)); }, {"float32", "float64"}));
  const Value fed = in.add(Tensor::zeros(float32, {4, 5}));
  EXPECT_TRUE(
      run_fails(matmul(a, fed), in.feeds, {"MatMul", "(4, 5) has 4 rows", "matmul_test.cc"}));
}

TEST(MatMul, Gradients) {
  for (const Transposes transposes : kEveryTranspose) {
    const Function product = [&](const std::vector<Value>& x) {
      return matmul(x[0], x[1], {transposes.a, transposes.b});
    };
    const Shape a = transposes.a ? Shape{3, 2} : Shape{2, 3};
    const Shape b = transposes.b ? Shape{4, 3} : Shape{3, 4};
    EXPECT_TRUE(
        gradients_match(product, {random_tensor(float64, a, 1), random_tensor(float64, b, 2)}));
    EXPECT_TRUE(gradients_match(product, {random_tensor(float64, Shape{2, 1} + a, 1),
                                          random_tensor(float64, Shape{2} + b, 2)}));
    for (const Shape& shared : {Shape(), Shape{1, 1}}) {
      EXPECT_TRUE(gradients_match(product, {random_tensor(float64, Shape{2} + a, 1),
                                            random_tensor(float64, shared + b, 2)}));
      EXPECT_TRUE(gradients_match(product, {random_tensor(float64, shared + a, 1),
                                            random_tensor(float64, Shape{2} + b, 2)}));
    }
  }
}

TEST(MatMul, ADenseLayersGradientIsNotBuiltForEachItem) {
  for (const Shape& shape : {Shape{256, 2, 64}, Shape{0, 2, 64}}) {
    for (const Shape& known : {shape, Shape::of_rank(3), Shape::any()}) {
      Inputs in;
      const Value weights = in.add(Tensor::zeros(float32, {64, 128}));
      const Value y = matmul(in.add(Tensor::zeros(float32, shape), known), weights);
      const Value grad = gradients(y, weights)[0];
      // One gradient for each item would take 8 MiB.
      const Results results = Session(in.graph).run(grad, in.feeds, {.max_bytes = 2 << 20}).value();
      EXPECT_EQ(results[0].tensor(), Tensor::zeros(float32, {64, 128}));
    }
  }
}

}  // namespace
}  // namespace runnel::testing
