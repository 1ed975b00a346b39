// Ops on the gradients of arrays, which exist only in plans.
#pragma once

#include "runnel/core/op.h"

namespace runnel::internal {

/// Adds one row to many elements. Takes an array, a vector of indices, the row, and the shape of as
/// many rows as there are indices.
extern const OpDef kAccumulateOneRow;
/// Makes slices dense without joining them. Takes the dense shape, the indices, and an array of the
/// rows in pieces.
extern const OpDef kDensifyPieces;

}  // namespace runnel::internal
