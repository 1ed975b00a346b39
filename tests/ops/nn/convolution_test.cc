#include "tests/ops/dense_fixture.h"
#include "tests/runtime/outline.h"

namespace runnel::testing {
namespace {

using Convolution = DenseTest;
using Pooling = DenseTest;

// One shifted product for each tap, with no groups.
Value plain_conv(const Value& images, const Value& filters, const ConvOptions& options) {
  const Shape window = filters.shape();
  std::array<int64_t, 2> counts{};
  std::vector<Operand> paddings(4, Operand({0, 0}));
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t size = images.shape()[axis + 1];
    const int64_t stride = options.strides[axis];
    const int64_t reach = (window[axis] - 1) * options.dilations[axis] + 1;
    const bool same = options.padding == Padding::same;
    counts[axis] = (size - (same ? 1 : reach)) / stride + 1;
    const int64_t extra = std::max<int64_t>((counts[axis] - 1) * stride + reach - size, 0);
    paddings[axis + 1] = {extra / 2, extra - extra / 2};
  }
  const Value padded = pad(images, paddings);
  const auto taps = [&](int axis, int64_t tap) {
    const int64_t start = tap * options.dilations[axis];
    return Range{start, start + counts[axis] * options.strides[axis], options.strides[axis]};
  };
  Operands terms;
  for (int64_t i = 0; i < window[0]; ++i) {
    for (int64_t j = 0; j < window[1]; ++j) {
      const Value pixels = subscript(padded, {Range{}, taps(0, i), taps(1, j)});
      terms.emplace_back(matmul(pixels, subscript(filters, {i, j})));
    }
  }
  return add_n(terms);
}

TEST_F(Convolution, ItAndItsGradientsMatchPlainOnes) {
  struct Case {
    Shape images, filters;
    ConvOptions options;
  };
  for (const Case& c : std::vector<Case>{
           {{2, 5, 4, 2}, {3, 2, 2, 3}, {}},
           {{1, 6, 7, 3}, {3, 4, 3, 2}, {.strides = {2, 3}, .padding = Padding::same}},
           {{1, 8, 7, 1}, {3, 2, 1, 2}, {.strides = {2, 2}}},
           {{1, 6, 6, 2}, {3, 2, 2, 2}, {.padding = Padding::same, .dilations = {2, 3}}},
           {{3, 20, 20, 5}, {1, 1, 5, 19}, {}},
           {{2, 5, 5, 2}, {1, 1, 2, 2}, {.strides = {2, 1}}},
           {{2, 13, 11, 32}, {3, 3, 32, 17}, {.padding = Padding::same}},
           {{7, 4, 5, 16}, {2, 4, 16, 3}, {.padding = Padding::same, .dilations = {3, 1}}},
           {{1, 30, 24, 16}, {3, 2, 16, 2}, {}},
           {{1, 9, 200, 2}, {2, 2, 2, 1}, {.padding = Padding::same, .dilations = {40, 150}}},
           {{2, 14, 23, 3}, {2, 2, 3, 2}, {.strides = {5, 7}, .padding = Padding::same}},
           {{9, 1, 400, 20}, {1, 3, 20, 33}, {.padding = Padding::same}}}) {
    const Value images = in.add(doubles(c.images), c.images);
    const Value filters = in.add(doubles(c.filters, 2), c.filters);
    const Value fast = conv2d(images, filters, c.options);
    const Value plain = plain_conv(images, filters, c.options);
    EXPECT_EQ(fast.shape(), plain.shape());
    EXPECT_TRUE(gives(fast, value_of(plain), 1e-10)) << c.images;
    const std::vector<Value> grads = gradients(square(fast), {images, filters});
    const std::vector<Value> plain_grads = gradients(square(plain), {images, filters});
    for (int i = 0; i < 2; ++i) {
      EXPECT_TRUE(gives(grads[i], value_of(plain_grads[i]), 1e-9)) << c.images;
      EXPECT_TRUE(ignores_threads(grads[i]));
    }
  }
}

// These shapes take Winograd's algorithm in float32, but not in float64.
TEST_F(Convolution, WinogradMatchesTheDirectSum) {
  for (const auto& [shape, outputs, padding] :
       {std::tuple(Shape{3, 13, 11, 16}, 19, Padding::same),
        std::tuple(Shape{25, 6, 6, 21}, 32, Padding::valid),
        std::tuple(Shape{1, 22, 19, 70}, 16, Padding::same)}) {
    const Shape window = {3, 3, shape[3], outputs};
    const Value images = in.add(random_tensor(float32, shape, 1), shape);
    const Value filters = in.add(random_tensor(float32, window, 2), window) / 8;
    const Value bias = in.add(random_tensor(float32, {outputs}, 3), {outputs});
    const auto layer = [&, options = ConvOptions{.padding = padding}](DType dtype) {
      return tanh(conv2d(cast(images, dtype), cast(filters, dtype), options) + cast(bias, dtype));
    };
    const Value fast = layer(float32);
    const Value direct = cast(layer(float64), float32);
    EXPECT_TRUE(gives(fast, value_of(direct), 1e-5)) << shape;
    const Value grad = gradients(fast, images)[0];
    EXPECT_TRUE(gives(grad, value_of(gradients(direct, images)[0]), 1e-5)) << shape;
    EXPECT_TRUE(ignores_threads(grad));
  }
}

TEST_F(Convolution, AnInfinityStaysOneAndReachesOnlyItsWindows) {
  Tensor pixels = Tensor::zeros(float32, {1, 20, 20, 16});
  pixels.mutable_data<float>()[(5 * 20 + 6) * 16] = std::numeric_limits<float>::infinity();
  const Value y = conv2d(fed(pixels), graph.ones({3, 3, 16, 16}), {.padding = Padding::same});
  EXPECT_TRUE(gives(reduce_sum(cast(y > 0, int32)), 9 * 16));
  EXPECT_TRUE(gives(reduce_any(is_nan(y)), false));
}

TEST_F(Convolution, GroupsAreSeparateConvolutions) {
  for (const int channels : {3, 16}) {
    for (const int window : {1, 2}) {
      const Value images = fed(random_tensor(float32, {2, 4, 4, 2 * channels}, 1));
      const Value filters = fed(random_tensor(float32, {window, window, channels, 4}, 2));
      const std::vector<Value> x = split(images, 2, -1);
      const std::vector<Value> w = split(filters, 2, -1);
      const ConvOptions same = {.padding = Padding::same};
      const Value together = conv2d(images, filters, same);
      const Value apart = concat({conv2d(x[0], w[0], same), conv2d(x[1], w[1], same)}, -1);
      EXPECT_TRUE(gives(together, value_of(apart)));
      for (const Value& by : {images, filters}) {
        EXPECT_TRUE(gives(gradients(square(together), by)[0],
                          value_of(gradients(square(apart), by)[0]), 1e-4));
      }
    }
  }
}

TEST_F(Convolution, HugeDilationsTakeNoRoom) {
  const ConvOptions options = {.padding = Padding::same, .dilations = {1 << 30, 1 << 30}};
  const Value images = fed(doubles({1, 3, 3, 1}));
  EXPECT_TRUE(gives(conv2d(images, graph.ones({3, 3, 1, 1}, float64), options), value_of(images)));
}

// `value_of` compares the fused layers with the ops one by one.
TEST_F(Convolution, LayersAddAndActivateAsTheSeparateOpsDo) {
  const auto known = [&](const Shape& shape) { return in.add(doubles(shape, 3), shape); };
  const Value images = known({2, 5, 7, 40});
  const Value bias = known({6});
  const Value residual = known({2, 5, 7, 6});
  const std::function<Value()> layers[] = {
      [&] {
        return conv2d(images, known({3, 3, 40, 6}), {.padding = Padding::same});
      },
      [&] {
        return conv2d(images, known({1, 1, 20, 6}));
      },
      [&] {
        return matmul(images, known({40, 6}));
      },
      [&] {
        return matmul(images, doubles({6, 40}), {.transpose_b = true});
      },
      [&] {
        return matmul(tile(images, {1, 1, 1, 110}), known({4400, 6}));
      }};
  for (const auto& layer : layers) {
    const std::string ops = outline(relu(layer() + bias), in.feeds, {});
    EXPECT_TRUE(ops.ends_with("Layer ")) << ops;
    const Value shared = layer();
    for (const Value& y : {relu(layer() + bias), tanh(residual + layer()), elu(layer()) + bias,
                           -(layer() + bias + bias), exp(sigmoid(layer())), relu(shared) + shared,
                           layer() + known({1}), layer() + known({3, 1, 1, 1, 6})}) {
      EXPECT_EQ(value_of(y).shape(), y.shape());
    }
  }
}

TEST_F(Convolution, EdgeCases) {
  EXPECT_TRUE(gives(conv1d(fed({{{1.0}, {2.0}, {3.0}}}), {{{1}}, {{10}}}, 2, Padding::same),
                    {{{21}, {3}}}));
  const Value filters = fed(doubles({3, 3, 2, 1}));
  const Value none = conv2d(fed(doubles({0, 4, 4, 2})), filters);
  EXPECT_TRUE(gives(none, doubles({0, 2, 2, 1})));
  EXPECT_TRUE(gives(gradients(none, filters)[0], Tensor::zeros(float64, {3, 3, 2, 1})));
  EXPECT_TRUE(fails(conv2d(fed(doubles({1, 4, 4, 3})), filters),
                    {"Conv2D", "channels", "(1, 4, 4, 3)", "(3, 3, 2, 1)"}));
  EXPECT_TRUE(fails(conv2d(fed(doubles({1, 1, 4, 2})), filters), {"spans 3", "does not fit"}));
  EXPECT_TRUE(fails(conv2d(unranked(doubles({4, 4})), filters), {"rank 4", "(4, 4)"}));
  EXPECT_TRUE(throws([&] { conv2d(filters, filters, {.strides = {0, 1}}); }, {"strides"}));
}

TEST_F(Convolution, Gradients) {
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return conv2d(x[0], x[1], {.strides = {2, 1}, .padding = Padding::same});
      },
      {doubles({2, 3, 2, 2}), doubles({2, 2, 1, 2}, 2)}));
}

