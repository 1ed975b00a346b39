// The one place where IndexedSlices become dense unasked, and the warnings about that.
#pragma once

#include <string>
#include <string_view>

#include "runnel/core/value.h"

namespace runnel::internal {

/// Whether the slices' dense_shape is what TensorFlow would see as a constant of the graph.
bool has_constant_shape(const Value& slices);

/// A sentence on why it is not; empty if it is.
std::string why_shape_is_unknown(const Value& slices);

/// Whether their shape is not constant, or is huge.
bool is_worth_a_warning(const Value& slices);

/// The slices as a dense value for `consumer`, built at `line`. Warns if that is worth it.
Value densify_with_warning(const Value& slices, std::string_view consumer, SourceLine line);

}  // namespace runnel::internal
