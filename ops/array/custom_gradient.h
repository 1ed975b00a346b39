#pragma once

#include <functional>

#include "runnel/ops/autodiff/gradients.h"

namespace runnel {

/// Given the gradient of a result, builds one for each input: dense, IndexedSlices or None.
using GradientFunction = std::function<Values(const Value& grad)>;

/// `y`, with `gradient` in place of the derivative of the ops that computed it. Through the result,
/// only `inputs` get a gradient; they may be variables.
///
/// The graph keeps `gradient` for each later `gradients` to call, so it must capture by value. It
/// may use any forward value, in loops and conds too, and higher derivatives are those of the ops
/// that it builds.
Value custom_gradient(const Operand& y, const Operands& inputs, GradientFunction gradient);

}  // namespace runnel
