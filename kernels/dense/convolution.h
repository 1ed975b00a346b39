// Sliding a window over float images of shape (batch, height, width, channels): convolution,
// pooling, and their gradients. The shapes are not checked.
#pragma once

#include <array>

#include "runnel/core/device.h"
#include "runnel/kernels/dense/row_function.h"

namespace runnel::kernels {

/// How a window slides along one axis.
struct Slide {
  int64_t size = 0;    // Of the image.
  int64_t count = 0;   // Of the window's positions.
  int64_t window = 1;  // Its taps.
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;  // The padding at the start.
};

/// Down the height, and across the width.
using Slides = std::array<Slide, 2>;

/// What a convolution does to each tile of its result, while that is in the cache.
struct Epilogue {
  Tensor bias;                       // None, or a number to add for each output channel.
  RowFunction activation = nullptr;  // May be null.
};

/// If the filters have fewer input channels than the images, each group of that many has its own
/// share of the output channels.
Tensor convolve(const Device& device, const Slides& slides, const Tensor& images,
                const Tensor& filters, const Epilogue& epilogue = {});
/// The gradients of `convolve` by its two operands, which have the shape `shape`.
Tensor convolve_to_images(const Device& device, const Slides& slides, const Shape& shape,
                          const Tensor& filters, const Tensor& grad);
Tensor convolve_to_filters(const Device& device, const Slides& slides, const Tensor& images,
                           const Shape& shape, const Tensor& grad);

// Pooling has no dilation, and every window must touch the image.

Tensor avg_pool(const Device& device, const Slides& slides, const Tensor& images);
Tensor avg_unpool(const Device& device, const Slides& slides, const Tensor& grad);

Tensor max_pool(const Device& device, const Slides& slides, const Tensor& images);
/// For each window, the element of `values` at the first maximum of `images`.
Tensor pick_at_maxima(const Device& device, const Slides& slides, const Tensor& images,
                      const Tensor& values);
/// The inverse: adds each element of `grad` at its window's first maximum.
Tensor add_at_maxima(const Device& device, const Slides& slides, const Tensor& images,
                     const Tensor& grad);

}  // namespace runnel::kernels
