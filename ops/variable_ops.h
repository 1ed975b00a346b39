// What the planner and importers need of variables.
#pragma once

#include "runnel/core/op.h"
#include "runnel/ops/variables.h"

namespace runnel::internal {

extern const OpDef kVarHandle, kReadVariable;

/// Adds a variable of exactly this name to the top level, with no initializer. Throws if the name
/// is taken.
Variable declare_variable(Graph& graph, const std::string& name, DType dtype, const Shape& shape,
                          bool trainable);

}  // namespace runnel::internal
