#pragma once

#include "runnel/io/model.h"

namespace runnel::tools {

/// The error that running the signature would give for its unsupported ops or invalid nodes, if
/// any.
absl::Status check_support(const Graph& graph, const Signature& signature);

/// Whether running the signature may write to a variable or a table.
bool changes_state(const Graph& graph, const Signature& signature);

}  // namespace runnel::tools
