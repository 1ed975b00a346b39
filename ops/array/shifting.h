// Rearrangements that are built from gathers, slices and masks.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

/// Moves the elements along an axis by `shift`. Those that pass the end come back at the start.
Value roll(const Operand& x, const Operand& shift, const Operand& axis);

/// Pads as `pad` does, but with the mirror image of `x`. That repeats the elements at the edges if
/// it is `symmetric`. The number of axes must be known.
Value mirror_pad(const Operand& x, const Operand& paddings, bool symmetric = false);

/// Zeroes each matrix but for its diagonal, `lower` diagonals below that, and `upper` above. A
/// negative count keeps them all, so `band_part(x, -1, 0)` is the lower triangle.
Value band_part(const Operand& x, const Operand& lower, const Operand& upper);

}  // namespace runnel
