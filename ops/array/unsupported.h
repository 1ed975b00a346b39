#pragma once

#include "runnel/core/op.h"

namespace runnel::internal {

/// Stands for an op that a loaded graph names and Runnel lacks, whose name is the string attribute
/// "op". It has no shape rule: set the node's outputs after adding it. A run or a gradient that
/// needs such nodes fails with UNIMPLEMENTED, listing all of them.
extern const OpDef kUnsupported;

/// Throws that error if any of the nodes is such a node.
void require_supported(const std::vector<const Node*>& nodes);

}  // namespace runnel::internal
