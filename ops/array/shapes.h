// Ops that read a shape, change it without moving elements, or make a tensor from one. Wherever a
// shape is an argument it may hold values, as in `{dim(x, 0), 3}`.
#pragma once

#include <vector>

#include "runnel/core/operand.h"

namespace runnel {

// These four take sparse values and slices too. What is known of their results helps to infer
// later shapes.

/// The sizes of the axes, as a vector of int32 or int64.
Value shape(const Operand& x, DType dtype = int32);
/// The size of one axis, counted from the end if negative.
Value dim(const Operand& x, int64_t axis, DType dtype = int32);
/// The number of elements.
Value size(const Operand& x, DType dtype = int32);
Value rank(const Operand& x);

// These three copy nothing.

/// One size may be -1, which stands for whatever makes the elements fit.
Value reshape(const Operand& x, const Operand& shape);
/// Adds an axis of size 1, which is the result's `axis`.
Value expand_dims(const Operand& x, const Operand& axis);
/// Removes these axes, which must have size 1; with none listed, every axis of size 1.
Value squeeze(const Operand& x, const std::vector<int64_t>& axes = {});

/// A tensor in which every element is the scalar `value`.
Value fill(const Operand& shape, const Operand& value);
/// Dense values with the type and shape of `x`.
Value zeros_like(const Operand& x);
Value ones_like(const Operand& x);
/// `x` repeated to fill `shape`, as NumPy broadcasts.
Value broadcast_to(const Operand& x, const Operand& shape);

/// 0, 1, ... up to but not including `limit`.
Value range(const Operand& limit);
Value range(const Operand& start, const Operand& limit, const Operand& delta = 1);

}  // namespace runnel
