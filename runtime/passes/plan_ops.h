// Ops that exist only in plans, and that one pass makes and a later one looks for. Those that stand
// for a MatMul keep its name, for errors.
#pragma once

#include "runnel/core/op.h"

namespace runnel::internal {

/// Takes `a`, `b`, `b` packed or an empty tensor, and perhaps a sum to add to.
extern const OpDef kTunedMatMul;
/// Takes a step, its weight, a `StepsAhead`, the source of steps, the step's index, and perhaps the
/// weight packed.
extern const OpDef kBatchedMatMul;
/// Takes a `ProductSum`, `a` and `b`, and passes the sum on.
extern const OpDef kAddProduct;

/// The shape rule of an op that gives the handle of a held object.
inline Types infer_handle(const Node& /*node*/) { return {{uint8, {0}}}; }

}  // namespace runnel::internal
