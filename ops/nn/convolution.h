// Ops that slide a window over float images of shape (batch, height, width, channels).
#pragma once

#include <array>

#include "runnel/core/operand.h"

namespace runnel {

enum class Padding {
  valid,  // Windows stay inside the image.
  same,   // The result has ceil(size / stride) positions. Odd padding has its extra at the end.
};

/// A height and a width.
using Size2D = std::array<int64_t, 2>;

struct ConvOptions {
  Size2D strides = {1, 1};
  Padding padding = Padding::valid;
  /// The distance between a filter's taps.
  Size2D dilations = {1, 1};
};

/// Correlates with `filters` of shape (height, width, in_channels, out_channels).
Value conv2d(const Operand& images, const Operand& filters, const ConvOptions& options = {});

/// Correlates each channel with `multiplier` filters of its own, which have the shape (height,
/// width, channels, multiplier). The result has `channels * multiplier` channels.
Value depthwise_conv2d(const Operand& images, const Operand& filters,
                       const ConvOptions& options = {});
/// `conv2d` for (batch, width, channels) and filters of shape (width, in_channels, out_channels).
Value conv1d(const Operand& x, const Operand& filters, int64_t stride = 1,
             Padding padding = Padding::valid);

// Padding counts in neither the maximum nor the mean.

/// The first maximum of a window takes its whole gradient.
Value max_pool(const Operand& images, Size2D window, Size2D strides,
               Padding padding = Padding::valid);
Value avg_pool(const Operand& images, Size2D window, Size2D strides,
               Padding padding = Padding::valid);

}  // namespace runnel
