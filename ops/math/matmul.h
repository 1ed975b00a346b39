#pragma once

#include "runnel/core/operand.h"

namespace runnel {

struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// The product of the matrices in the last two axes of `a` and `b`. Any axes before those are a
/// batch, and broadcast. Integers wrap around on overflow.
Value matmul(const Operand& a, const Operand& b, MatMulOptions options = {});

}  // namespace runnel
