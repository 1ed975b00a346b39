// The gradients that TensorFlow has ops for, from a function's result and the gradient coming in.
// Where that is 0, they give 0 even if the derivative is infinite.
#pragma once

#include "runnel/core/value.h"

namespace runnel::internal {

Value reciprocal_grad(const Value& y, const Value& grad);
Value sqrt_grad(const Value& y, const Value& grad);
Value rsqrt_grad(const Value& y, const Value& grad);

}  // namespace runnel::internal
