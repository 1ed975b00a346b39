// Running kernels: binding one, and evaluating a node whose inputs are known.
#pragma once

#include <optional>

#include "runnel/core/op.h"

namespace runnel::internal {

/// The node's kernel; empty for nodes that only the executor understands.
Kernel bind_kernel(const Node& node, Resources& resources);

/// The outputs of a pure node whose inputs all have known values. Nothing for any other node, or
/// if the kernel fails or warns: that must happen only if the node is reached in a run.
std::optional<std::vector<Tensor>> evaluate(const Node& node, const Device& device = {});

/// Sets the node's output types from its shape rule, with the values of small integer results.
void infer_types(Node& node);

}  // namespace runnel::internal
