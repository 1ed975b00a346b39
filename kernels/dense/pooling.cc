#include <algorithm>
#include <cmath>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/kernels/dense/convolution.h"
#include "runnel/kernels/levels.h"

namespace runnel::kernels {
namespace {

// The elements that are visited between two checks for an interruption.
constexpr int64_t kMostCost = 1 << 20;

// A loop that becomes a few instructions on whole registers.
template <int kCount, class Visit>
void for_channels(Visit visit) {
#if !defined(__clang__)
  // GCC would not vectorise the conditions in a loop that it had unrolled.
#pragma GCC ivdep
#pragma GCC unroll 1
#endif
  for (int c = 0; c < kCount; ++c) visit(c);
}

template <class T>
bool is_maximum(T value, T best) {
  return (value == best) | std::isnan(value);
}

// The part of a window that lies in its image. Offsets are those of the first channel that is being
// visited.
struct Window {
  int64_t pixels() const { return height * width; }

  template <class Visit>
  void for_each_pixel(Visit visit) const {
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x) visit(corner + y * row_stride + x * channels);
    }
  }

  // Writes the maxima of some channels to `best`. NaN is the largest number.
  template <int kCount, class T>
  void find_maxima(const T* images, T* best) const {
    for_channels<kCount>([&](int c) { best[c] = images[corner + c]; });
    for_each_pixel([&](int64_t pixel) {
      for_channels<kCount>([&](int c) { best[c] = kLarger(best[c], images[pixel + c]); });
    });
  }

  int64_t pooled;  // The offset of its result.
  int64_t corner, height, width, row_stride, channels;
};

enum class Writes { pooled, images };

// Calls `visit<kCount>(window)` for runs of channels, which cover every window. Where `visit` adds
// to the images, rows of windows that overlap are one thread's.
template <class Visit>
void for_each_window(const Device& device, const Slides& slides, const Shape& pooled, Writes writes,
                     Visit visit) {
  if (pooled.num_elements() == 0) return;
  const Slide down = slides[0];
  const Slide across = slides[1];
  const int64_t channels = pooled[3];
  const auto visit_columns = [=](int64_t row, int64_t first, int64_t last) {
    const auto inside = [](const Slide& slide, int64_t position) {
      const int64_t start = position * slide.stride - slide.before;
      return std::pair(std::max<int64_t>(start, 0), std::min(start + slide.window, slide.size));
    };
    const auto [top, bottom] = inside(down, row % down.count);
    const int64_t first_pixel = (row / down.count * down.size + top) * across.size;
    for (int64_t column = first; column < last; ++column) {
      const auto [left, right] = inside(across, column);
      Window window = {.pooled = (row * across.count + column) * channels,
                       .corner = (first_pixel + left) * channels,
                       .height = bottom - top,
                       .width = right - left,
                       .row_stride = across.size * channels,
                       .channels = channels};
      int64_t remaining = channels;
      const auto visit_runs = [&]<int kCount>() {
        for (; remaining >= kCount; remaining -= kCount) {
          visit.template operator()<kCount>(window);
          window.pooled += kCount;
          window.corner += kCount;
        }
      };
      visit_runs.template operator()<32>();
      visit_runs.template operator()<8>();
      visit_runs.template operator()<1>();
    }
  };

  const int64_t cost_of_window =
      std::min(std::min(down.window, down.size) * std::min(across.window, across.size) * channels,
               kMostCost);
  const int64_t columns_at_once = kMostCost / cost_of_window;
  const int64_t band = writes == Writes::images && down.window > down.stride ? down.count : 1;
  const int64_t cost = std::min(band * across.count, kMostCost) * cost_of_window;
  device.parallel_for(pooled[0] * down.count / band, cost, [&](int64_t first, int64_t last) {
    for (int64_t row = first * band; row < last * band; ++row) {
      for (int64_t column = 0; column < across.count; column += columns_at_once) {
        device.stop_if_interrupted();
        const int64_t end = std::min(column + columns_at_once, across.count);
        vectorised([=] { visit_columns(row, column, end); });
      }
    }
  });
}

Shape pooled_shape(const Slides& slides, const Tensor& images) {
  return {images.dim(0), slides[0].count, slides[1].count, images.dim(3)};
}

}  // namespace

