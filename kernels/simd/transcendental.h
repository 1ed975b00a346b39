// Vectorised functions of float32 rows.
#pragma once

#include "runnel/kernels/dense/row_function.h"

namespace runnel::kernels {

struct FloatRows {
  RowFunction exp, log, tanh, sigmoid;
};

inline void exp_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  simd_kernels<FloatRows>().exp(operands, result, count);
}

}  // namespace runnel::kernels
