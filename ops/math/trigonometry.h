// More functions of float elements, with angles in radians. `sin`, `cos` and `tanh` are in
// elementwise.h.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

Value tan(const Operand& x);
Value asin(const Operand& x);
Value acos(const Operand& x);
Value atan(const Operand& x);
/// The angle of the point (x, y), in [-pi, pi].
Value atan2(const Operand& y, const Operand& x);
Value sinh(const Operand& x);
Value cosh(const Operand& x);
Value asinh(const Operand& x);
Value acosh(const Operand& x);
Value atanh(const Operand& x);
/// exp(x) - 1, which keeps its precision near 0.
Value expm1(const Operand& x);

}  // namespace runnel
