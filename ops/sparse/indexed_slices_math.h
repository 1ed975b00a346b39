// What ops that keep a value sparse have in common.
#pragma once

#include <vector>

#include "runnel/ops/autodiff/backward.h"

namespace runnel::internal {

/// A value of the kind and layout of `like`, with other elements. For a dense one, just `values`.
Value with_values(const Value& like, const Value& values);

/// The sum of one or more IndexedSlices, which lists all their rows. Its shape is constant if any
/// term's is.
Value add_slices(const std::vector<Value>& terms);

/// Whether a rule whose gradient TensorFlow makes dense should give this input slices:
/// `keep_sparse` is on, and will carry them to a variable or a feed.
bool wants_slices(const Backward& backward, int input);

}  // namespace runnel::internal
