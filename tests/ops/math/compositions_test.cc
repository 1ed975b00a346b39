// Ops that are built from others: einsum, spectra, bins, shifts, resizing and the layers.
#include <cmath>
#include <complex>
#include <numbers>

#include "runnel/ops/math/signal_ops.h"
#include "tests/ops/dense_fixture.h"

namespace runnel::testing {
namespace {

using Compositions = DenseTest;

TEST_F(Compositions, Einsum) {
  const Value a = fed(doubles({2, 3})), b = fed(doubles({3, 4}, 2));
  const Value batch = fed(doubles({5, 2, 3}, 3)), square = fed({{1., 2.}, {3., 4.}});
  EXPECT_TRUE(gives(einsum("ij,jk", {a, b}), value_of(matmul(a, b))));
  EXPECT_TRUE(gives(einsum("ij,jk->ki", {a, b}), value_of(transpose(matmul(a, b)))));
  EXPECT_TRUE(gives(einsum("...j,jk->...k", {batch, b}), value_of(matmul(batch, b))));
  EXPECT_TRUE(gives(einsum("bij,ij->b", {batch, a}), value_of(reduce_sum(batch * a, {1, 2}))));
  EXPECT_TRUE(gives(einsum("ii", {square}), 5));
  EXPECT_TRUE(gives(einsum("ii->i", {square}), {1, 4}));
  EXPECT_TRUE(gives(einsum("ij,jk,kl->", {square, square, square}), 290));
  EXPECT_TRUE(throws([&] { einsum("ij,jk->iz", {a, b}); }, {"z"}));
  EXPECT_TRUE(throws([&] { einsum("ijk", {a}); }, {"ijk"}));
  EXPECT_TRUE(gradients_match(
      [](Xs x) {
        return einsum("bqhd,bkhd->bhqk", {x[0], x[1]});
      },
      {doubles({2, 3, 2, 2}), doubles({2, 1, 2, 2}, 2)}));
}

TEST_F(Compositions, SpectraAreThePlainSums) {
  for (const int length : {1, 2, 7, 12, 16}) {
    const Tensor signal = doubles({length}, length);
    std::vector<double> real, imaginary;
    for (int k = 0; k <= length / 2; ++k) {
      std::complex<double> sum;
      for (int t = 0; t < length; ++t) {
        sum += signal.values<double>()[t] * std::polar(1., -2 * std::numbers::pi * k * t / length);
      }
      real.push_back(sum.real());
      imaginary.push_back(sum.imag());
    }
    const Spectrum spectrum = rfft(fed(signal), length);
    EXPECT_TRUE(gives(spectrum.real, Tensor(real), 1e-12));
    EXPECT_TRUE(gives(spectrum.imaginary, Tensor(imaginary), 1e-12));
    EXPECT_TRUE(gives(irfft(spectrum, length), signal, 1e-12));
  }
}

TEST_F(Compositions, StftHasTensorFlowsWindow) {
  const Value ones = fed(Tensor(std::vector<double>(5, 1.)));
  const auto window = [](const Spectrum& spectrum, int length) {
    return reshape(irfft(spectrum, length), {-1});
  };
  EXPECT_TRUE(gives(window(stft(ones, 1, 5), 1), Tensor(std::vector{1.}), 1e-12));
  EXPECT_TRUE(gives(window(stft(ones, 3, 5), 4), {0., 1., 0., 0.}, 1e-12));
  EXPECT_TRUE(gives(window(stft(ones, 4, 5), 4), {0., 0.5, 1., 0.5}, 1e-12));
  EXPECT_TRUE(gives(window(stft(ones, 5, 5), 8), {0., 0.5, 1., 0.5, 0., 0., 0., 0.}, 1e-12));
  // AudioSpectrogram's is periodic at an odd length too.
  const Spectrum periodic = internal::frame_spectra(ones, 3, 5, /*is_periodic=*/true);
  EXPECT_TRUE(gives(window(periodic, 4), {0., 0.75, 0.75, 0.}, 1e-12));
}

TEST_F(Compositions, SpectraHaveGradients) {
  const auto power = [](const Spectrum& spectrum) { return spectrum.real * spectrum.imaginary; };
  for (const int length : {5, 6}) {
    EXPECT_TRUE(
        gradients_match([&](Xs x) { return power(rfft(x[0], length)); }, {doubles({2, 7})}));
    EXPECT_TRUE(gradients_match(
        [&](Xs x) {
          return irfft({x[0], x[1]}, length);
        },
        {doubles({2, 4}), doubles({2, 4}, 2)}));
  }
  EXPECT_TRUE(gradients_match([&](Xs x) { return power(stft(x[0], 5, 2)); }, {doubles({2, 8})}));
  EXPECT_EQ(value_of(stft(fed(doubles({2, 8})), 3, 2).real).shape(), Shape({2, 3, 3}));
}

TEST_F(Compositions, Trigonometry) {
  using Pair = std::pair<Value (*)(const Operand&), double (*)(double)>;
  for (const Pair& pair :
       {Pair{tan, std::tan}, Pair{asin, std::asin}, Pair{acos, std::acos}, Pair{atan, std::atan},
        Pair{sinh, std::sinh}, Pair{cosh, std::cosh}, Pair{asinh, std::asinh},
        Pair{atanh, std::atanh}, Pair{expm1, std::expm1}}) {
    EXPECT_TRUE(gives(pair.first(fed(Tensor(0.3))), pair.second(0.3), 1e-12));
    EXPECT_TRUE(gradients_match([&](Xs x) { return pair.first(x[0] / 2); }, {doubles({3})}));
  }
  EXPECT_TRUE(gives(atan2(fed(Tensor(1.)), -1), 0.75 * std::numbers::pi, 1e-12));
  EXPECT_TRUE(gradients_match([](Xs x) { return atan2(x[0], acosh(x[1] + 3)); },
                              {doubles({3}), doubles({2, 1}, 2)}));
}

TEST_F(Compositions, Bins) {
  const Value sorted = fed({{1, 3, 3, 7}}), values = fed({{0, 3, 8}});
  EXPECT_TRUE(gives(searchsorted(sorted, values), {{0, 1, 4}}));
  EXPECT_TRUE(gives(searchsorted(sorted, values, Side::right), {{0, 3, 4}}));
  EXPECT_TRUE(gives(bucketize(fed({-5.f, 0.f, 10.f, 150.f}), {0, 10, 100}), {0, 1, 2, 3}));
  EXPECT_TRUE(gives(bincount(fed({1, 1, 3, 9}), 4), {0, 2, 0, 1}));
}

TEST_F(Compositions, Shifts) {
  const Value x = fed({1, 2, 3, 4});
  EXPECT_TRUE(gives(roll(x, 1, 0), {4, 1, 2, 3}));
  EXPECT_TRUE(gives(roll(x, -5, -1), {2, 3, 4, 1}));
  EXPECT_TRUE(gives(mirror_pad(x, {{2, 1}}), {3, 2, 1, 2, 3, 4, 3}));
  EXPECT_TRUE(gives(mirror_pad(x, {{2, 1}}, true), {2, 1, 1, 2, 3, 4, 4}));
  EXPECT_TRUE(gives(band_part(fed(counting({3, 3})), 1, 0), {{0, 0, 0}, {3, 4, 0}, {0, 7, 8}}));
  EXPECT_TRUE(gives(tensor_scatter_nd_update(x, {{3}, {0}}, {7, 9}), {9, 2, 3, 7}));
  EXPECT_TRUE(gradients_match(
      [](Xs xs) {
        const Value padded = mirror_pad(ensure_shape(xs[0], Shape::of_rank(2)), {{1, 0}, {0, 2}});
        return tensor_scatter_nd_update(band_part(roll(padded, 1, 1), -1, 1), {{1}}, xs[1]);
      },
      {doubles({2, 3}), doubles({1, 5}, 2)}));
}

TEST_F(Compositions, Resizing) {
  const Value image = fed(Tensor(std::vector{0.f, 4.f}, {1, 1, 2, 1}));
  const auto row = [](const Value& resized) { return reshape(resized, {-1}); };
  EXPECT_TRUE(gives(row(resize_bilinear(image, {1, 4})), {0, 1, 3, 4}));
  EXPECT_TRUE(gives(row(resize_bilinear(image, {1, 3}, Alignment::corners)), {0, 2, 4}));
  EXPECT_TRUE(gives(row(resize_bilinear(image, {1, 4}, Alignment::top_left)), {0, 2, 4, 4}));
  EXPECT_TRUE(gives(row(resize_nearest_neighbor(image, {1, 4})), {0, 0, 4, 4}));
  EXPECT_TRUE(gives(row(gradients(resize_bilinear(image, {1, 4}), {image})[0]), {2, 2}));
}

TEST_F(Compositions, DepthwiseIsAConvolutionForEachChannel) {
  const std::vector<ConvOptions> settings = {
      {}, {.strides = {2, 2}, .padding = Padding::same}, {.dilations = {2, 1}}};
  for (const ConvOptions& options : settings) {
    for (const int multiplier : {1, 2}) {
      const Value images = fed(doubles({2, 6, 5, 19}));
      const Value filters = fed(doubles({3, 2, 19, multiplier}, 2));
      const std::vector<Value> planes = split(images, 19, 3), own = split(filters, 19, 2);
      std::vector<Value> each;
      each.reserve(planes.size());
      for (size_t i = 0; i < planes.size(); ++i) each.push_back(conv2d(planes[i], own[i], options));
      EXPECT_TRUE(gives(depthwise_conv2d(images, filters, options), value_of(concat(each, 3))));
      EXPECT_TRUE(gradients_match([&](Xs x) { return depthwise_conv2d(x[0], x[1], options); },
                                  {doubles({1, 5, 3, 2}), doubles({2, 2, 2, multiplier}, 2)}));
    }
  }
}

TEST_F(Compositions, CategoricalFollowsTheSoftmax) {
  const Value logits = fed({{std::log(3.), -kInf, 0.}});
  const Tensor counts = value_of(bincount(random_categorical(logits, 4000, 1), 3));
  EXPECT_NEAR(counts.values<int32_t>()[0], 3000, 150);
  EXPECT_EQ(counts.values<int32_t>()[1], 0);
}

TEST_F(Compositions, Layers) {
  const Value x = graph.constant({{3.f, 4.f}});
  const Value diagonal = fed({{3.f, 0.f}, {0.f, 4.f}});
  EXPECT_TRUE(gives(l2_normalize(diagonal), {{0.6, 0.}, {0., 0.8}}));
  EXPECT_TRUE(gives(l2_normalize(diagonal, -1), {{1., 0.}, {0., 1.}}));
  EXPECT_TRUE(gives(layer_norm("norm", x, 0), {{-1, 1}}));
  EXPECT_TRUE(gives(gelu(fed({-1.f, 1.f})), {-0.158655, 0.841345}));
  EXPECT_TRUE(gives(gelu(fed({-1.f, 1.f}), true), {-0.158808, 0.841192}));
  EXPECT_EQ(dense("dense", expand_dims(x, 0), 7).shape(), Shape({1, 1, 7}));

  // With equal keys, each query gets the mean of the values that it may see.
  const Value same = fed(Tensor::zeros(float32, {1, 3, 1, 2}));
  const Value values = fed(Tensor(std::vector{2.f, 4.f, 9.f}, {1, 3, 1, 1}));
  const auto attend = [&](const AttentionOptions& options) {
    return reshape(dot_product_attention(same, same, values, options), {-1});
  };
  EXPECT_TRUE(gives(attend({}), {5, 5, 5}));
  EXPECT_TRUE(gives(attend({.is_causal = true}), {2, 3, 5}));
  EXPECT_TRUE(gives(attend({.mask = fed({true, false, true})}), {5.5, 5.5, 5.5}));
  EXPECT_TRUE(gradients_match(
      [](Xs xs) { return dot_product_attention(xs[0], gelu(xs[1]), xs[1], {.is_causal = true}); },
      {doubles({1, 2, 2, 2}), doubles({1, 2, 2, 2}, 2)}, 1));
}

}  // namespace
}  // namespace runnel::testing
