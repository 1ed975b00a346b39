// Ops on each element. Those with several operands broadcast them as NumPy does, and need them to
// have one dtype.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

Value negative(const Operand& x);
Value abs(const Operand& x);
Value sign(const Operand& x);
Value square(const Operand& x);
Value reciprocal(const Operand& x);
Value sqrt(const Operand& x);
Value rsqrt(const Operand& x);
Value exp(const Operand& x);
Value log(const Operand& x);
Value log1p(const Operand& x);
Value sin(const Operand& x);
Value cos(const Operand& x);
Value erf(const Operand& x);
/// 1 - erf(x), which keeps its precision where that is tiny.
Value erfc(const Operand& x);
Value floor(const Operand& x);
Value ceil(const Operand& x);
/// Halves round to even.
Value round(const Operand& x);

Value tanh(const Operand& x);
Value sigmoid(const Operand& x);
Value relu(const Operand& x);
Value relu6(const Operand& x);
Value leaky_relu(const Operand& x, double alpha = 0.2);
Value elu(const Operand& x);
Value softplus(const Operand& x);
/// x * sigmoid(x).
Value swish(const Operand& x);

Value add(const Operand& x, const Operand& y);
Value subtract(const Operand& x, const Operand& y);
Value multiply(const Operand& x, const Operand& y);
/// Floats only, so that integers are never truncated by accident: see `floor_div`.
Value divide(const Operand& x, const Operand& y);
/// These two give 0 wherever `y` is 0.
Value multiply_no_nan(const Operand& x, const Operand& y);
Value divide_no_nan(const Operand& x, const Operand& y);
/// These two round towards minus infinity. Dividing an integer by zero fails the run.
Value floor_div(const Operand& x, const Operand& y);
Value floormod(const Operand& x, const Operand& y);
Value pow(const Operand& x, const Operand& y);
Value maximum(const Operand& x, const Operand& y);
Value minimum(const Operand& x, const Operand& y);
Value squared_difference(const Operand& x, const Operand& y);
Value clip_by_value(const Operand& x, const Operand& low, const Operand& high);

Value equal(const Operand& x, const Operand& y);
Value not_equal(const Operand& x, const Operand& y);
Value less(const Operand& x, const Operand& y);
Value less_equal(const Operand& x, const Operand& y);
Value greater(const Operand& x, const Operand& y);
Value greater_equal(const Operand& x, const Operand& y);
Value is_finite(const Operand& x);
Value is_nan(const Operand& x);
Value is_inf(const Operand& x);

Value logical_not(const Operand& x);
Value logical_and(const Operand& x, const Operand& y);
Value logical_or(const Operand& x, const Operand& y);

/// `x` where the condition holds, and `y` elsewhere. All three broadcast.
Value where(const Operand& condition, const Operand& x, const Operand& y);

/// Converts the elements of a dense, sparse or ragged value, or of slices, and keeps its kind.
/// Floats truncate towards zero.
Value cast(const Operand& x, DType dtype);

/// The sum of values of one shape. It stays IndexedSlices if all of them are, and never warns.
Value add_n(const Operands& terms);

Value operator-(const Operand& x);
Value operator+(const Operand& x, const Operand& y);
Value operator-(const Operand& x, const Operand& y);
Value operator*(const Operand& x, const Operand& y);
Value operator/(const Operand& x, const Operand& y);
Value operator%(const Operand& x, const Operand& y);
Value operator<(const Operand& x, const Operand& y);
Value operator<=(const Operand& x, const Operand& y);
Value operator>(const Operand& x, const Operand& y);
Value operator>=(const Operand& x, const Operand& y);
/// Logical, as in TensorFlow's Python. For `!`, `&&` and `||`, see `LogicalExpression`.
Value operator~(const Operand& x);
Value operator&(const Operand& x, const Operand& y);
Value operator|(const Operand& x, const Operand& y);

}  // namespace runnel
