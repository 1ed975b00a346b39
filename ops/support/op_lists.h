// Each family's ops. Passes and importers find an op here, by its definition or its name.
#pragma once

#include <algorithm>
#include <string_view>

#include "runnel/core/node.h"
#include "runnel/core/op.h"

namespace runnel::internal {

OpList basic_ops();
OpList elementwise_ops();
OpList variable_ops();
OpList random_ops();
OpList debug_ops();
OpList shape_ops();
OpList layout_ops();
OpList joining_ops();
OpList slicing_ops();
OpList reduction_ops();
OpList gather_ops();
OpList segment_ops();
OpList matmul_ops();
OpList selection_ops();
OpList nn_ops();
OpList convolution_ops();
OpList sparse_ops();
OpList sparse_math_ops();
OpList serialize_sparse_ops();
OpList edit_distance_ops();
OpList string_ops();
OpList ragged_ops();
OpList ctc_ops();
OpList optimizer_ops();

/// Whether the node's op is the one of this name in `family`, and not a user's of the same name.
inline bool is_op(const Node& node, std::string_view name, OpList family) {
  return node.op->name == name && std::find(family.begin(), family.end(), node.op) != family.end();
}

}  // namespace runnel::internal
