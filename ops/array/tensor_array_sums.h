// The gradient of a TensorArray is an array of no fixed size, whose missing elements are zeros.
// These are the two ops that summing gradients needs; the others stand with TensorArray.
#pragma once

#include "runnel/core/graph.h"
#include "runnel/core/op.h"

namespace runnel::internal {

extern const OpDef kArrayZeros, kArrayAdd;

/// An empty gradient for an array of this type.
Value zero_gradient_array(Graph& graph, const Type& type);
/// Adds the shorter to the longer, in place if nothing else needs that.
Value array_add(const Value& a, const Value& b);

}  // namespace runnel::internal
