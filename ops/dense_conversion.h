// The one place where IndexedSlices become dense unasked, and the warnings about that.
#pragma once

#include <string_view>

#include "runnel/core/value.h"

namespace runnel::internal {

/// Whether the slices' dense_shape is what TensorFlow would see as a constant of the graph.
bool has_constant_shape(const Value& slices);

/// The slices as a dense value for `consumer`, built at `line`. Warns if their shape is not
/// constant, or is huge.
Value densify_with_warning(const Value& slices, std::string_view consumer, SourceLine line);

}  // namespace runnel::internal
