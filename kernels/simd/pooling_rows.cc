#include "runnel/kernels/simd/pooling_rows.h"

#include "runnel/kernels/simd/registers.h"

namespace runnel::kernels {
namespace {

/// The part of a window that lies in its image, for `kParts` vectors of `kCount` channels each.
template <class T, int kCount, int kParts>
struct Window {
  using Part = Vector<T, kCount>;

  /// Calls `visit(part, offset)` for the parts from `first` on.
  template <class Visit>
  static void for_parts(int64_t first, Visit visit) {
#pragma GCC unroll 4
    for (int i = 0; i < kParts; ++i) visit(i, first + i * kCount);
  }

  template <class Visit>
  void for_pixels(Visit visit) const {
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x) for_parts(corner + y * row_stride + x * channels, visit);
    }
  }

  static Part at(const T* numbers, int64_t offset) { return read<T, kCount>(numbers + offset); }

  // NOLINTNEXTLINE(misc-redundant-expression): std::isnan takes no vectors.
  static auto is_nan(Part value) { return value != value; }

  // NaN is the largest number.
  static auto is_maximum(Part value, Part best) { return value == best || is_nan(value); }

  void find_maxima(const T* images, Part* best) const {
    for_parts(corner, [&](int i, int64_t offset) { best[i] = at(images, offset); });
    for_pixels([&](int i, int64_t offset) {
      const Part value = at(images, offset);
      best[i] = value > best[i] || is_nan(value) ? value : best[i];
    });
  }

  void avg_pool(const T* images, const T* /*values*/, T* out) const {
    // A window may be a whole image, over which a sum of floats would drift.
    double sums[kParts * kCount] = {};
    for_pixels([&](int i, int64_t offset) {
      for (int c = 0; c < kCount; ++c) sums[i * kCount + c] += images[offset + c];
    });
    const auto pixels = static_cast<double>(height * width);
    for (int c = 0; c < kParts * kCount; ++c) out[pooled + c] = static_cast<T>(sums[c] / pixels);
  }

  void avg_unpool(const T* /*images*/, const T* grad, T* out) const {
    const T share = 1 / static_cast<T>(height * width);
    for_pixels([&](int i, int64_t offset) {
      write(out + offset, at(out, offset) + at(grad, pooled + i * kCount) * share);
    });
  }

  void max_pool(const T* images, const T* /*values*/, T* out) const {
    Part best[kParts];
    find_maxima(images, best);
    for_parts(pooled, [&](int i, int64_t offset) { write(out + offset, best[i]); });
  }

  void pick_at_maxima(const T* images, const T* values, T* out) const {
    Part best[kParts];
    find_maxima(images, best);
    Part picked[kParts] = {};
    Part found[kParts] = {};
    for_pixels([&](int i, int64_t offset) {
      const auto picks = found[i] == 0 && is_maximum(at(images, offset), best[i]);
      picked[i] = picks ? at(values, offset) : picked[i];
      found[i] = picks ? found[i] + 1 : found[i];
    });
    for_parts(pooled, [&](int i, int64_t offset) { write(out + offset, picked[i]); });
  }

  void add_at_maxima(const T* images, const T* grad, T* out) const {
    Part best[kParts];
    find_maxima(images, best);
    Part unspent[kParts];
    for_parts(pooled, [&](int i, int64_t offset) { unspent[i] = at(grad, offset); });
    for_pixels([&](int i, int64_t offset) {
      const auto takes = is_maximum(at(images, offset), best[i]);
      write(out + offset, at(out, offset) + (takes ? unspent[i] : Part{}));
      unspent[i] = takes ? Part{} : unspent[i];
    });
  }

  int64_t pooled, corner, height, width, row_stride, channels;
};

/// Calls `Visit()(window, images, values, out)` for runs of channels that cover every window.
template <class T, class Visit>
[[gnu::flatten]] void visit_row(const WindowRow& given, const T* images, const T* values, T* out) {
  const WindowRow row = given;
  for (int64_t i = 0; i < row.count; ++i) {
    const int64_t start = row.left + i * row.stride;
    const int64_t left = std::max<int64_t>(start, 0);
    const int64_t width = std::min(start + row.window, row.image_width) - left;
    int64_t channel = 0;
    const auto visit_runs = [&]<int kCount, int kParts>() {
      for (; channel + kCount * kParts <= row.channels; channel += kCount * kParts) {
        const Window<T, kCount, kParts> window = {
            .pooled = row.pooled + i * row.channels + channel,
            .corner = row.top_left + left * row.channels + channel,
            .height = row.height,
            .width = width,
            .row_stride = row.image_width * row.channels,
            .channels = row.channels};
        Visit()(window, images, values, out);
      }
    };
    visit_runs.template operator()<kLanes<T>, 32 / std::max(kLanes<T>, 8)>();
    visit_runs.template operator()<std::min(kLanes<T>, 8), 1>();
    visit_runs.template operator()<1, 1>();
  }
}

constexpr auto kAvgPool = [](const auto& window, auto... all) { window.avg_pool(all...); };
constexpr auto kAvgUnpool = [](const auto& window, auto... all) { window.avg_unpool(all...); };
constexpr auto kMaxPool = [](const auto& window, auto... all) { window.max_pool(all...); };
constexpr auto kPick = [](const auto& window, auto... all) { window.pick_at_maxima(all...); };
constexpr auto kAdd = [](const auto& window, auto... all) { window.add_at_maxima(all...); };

template <class T>
constexpr PoolingKernels<T> kKernels = {.avg_pool = visit_row<T, decltype(kAvgPool)>,
                                        .avg_unpool = visit_row<T, decltype(kAvgUnpool)>,
                                        .max_pool = visit_row<T, decltype(kMaxPool)>,
                                        .pick_at_maxima = visit_row<T, decltype(kPick)>,
                                        .add_at_maxima = visit_row<T, decltype(kAdd)>};

}  // namespace

template <>
PoolingKernels<float> kernels_at<kLevel>() {
  return kKernels<float>;
}

template <>
PoolingKernels<double> kernels_at<kLevel>() {
  return kKernels<double>;
}

}  // namespace runnel::kernels
