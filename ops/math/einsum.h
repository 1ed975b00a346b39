#pragma once

#include <string>

#include "runnel/core/operand.h"

namespace runnel {

/// Sums products of the operands' elements, as NumPy's does: "ij,jk->ik" is a matmul. A letter
/// names an axis, and "..." stands for any others, which broadcast; an operand that has it needs a
/// known rank. Without "->", the result has the letters that occur once, in alphabetical order.
///
/// It is built from transposes and matmuls, two operands at a time from the left.
Value einsum(const std::string& equation, const Operands& operands);

}  // namespace runnel
