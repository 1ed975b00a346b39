// Convolutions in which each channel has a filter of its own, of shape (height, width, 1,
// channels). As products of matrices they would have one column, so these run along the channels.
#pragma once

#include "runnel/kernels/dense/convolution.h"

namespace runnel::kernels {

inline bool is_depthwise(const Shape& images, const Shape& filters) {
  return filters[2] == 1 && filters[3] == images[3] && images[3] > 1;
}

// As in convolution.h, for results and gradients that are not empty.

void convolve_depthwise(const Device& device, const Slides& slides, const Tensor& images,
                        const Tensor& filters, const Epilogue& epilogue, Tensor& result);
Tensor depthwise_to_images(const Device& device, const Slides& slides, const Shape& shape,
                           const Tensor& filters, const Tensor& grad);
Tensor depthwise_to_filters(const Device& device, const Slides& slides, const Tensor& images,
                            const Shape& shape, const Tensor& grad);

}  // namespace runnel::kernels
