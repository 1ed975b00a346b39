// Arrays are saved as TensorFlow's TensorLists.
#pragma once

#include <optional>

#include "runnel/io/export/body.h"

namespace runnel::internal {

/// A list with no elements, for an array of this type.
Wire empty_list(Body& body, const Type& array);

/// Writes a node whose op is one of the arrays'. Gives nothing for any other.
std::optional<Wires> write_array_op(Body& body, const Node& node, const Wires& inputs);

}  // namespace runnel::internal
