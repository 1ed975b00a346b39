#include <algorithm>
#include <cmath>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/kernels/dense/convolution.h"

namespace runnel::kernels {
namespace {

// The part of a window that lies in its image. Offsets are those of a pixel's first channel.
struct Window {
  int64_t pixels() const { return height * width; }

  template <class Visit>
  void for_each_pixel(Visit visit) const {
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; ++x) visit(corner + y * row_stride + x * channels);
    }
  }

  // The offset of the first maximum in a channel, or of a NaN.
  template <class T>
  int64_t first_maximum(const T* images, int64_t channel) const {
    int64_t best = corner + channel;
    for_each_pixel([&](int64_t pixel) {
      const T value = images[pixel + channel];
      if (value > images[best] || std::isnan(value)) best = pixel + channel;
    });
    return best;
  }

  int64_t pooled;  // The offset of its result.
  int64_t corner, height, width, row_stride, channels;
};

// Windows overlap, so each image is one thread's.
void for_each_window(const Device& device, const Slides& slides, const Shape& pooled,
                     absl::FunctionRef<void(const Window&)> visit) {
  if (pooled.num_elements() == 0) return;
  const Slide& down = slides[0];
  const Slide& across = slides[1];
  const int64_t channels = pooled[3];
  const auto inside = [](const Slide& slide, int64_t position) {
    const int64_t start = position * slide.stride - slide.before;
    return std::pair(std::max<int64_t>(start, 0), std::min(start + slide.window, slide.size));
  };
  device.parallel_for(
      pooled[0], down.size * across.size * channels, [&](int64_t first, int64_t last) {
        for (int64_t row = first * down.count; row < last * down.count; ++row) {
          const auto [top, bottom] = inside(down, row % down.count);
          for (int64_t column = 0; column < across.count; ++column) {
            device.stop_if_interrupted();
            const auto [left, right] = inside(across, column);
            visit({.pooled = (row * across.count + column) * channels,
                   .corner = ((row / down.count * down.size + top) * across.size + left) * channels,
                   .height = bottom - top,
                   .width = right - left,
                   .row_stride = across.size * channels,
                   .channels = channels});
          }
        }
      });
}

Shape pooled_shape(const Slides& slides, const Tensor& images) {
  return {images.dim(0), slides[0].count, slides[1].count, images.dim(3)};
}

}  // namespace

Tensor avg_pool(const Device& device, const Slides& slides, const Tensor& images) {
  Tensor result = device.zeros(images.dtype(), pooled_shape(slides, images));
  dispatch_float(images.dtype(), [&]<class T>() {
    const T* in = images.data<T>();
    for_each_window(device, slides, result.shape(), [&](Window window) {
      T* out = result.mutable_data<T>() + window.pooled;
      window.for_each_pixel([&](int64_t pixel) {
        for (int64_t c = 0; c < window.channels; ++c) out[c] += in[pixel + c];
      });
      for (int64_t c = 0; c < window.channels; ++c) out[c] /= static_cast<T>(window.pixels());
    });
  });
  return result;
}

Tensor avg_unpool(const Device& device, const Slides& slides, const Tensor& grad) {
  Tensor result =
      device.zeros(grad.dtype(), {grad.dim(0), slides[0].size, slides[1].size, grad.dim(3)});
  dispatch_float(grad.dtype(), [&]<class T>() {
    T* out = result.mutable_data<T>();
    for_each_window(device, slides, grad.shape(), [&](Window window) {
      const T* in = grad.data<T>() + window.pooled;
      const T share = 1 / static_cast<T>(window.pixels());
      window.for_each_pixel([&](int64_t pixel) {
        for (int64_t c = 0; c < window.channels; ++c) out[pixel + c] += in[c] * share;
      });
    });
  });
  return result;
}

Tensor max_pool(const Device& device, const Slides& slides, const Tensor& images) {
  Tensor result = device.allocate(images.dtype(), pooled_shape(slides, images));
  dispatch_float(images.dtype(), [&]<class T>() {
    const T* in = images.data<T>();
    for_each_window(device, slides, result.shape(), [&](Window window) {
      T* out = result.mutable_data<T>() + window.pooled;
      std::copy_n(in + window.corner, window.channels, out);
      window.for_each_pixel([&](int64_t pixel) {
        for (int64_t c = 0; c < window.channels; ++c) out[c] = kLarger(out[c], in[pixel + c]);
      });
    });
  });
  return result;
}

Tensor pick_at_maxima(const Device& device, const Slides& slides, const Tensor& images,
                      const Tensor& values) {
  Tensor result = device.allocate(images.dtype(), pooled_shape(slides, images));
  dispatch_float(images.dtype(), [&]<class T>() {
    for_each_window(device, slides, result.shape(), [&](Window window) {
      for (int64_t c = 0; c < window.channels; ++c) {
        result.mutable_data<T>()[window.pooled + c] =
            values.data<T>()[window.first_maximum(images.data<T>(), c)];
      }
    });
  });
  return result;
}

Tensor add_at_maxima(const Device& device, const Slides& slides, const Tensor& images,
                     const Tensor& grad) {
  Tensor result = device.zeros(images.dtype(), images.shape());
  dispatch_float(images.dtype(), [&]<class T>() {
    for_each_window(device, slides, grad.shape(), [&](Window window) {
      for (int64_t c = 0; c < window.channels; ++c) {
        result.mutable_data<T>()[window.first_maximum(images.data<T>(), c)] +=
            grad.data<T>()[window.pooled + c];
      }
    });
  });
  return result;
}

}  // namespace runnel::kernels
