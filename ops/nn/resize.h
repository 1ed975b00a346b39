// Resizing images of shape (batch, height, width, channels) to `size`, a height and a width.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

/// Which points of the old and the new image coincide.
enum class Alignment {
  half_pixel_centers,  // The images' outer edges, as in TensorFlow 2.
  corners,             // The centres of the corner pixels.
  top_left,            // The first pixels' centres, as in TensorFlow 1.
};

/// The result is float32.
Value resize_bilinear(const Operand& images, const Operand& size,
                      Alignment alignment = Alignment::half_pixel_centers);
Value resize_nearest_neighbor(const Operand& images, const Operand& size,
                              Alignment alignment = Alignment::half_pixel_centers);

}  // namespace runnel
