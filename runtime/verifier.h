#pragma once

#include <string_view>

#include "runnel/core/graph.h"

namespace runnel::internal {

/// Checks what passes and the planner assume of a program: order, scopes, captures, types, effects
/// and timings. Throws INTERNAL, blaming the pass `after`, if a rule is broken.
void verify(const Graph& program, std::string_view after);

}  // namespace runnel::internal