TEST_F(Pooling, PaddingDoesNotCount) {
  const Value images = -cast(fed(counting({1, 3, 3, 1})), float32);
  const auto flat = [](const Value& x) { return reshape(x, {-1}); };
  EXPECT_TRUE(gives(flat(max_pool(images, {2, 2}, {2, 2}, Padding::same)), {0, -2, -6, -8}));
  EXPECT_TRUE(gives(flat(avg_pool(images, {2, 2}, {2, 2}, Padding::same)), {-2, -3.5, -6.5, -8}));
  EXPECT_TRUE(gives(flat(avg_pool(images, {2, 2}, {2, 2})), {-2}));
  EXPECT_TRUE(gives(flat(max_pool(images, {1 << 30, 1 << 30}, {3, 3}, Padding::same)), {0}));
  EXPECT_TRUE(throws([&] { max_pool(images, {0, 1}, {1, 1}); }, {"ksize"}));
}

TEST_F(Pooling, TheFirstMaximumTakesTheGradient) {
  const Value images = graph.ones({1, 2, 3, 1});
  const Value grad = gradients(max_pool(images, {2, 2}, {1, 1}), images)[0];
  EXPECT_TRUE(gives(squeeze(grad), {{1, 1, 0}, {0, 0, 0}}));
}

TEST_F(Pooling, NanIsTheMaximumAndALargeAverageDoesNotDrift) {
  const Value images = tile(reshape(fed({1.0, kNan, 3.0}), {1, 1, 3, 1}), {1, 1, 1, 9});
  const Value pooled = max_pool(images, {1, 3}, {1, 1});
  EXPECT_TRUE(gives(reduce_all(is_nan(pooled)), true));
  EXPECT_TRUE(gives(reshape(reduce_sum(gradients(pooled, images)[0], -1), {3}), {0, 9, 0}));
  const Value large = broadcast_to(fed(1.1F), {1, 1000, 1000, 1});
  EXPECT_TRUE(gives(squeeze(avg_pool(large, {1000, 1000}, {1, 1})), 1.1F));
}

