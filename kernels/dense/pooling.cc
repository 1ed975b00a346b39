#include <algorithm>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/convolution.h"
#include "runnel/kernels/simd/pooling_rows.h"

namespace runnel::kernels {
namespace {

// The elements that are visited between two checks for an interruption.
constexpr int64_t kMostCost = 1 << 20;

// Whether a kernel sets each window's result, or adds to each window's pixels.
enum class Writes { pooled, images };

Shape pooled_shape(const Slides& slides, const Tensor& x) {
  return {x.dim(0), slides[0].count, slides[1].count, x.dim(3)};
}

// The first operand has the batch and the channels of the result.
template <class T>
Tensor slide(const Device& device, const Slides& slides,
             typename PoolingKernels<T>::Function kernel, Writes writes,
             const Tensor& first_operand, const Tensor& values) {
  const Slide& down = slides[0];
  const Slide& across = slides[1];
  const Shape pooled = pooled_shape(slides, first_operand);
  const int64_t channels = pooled[3];
  Tensor result = writes == Writes::pooled
                      ? device.allocate(dtype_of<T>, pooled)
                      : device.zeros(dtype_of<T>, {pooled[0], down.size, across.size, channels});
  if (pooled.num_elements() == 0) return result;

  const int64_t area = std::min(down.window, down.size) * std::min(across.window, across.size);
  const int64_t cost_of_window = std::min(area * channels, kMostCost);
  const int64_t at_once = kMostCost / cost_of_window;
  // Rows of windows that add to the same pixels are one thread's.
  const int64_t band = writes == Writes::images && down.window > down.stride ? down.count : 1;
  const int64_t cost = std::min(band * across.count, kMostCost) * cost_of_window;
  device.parallel_for(pooled[0] * down.count / band, cost, [&](int64_t first, int64_t last) {
    for (int64_t row = first * band; row < last * band; ++row) {
      const int64_t start = row % down.count * down.stride - down.before;
      const int64_t top = std::max<int64_t>(start, 0);
      for (int64_t column = 0; column < across.count; column += at_once) {
        device.stop_if_interrupted();
        kernel({.count = std::min(at_once, across.count - column),
                .pooled = (row * across.count + column) * channels,
                .top_left = (row / down.count * down.size + top) * across.size * channels,
                .height = std::min(start + down.window, down.size) - top,
                .left = column * across.stride - across.before,
                .window = across.window,
                .stride = across.stride,
                .image_width = across.size,
                .channels = channels},
               first_operand.data<T>(), values.data<T>(), result.mutable_data<T>());
      }
    }
  });
  return result;
}

template <class T>
const PoolingKernels<T>& kernels() {
  return simd_kernels<PoolingKernels<T>>();
}

}  // namespace

Tensor avg_pool(const Device& device, const Slides& slides, const Tensor& images) {
  return dispatch_float(images.dtype(), [&]<class T>() {
    return slide<T>(device, slides, kernels<T>().avg_pool, Writes::pooled, images, images);
  });
}

Tensor avg_unpool(const Device& device, const Slides& slides, const Tensor& grad) {
  return dispatch_float(grad.dtype(), [&]<class T>() {
    return slide<T>(device, slides, kernels<T>().avg_unpool, Writes::images, grad, grad);
  });
}

Tensor max_pool(const Device& device, const Slides& slides, const Tensor& images) {
  return dispatch_float(images.dtype(), [&]<class T>() {
    return slide<T>(device, slides, kernels<T>().max_pool, Writes::pooled, images, images);
  });
}

Tensor pick_at_maxima(const Device& device, const Slides& slides, const Tensor& images,
                      const Tensor& values) {
  return dispatch_float(images.dtype(), [&]<class T>() {
    return slide<T>(device, slides, kernels<T>().pick_at_maxima, Writes::pooled, images, values);
  });
}

Tensor add_at_maxima(const Device& device, const Slides& slides, const Tensor& images,
                     const Tensor& grad) {
  return dispatch_float(images.dtype(), [&]<class T>() {
    return slide<T>(device, slides, kernels<T>().add_at_maxima, Writes::images, images, grad);
  });
}

}  // namespace runnel::kernels
