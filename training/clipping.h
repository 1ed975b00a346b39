// Limiting the size of gradients. IndexedSlices stay slices. As in TensorFlow, their norm is that
// of their values as listed: to have repeated rows summed first, call `deduplicate`.
#pragma once

#include <vector>

#include "runnel/ops/autodiff/gradients.h"

namespace runnel {

/// The root of the sum of the squares of all the elements. Values that are None are skipped.
Value global_norm(const Values& values, SourceLine line = SourceLine::here());

struct Clipped {
  std::vector<Value> values;  // None stays None.
  Value global_norm;          // Before clipping.
};

/// Scales all the values alike, so that their global norm is at most `clip_norm`. If any element
/// is not finite, they all become NaN.
Clipped clip_by_global_norm(const Values& values, const Operand& clip_norm,
                            SourceLine line = SourceLine::here());

/// `x`, scaled so that its norm is at most `clip_norm`.
Value clip_by_norm(const Operand& x, const Operand& clip_norm);

}  // namespace runnel
