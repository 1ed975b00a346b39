#pragma once

#include "runnel/core/operand.h"

namespace runnel {

/// The Levenshtein distances between sequences, as dense float32. Both arguments are sparse values
/// of one dtype and rank, in row-major order, whose last axis runs along the sequences.
///
/// `normalize` divides by the length of the truth. Against an empty truth, that gives infinity, or
/// 0 if the hypothesis is empty too.
Value edit_distance(const Operand& hypothesis, const Operand& truth, bool normalize = true);

}  // namespace runnel
