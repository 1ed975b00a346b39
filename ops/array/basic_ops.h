// The basic ops that the planner and control flow know by sight.
#pragma once

#include "runnel/core/op.h"

namespace runnel::internal {

extern const OpDef kConst, kPlaceholder, kPlaceholderWithDefault, kIdentity, kStopGradient,
    kEnsureShape, kSumToShape;

/// The sentence that asks for a placeholder's value.
std::string missing_feed(const Node& placeholder);

/// `value`, or what it comes from through Identity nodes that wait for nothing.
Output behind_identities(Output value);

/// The shape rule of an op whose one result has the type of its first input.
Types same_type_as_input(const Node& node);
/// The shape rule of an op with no results.
Types no_outputs(const Node& node);
/// The gradient rule of an op that passes its first input on. Slices stay slices.
void pass_gradient(Backward& backward);

}  // namespace runnel::internal
