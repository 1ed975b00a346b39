#include "runnel/kernels/dense/depthwise.h"

#include <algorithm>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/levels.h"

namespace runnel::kernels {
namespace {

// Few enough that their sums stay in the first-level cache from one tap to the next.
constexpr int64_t kElementsInRun = 4096;

// Where a tap overlaps a run of pixels of the result, in elements.
struct Overlap {
  int64_t result, image, filter;
  int64_t pixels;
  int64_t image_step;
};

class Runs {
 public:
  Runs(const Slides& slides, const Shape& images)
      : down_(slides[0]),
        across_(slides[1]),
        channels_(images[3]),
        length_(std::max<int64_t>(kElementsInRun / channels_, 1)),
        in_row_((across_.count + length_ - 1) / length_),
        in_image_(in_row_ * down_.count) {}

  int64_t in_image() const { return in_image_; }
  int64_t taps() const { return down_.window * across_.window; }
  int64_t cost() const { return std::min(length_, across_.count) * channels_; }
  int64_t first_column(int64_t run) const { return run % in_row_ * length_; }
  int64_t end_column(int64_t run) const {
    return std::min(first_column(run) + length_, across_.count);
  }
  int64_t offset(int64_t run, int64_t column) const {
    return (run / in_row_ * across_.count + column) * channels_;
  }

  // It has no pixels if the tap lies in the padding throughout.
  Overlap overlap(int64_t run, int64_t tap) const {
    const int64_t y = run % in_image_ / in_row_ * down_.stride - down_.before +
                      tap / across_.window * down_.dilation;
    const int64_t shift = tap % across_.window * across_.dilation - across_.before;
    const auto columns_before = [&](int64_t x) {
      return std::max<int64_t>(x - shift + across_.stride - 1, 0) / across_.stride;
    };
    const int64_t first = std::max(first_column(run), columns_before(0));
    const int64_t end = std::min(end_column(run), columns_before(across_.size));
    if (y < 0 || y >= down_.size || first >= end) return {};
    const int64_t row = run / in_image_ * down_.size + y;
    return {offset(run, first), (row * across_.size + first * across_.stride + shift) * channels_,
            tap * channels_, end - first, across_.stride * channels_};
  }

 private:
  Slide down_, across_;
  int64_t channels_, length_, in_row_, in_image_;
};

// Adds products of `pixels` vectors of `channels`, which lie these steps apart, to as many sums.
template <class T>
void add_products(int64_t pixels, int64_t channels, T* sums, int64_t sum_step, const T* a,
                  int64_t a_step, const T* b, int64_t b_step) {
  vectorised([=] {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      T* __restrict sum = sums + pixel * sum_step;
      for (int64_t c = 0; c < channels; ++c)
        sum[c] += a[pixel * a_step + c] * b[pixel * b_step + c];
    }
  });
}

}  // namespace

void convolve_depthwise(const Device& device, const Slides& slides, const Tensor& images,
                        const Tensor& filters, const Epilogue& epilogue, Tensor& result) {
  const Runs runs(slides, images.shape());
  const int64_t channels = images.dim(3);
  dispatch_float(images.dtype(), [&]<class T>() {
    T* const out = result.mutable_data<T>();
    const auto convolve_run = [&](int64_t run) {
      T* const start = out + runs.offset(run, runs.first_column(run));
      T* const end = out + runs.offset(run, runs.end_column(run));
      if (!epilogue.bias.has_value()) std::fill(start, end, T{0});
      for (T* pixel = start; epilogue.bias.has_value() && pixel < end; pixel += channels) {
        std::copy_n(epilogue.bias.data<T>(), channels, pixel);
      }
      for (int64_t tap = 0; tap < runs.taps(); ++tap) {
        const Overlap at = runs.overlap(run, tap);
        add_products(at.pixels, channels, out + at.result, channels, images.data<T>() + at.image,
                     at.image_step, filters.data<T>() + at.filter, 0);
      }
      auto* const bytes = reinterpret_cast<std::byte*>(start);
      if (epilogue.activation != nullptr) epilogue.activation(&bytes, bytes, end - start);
    };
    device.parallel_for(images.dim(0) * runs.in_image(), runs.cost() * (1 + runs.taps() / 4),
                        [&](int64_t first, int64_t last) {
                          for (int64_t run = first; run < last; ++run) convolve_run(run);
                        });
  });
}

// Windows overlap, so each image is one thread's.
Tensor depthwise_to_images(const Device& device, const Slides& slides, const Shape& shape,
                           const Tensor& filters, const Tensor& grad) {
  const Runs runs(slides, shape);
  Tensor result = device.zeros(grad.dtype(), shape);
  dispatch_float(grad.dtype(), [&]<class T>() {
    device.parallel_for(shape[0], grad.size() / shape[0], [&](int64_t first, int64_t last) {
      for (int64_t run = first * runs.in_image(); run < last * runs.in_image(); ++run) {
        device.stop_if_interrupted();
        for (int64_t tap = 0; tap < runs.taps(); ++tap) {
          const Overlap at = runs.overlap(run, tap);
          add_products(at.pixels, shape[3], result.mutable_data<T>() + at.image, at.image_step,
                       grad.data<T>() + at.result, shape[3], filters.data<T>() + at.filter, 0);
        }
      }
    });
  });
  return result;
}

// Each run is summed alone, and the runs in double, so that rounding errors do not add up.
Tensor depthwise_to_filters(const Device& device, const Slides& slides, const Tensor& images,
                            const Shape& shape, const Tensor& grad) {
  const Runs runs(slides, images.shape());
  const int64_t channels = shape[3];
  Tensor result = device.allocate(grad.dtype(), shape);
  dispatch_float(grad.dtype(), [&]<class T>() {
    device.parallel_for(runs.taps(), grad.size(), [&](int64_t first, int64_t last) {
      Tensor totals = device.allocate(float64, {channels});
      const std::span<double> total = totals.mutable_values<double>();
      for (int64_t tap = first; tap < last; ++tap) {
        T* const sum = result.mutable_data<T>() + tap * channels;
        std::fill(total.begin(), total.end(), 0);
        for (int64_t run = 0; run < images.dim(0) * runs.in_image(); ++run) {
          device.stop_if_interrupted();
          const Overlap at = runs.overlap(run, tap);
          std::fill_n(sum, channels, T{0});
          add_products(at.pixels, channels, sum, 0, images.data<T>() + at.image, at.image_step,
                       grad.data<T>() + at.result, channels);
          for (int64_t c = 0; c < channels; ++c) total[c] += sum[c];
        }
        std::copy(total.begin(), total.end(), sum);
      }
    });
  });
  return result;
}

}  // namespace runnel::kernels