TEST_F(Pooling, EachChannelIsPooledAsIfAlone) {
  // Small integers, so that there are ties.
  const Value images = cast(fed(random_tensor(int32, {2, 5, 6, 43}, 1, 0, 4)), float32);
  const Value weights = fed(random_tensor(float32, {2, 3, 3, 43}, 2));
  const Value planes = reshape(transpose(images, {0, 3, 1, 2}), {-1, 5, 6, 1});
  for (const auto pool : {max_pool, avg_pool}) {
    for (const int64_t side : {2, 3}) {
      const Value together = pool(images, {side, side}, {2, 2}, Padding::same);
      const Value alone = pool(planes, {side, side}, {2, 2}, Padding::same);
      const Value apart = transpose(reshape(alone, {2, 43, 3, 3}), {0, 2, 3, 1});
      EXPECT_TRUE(gives(together, value_of(apart)));
      EXPECT_TRUE(gives(gradients(together * weights, images)[0],
                        value_of(gradients(apart * weights, images)[0])));
    }
  }
}

TEST_F(Pooling, Gradients) {
  for (const auto pool : {max_pool, avg_pool}) {
    EXPECT_TRUE(gradients_match(
        [&](Xs x) {
          return pool(x[0], {3, 2}, {2, 1}, Padding::same);
        },
        {doubles({2, 4, 2, 2})}, 3));
  }
}

}  // namespace
}  // namespace runnel::testing
