// The op that the planner knows by sight.
#pragma once

#include "runnel/core/op.h"

namespace runnel::internal {

extern const OpDef kMatMul;

}  // namespace runnel::internal
