#pragma once

#include "runnel/core/value.h"

namespace runnel::internal {

/// For a pass: if the node is the BatchToSpaceND around a convolution of a SpaceToBatchND, builds
/// the dilated convolution that those stand for. Otherwise gives None.
Value as_dilated_convolution(const Node& node);

}  // namespace runnel::internal
