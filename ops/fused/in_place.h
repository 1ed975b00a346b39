// Keeping a loop's step from copying a buffer of which it changes only a part.
#pragma once

#include "runnel/core/block.h"
#include "runnel/core/value.h"

namespace runnel::internal {

/// The sum of two dense terms of a gradient. If `sum` is a few parts that a step has added into
/// zeros, those are added into `term` instead.
Value add_dense_terms(const Value& sum, const Value& term);

/// For a pass: in a loop's body or a branch, reads of a buffer move before its update, and copy
/// their part, so that nothing else holds the buffer by then. Returns whether anything changed.
bool read_before_updates(Block& block);

}  // namespace runnel::internal
