// Ops that rearrange or repeat elements, of any dtype.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

/// Axis i of the result is axis `permutation[i]` of `x`. With none, the axes are reversed.
Value transpose(const Operand& x);
Value transpose(const Operand& x, const Operand& permutation);

/// The vector y for which y[permutation[i]] = i.
Value invert_permutation(const Operand& permutation);

/// `x` repeated `multiples[i]` times along each axis i.
Value tile(const Operand& x, const Operand& multiples);

/// Adds `paddings[i][0]` elements before axis i and `paddings[i][1]` after it: zeros, or `value`.
Value pad(const Operand& x, const Operand& paddings);
Value pad(const Operand& x, const Operand& paddings, const Operand& value);

/// Reverses the axes that the vector lists.
Value reverse(const Operand& x, const Operand& axes);

/// For each item i along `batch_axis`, reverses the first `lengths[i]` steps along `seq_axis`.
Value reverse_sequence(const Operand& x, const Operand& lengths, int64_t seq_axis,
                       int64_t batch_axis = 0);

}  // namespace runnel
