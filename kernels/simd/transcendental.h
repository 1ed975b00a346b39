// Vectorised functions of float32 rows.
#pragma once

#include "runnel/kernels/dense/row_function.h"

namespace runnel::kernels {

struct FloatRows {
  RowFunction exp, log, log1p, sin, cos, erf, erfc, tanh, sigmoid, elu, softplus;
  RowFunction pow;  // Of a base and an exponent.
};

}  // namespace runnel::kernels