Tensor avg_pool(const Device& device, const Slides& slides, const Tensor& images) {
  Tensor result = device.allocate(images.dtype(), pooled_shape(slides, images));
  dispatch_float(images.dtype(), [&]<class T>() {
    const T* in = images.data<T>();
    T* out = result.mutable_data<T>();
    for_each_window(
        device, slides, result.shape(), Writes::pooled, [=]<int kCount>(const Window& window) {
          // A window may be a whole image, over which a sum of floats would drift.
          double sums[kCount] = {};
          window.for_each_pixel([&](int64_t pixel) {
            for_channels<kCount>([&](int c) { sums[c] += in[pixel + c]; });
          });
          const auto pixels = static_cast<double>(window.pixels());
          for_channels<kCount>([&](int c) { out[window.pooled + c] = sums[c] / pixels; });
        });
  });
  return result;
}

Tensor avg_unpool(const Device& device, const Slides& slides, const Tensor& grad) {
  Tensor result =
      device.zeros(grad.dtype(), {grad.dim(0), slides[0].size, slides[1].size, grad.dim(3)});
  dispatch_float(grad.dtype(), [&]<class T>() {
    const T* in = grad.data<T>();
    T* out = result.mutable_data<T>();
    for_each_window(
        device, slides, grad.shape(), Writes::images, [=]<int kCount>(const Window& window) {
          const T share = 1 / static_cast<T>(window.pixels());
          window.for_each_pixel([&](int64_t pixel) {
            for_channels<kCount>([&](int c) { out[pixel + c] += in[window.pooled + c] * share; });
          });
        });
  });
  return result;
}

Tensor max_pool(const Device& device, const Slides& slides, const Tensor& images) {
  Tensor result = device.allocate(images.dtype(), pooled_shape(slides, images));
  dispatch_float(images.dtype(), [&]<class T>() {
    const T* in = images.data<T>();
    T* out = result.mutable_data<T>();
    for_each_window(device, slides, result.shape(), Writes::pooled,
                    [=]<int kCount>(const Window& window) {
                      T best[kCount];
                      window.find_maxima<kCount>(in, best);
                      std::copy_n(best, kCount, out + window.pooled);
                    });
  });
  return result;
}

Tensor pick_at_maxima(const Device& device, const Slides& slides, const Tensor& images,
                      const Tensor& values) {
  Tensor result = device.allocate(images.dtype(), pooled_shape(slides, images));
  dispatch_float(images.dtype(), [&]<class T>() {
    const T* in = images.data<T>();
    const T* choices = values.data<T>();
    T* out = result.mutable_data<T>();
    for_each_window(device, slides, result.shape(), Writes::pooled,
                    [=]<int kCount>(const Window& window) {
                      T best[kCount];
                      window.find_maxima<kCount>(in, best);
                      bool is_found[kCount] = {};
                      window.for_each_pixel([&](int64_t pixel) {
                        for_channels<kCount>([&](int c) {
                          if (is_found[c] || !is_maximum(in[pixel + c], best[c])) return;
                          out[window.pooled + c] = choices[pixel + c];
                          is_found[c] = true;
                        });
                      });
                    });
  });
  return result;
}

Tensor add_at_maxima(const Device& device, const Slides& slides, const Tensor& images,
                     const Tensor& grad) {
  Tensor result = device.zeros(images.dtype(), images.shape());
  dispatch_float(images.dtype(), [&]<class T>() {
    const T* in = images.data<T>();
    const T* terms = grad.data<T>();
    T* out = result.mutable_data<T>();
    for_each_window(device, slides, grad.shape(), Writes::images,
                    [=]<int kCount>(const Window& window) {
                      T best[kCount];
                      window.find_maxima<kCount>(in, best);
                      T unspent[kCount];
                      std::copy_n(terms + window.pooled, kCount, unspent);
                      window.for_each_pixel([&](int64_t pixel) {
                        for_channels<kCount>([&](int c) {
                          const bool takes = is_maximum(in[pixel + c], best[c]);
                          const T term = unspent[c];
                          out[pixel + c] += takes ? term : 0;
                          unspent[c] = takes ? 0 : term;
                        });
                      });
                    });
  });
  return result;
}

}  // namespace runnel::kernels
