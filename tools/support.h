#pragma once

#include "absl/functional/function_ref.h"
#include "runnel/io/model.h"

namespace runnel::tools {

/// The error that running the signature would give for its unsupported ops or invalid nodes, if
/// any.
absl::Status check_support(const Graph& graph, const Signature& signature);

/// Whether running the signature may write to a variable or a table.
bool changes_state(const Graph& graph, const Signature& signature);

/// Repeats the work for `duration` seconds, and at least three times.
double median_seconds(double duration, absl::FunctionRef<void()> work);

}  // namespace runnel::tools
