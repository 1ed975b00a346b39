// The products that exist only in plans. One pass makes each, and later ones and schedules look for
// it. Each takes `a`, `b`, and then `b` packed or an empty tensor, unless its comment says
// otherwise.
#pragma once

#include "runnel/core/op.h"

namespace runnel::internal {

extern const OpDef kPackedProduct;
/// Also takes a sum to add the product to.
extern const OpDef kProductAndSum;
/// Also takes a `StepsAhead`, the array or tensor of which `a` is a step, and that step's index.
extern const OpDef kLookAheadProduct;
/// Takes a `ProductSum`, `a` and `b`, and passes the sum on.
extern const OpDef kAddProduct;

/// Packs its input as a right operand, or gives an empty tensor if the run lacks room for that.
extern const OpDef kPackOperand;
/// Gives a new `StepsAhead`.
extern const OpDef kStepsAhead;
/// From a sum's first value to a `ProductSum`, and from that to its total.
extern const OpDef kStartSum, kEndSum;

}  // namespace runnel::internal
