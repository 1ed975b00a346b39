#include "runnel/kernels/dense/winograd.h"

#include <algorithm>
#include <atomic>

#include "runnel/core/access.h"
#include "runnel/kernels/dense/gemm.h"
#include "runnel/kernels/simd/winograd_squares.h"

namespace runnel::kernels {
namespace {

constexpr int kTerms = 16;
// With fewer than these, making the terms of the pixels or of the filters costs what they save.
constexpr int64_t kFewestChannels = 16;
constexpr int64_t kFewestSquares = 96;
// The terms of a tile of squares should stay in the L2 cache, beside those of the filters.
constexpr int64_t kTileElements = 1 << 16;
// This keeps a square's terms from competing for one place in the cache.
constexpr int64_t kCacheLineElements = 16;

// For each term, a packed matrix from input channels to output channels.
std::array<Tensor, kTerms> filter_terms(const Device& device, const Tensor& filters) {
  constexpr float kAlongAxis[4][3] = {{1, 0, 0}, {.5, .5, .5}, {.5, -.5, .5}, {0, 0, 1}};
  float shares[kTerms * 9];
  for (int term = 0; term < kTerms; ++term) {
    for (int tap = 0; tap < 9; ++tap) {
      shares[term * 9 + tap] = kAlongAxis[term / 4][tap / 3] * kAlongAxis[term % 4][tap % 3];
    }
  }
  const int64_t size = filters.size() / 9;
  Tensor terms = device.allocate(float32, {kTerms, size});
  gemm<float>(device, {.rows = kTerms,
                       .depth = 9,
                       .columns = size,
                       .a = {shares, 9},
                       .b = {filters.data<float>(), size},
                       .out = terms.mutable_data<float>(),
                       .out_stride = size});
  std::array<Tensor, kTerms> packed;
  for (int term = 0; term < kTerms; ++term) {
    packed[term] = pack_panels<float>(device, {terms.data<float>() + term * size, filters.dim(3)},
                                      filters.dim(2), filters.dim(3));
  }
  return packed;
}

// The squares of a result, in order of image, row and column.
class Squares {
 public:
  explicit Squares(const Tensor& result)
      : down_(divide_up(result.dim(1), 2)),
        across_(divide_up(result.dim(2), 2)),
        count_(result.dim(0) * down_ * across_) {}

  int64_t count() const { return count_; }

  /// The pixels from a square's corner on, once that has moved up and left. Those that are not in
  /// the images are `outside`.
  template <int kSide, class T>
  std::array<T*, size_t{kSide} * kSide> pixels(int64_t square, T* images, const Shape& shape,
                                               int64_t up, int64_t left, T* outside) const {
    const int64_t row = square / across_;
    const int64_t image = row / down_;
    std::array<T*, size_t{kSide} * kSide> found;
    for (int i = 0; i < kSide * kSide; ++i) {
      const int64_t y = row % down_ * 2 - up + i / kSide;
      const int64_t x = square % across_ * 2 - left + i % kSide;
      const bool is_inside = y >= 0 && y < shape[1] && x >= 0 && x < shape[2];
      found[i] = is_inside ? images + ((image * shape[1] + y) * shape[2] + x) * shape[3] : outside;
    }
    return found;
  }

 private:
  int64_t down_, across_, count_;
};

bool is_faster(const Slides& slides, const Tensor& images, const Tensor& filters, int64_t squares) {
  const auto fits = [](const Slide& slide) {
    return slide.window == 3 && slide.stride == 1 && slide.dilation == 1 && slide.count >= 4;
  };
  const int64_t channels = std::min(filters.dim(2), filters.dim(3));
  return images.dtype() == float32 && fits(slides[0]) && fits(slides[1]) &&
         filters.dim(2) == images.dim(3) && channels >= kFewestChannels &&
         squares >= std::max(kFewestSquares, channels);
}

}  // namespace

bool convolve_by_winograd(const Device& device, const Slides& slides, const Tensor& images,
                          const Tensor& filters, const Epilogue& epilogue, Tensor& result) {
  const Squares squares(result);
  if (!is_faster(slides, images, filters, squares.count())) return false;
  const WinogradKernels& kernels = simd_kernels<WinogradKernels>();
  const int64_t inputs = filters.dim(2);
  const int64_t outputs = filters.dim(3);
  const std::array<Tensor, kTerms> weights = filter_terms(device, filters);
  const Tensor zeros = device.zeros(float32, {std::max(inputs, outputs)});
  const float* const bias = (epilogue.bias.has_value() ? epilogue.bias : zeros).data<float>();
  float* const out = result.mutable_data<float>();

  const int64_t strips = kTileElements / (kTerms * (inputs + outputs) * kStripRows);
  const int64_t tile = std::clamp<int64_t>(strips, 4, 16) * kStripRows;
  const int64_t step = tile * (inputs + outputs) + kCacheLineElements;
  std::atomic<bool> is_finite = true;
  const auto convolve_tile = [&](int64_t first, int64_t count, float* terms) {
    float* const products = terms + tile * inputs;
    float* const unused = terms + kTerms * step;
    for (int64_t i = 0; i < count; ++i) {
      const auto pixels =
          squares.pixels<4>(first + i, images.data<float>(), images.shape(), slides[0].before,
                            slides[1].before, zeros.data<float>());
      kernels.to_terms(pixels.data(), inputs, terms + i * inputs, step);
    }
    for (int term = 0; term < kTerms; ++term) {
      gemm<float>(Access::without_threads(device), {.rows = count,
                                                    .depth = inputs,
                                                    .columns = outputs,
                                                    .a = {terms + term * step, inputs},
                                                    .b = {},
                                                    .packed_b = weights[term].data<float>(),
                                                    .out = products + term * step,
                                                    .out_stride = outputs});
    }
    for (int64_t i = 0; i < count; ++i) {
      const auto pixels = squares.pixels<2>(first + i, out, result.shape(), 0, 0, unused);
      if (!kernels.to_pixels(products + i * outputs, step, bias, outputs, pixels.data())) {
        is_finite = false;
      }
      if (epilogue.activation == nullptr) continue;
      for (float* const pixel : pixels) {
        auto* const bytes = reinterpret_cast<std::byte*>(pixel);
        epilogue.activation(&bytes, bytes, outputs);
      }
    }
  };
  const int64_t cost = tile * kTerms * inputs * outputs / kProductsInUnitCost;
  device.parallel_for(divide_up(squares.count(), tile), cost, [&](int64_t first, int64_t last) {
    Tensor terms = device.allocate(float32, {kTerms * step + outputs});
    for (int64_t at = first * tile; at < last * tile && is_finite; at += tile) {
      device.stop_if_interrupted();
      convolve_tile(at, std::min(tile, squares.count() - at), terms.mutable_data<float>());
    }
  });
  return is_finite;
}

}  // namespace runnel::kernels
