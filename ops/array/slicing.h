// Rectangular parts of a tensor. A run of whole rows is a view, and the gradient of a part costs
// only that part, so a loop may read its steps this way.
#pragma once

#include <variant>
#include <vector>

#include "runnel/core/operand.h"

namespace runnel {

/// Python's `start:stop:step`. Each is a number or an integer scalar, and may be left out.
struct Range {
  using Bound = std::variant<std::monostate, int64_t, Value>;
  Bound start = {};
  Bound stop = {};
  Bound step = {};
};
/// Python's `...`: as many whole axes as the other subscripts leave.
struct Ellipsis {};
/// Python's `None`: a new axis of size 1.
struct NewAxis {};
using Subscript = std::variant<int64_t, Value, Range, Ellipsis, NewAxis>;

/// Indexing as in Python: `x[i]` is `subscript(x, {i})`, and `x[:, 1:n, -1]` is
/// `subscript(x, {Range{}, Range{1, n}, -1})`. Ranges are clamped; an index must be in range.
Value subscript(const Operand& x, const std::vector<Subscript>& subscripts);

/// The part that starts at `begin` and has the shape `size`, where -1 means "to the end".
Value slice(const Operand& x, const Operand& begin, const Operand& size);

/// Bit i of a mask changes the meaning of entry i of `begin`, `end` and `strides`.
struct SliceMasks {
  int64_t begin_mask = 0;        // The start is left out.
  int64_t end_mask = 0;          // The stop is left out.
  int64_t ellipsis_mask = 0;     // It is an `Ellipsis`.
  int64_t new_axis_mask = 0;     // It is a `NewAxis`.
  int64_t shrink_axis_mask = 0;  // It is the single index `begin[i]`.
};

/// TensorFlow's encoding of `subscript`, with the bounds as vectors.
Value strided_slice(const Operand& x, const Operand& begin, const Operand& end,
                    const Operand& strides, SliceMasks masks = {});

}  // namespace runnel
