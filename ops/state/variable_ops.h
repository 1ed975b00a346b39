// What the planner and importers need of variables.
#pragma once

#include "runnel/core/op.h"
#include "runnel/ops/state/variables.h"

namespace runnel::internal {

extern const OpDef kVarHandle, kReadVariable, kAssign;

/// Adds a variable of exactly this name to the top level, with no initializer. Throws if the name
/// is taken.
Variable declare_variable(Graph& graph, const std::string& name, DType dtype, const Shape& shape,
                          bool trainable);

/// Whether a variable's handle was made by `local_variable`.
bool is_local(const Node& handle);

/// An operation that adds 1 to an int64 scalar variable, or fails with OUT_OF_RANGE at `limit`.
Value count_up_to(const Variable& counter, int64_t limit);

}  // namespace runnel::internal
