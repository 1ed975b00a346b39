// Passing values of any kind into and out of blocks, part by part.
#pragma once

#include "runnel/core/graph.h"

namespace runnel::internal {

/// The operand as a value in the open block, of its own kind: a literal becomes a constant, and a
/// variable a read. Errors call the construct `op_name`.
Value passed_value(Graph& graph, const char* op_name, const Operand& operand);

/// `value` with the kind and index types of `like`, converting slices if that is dense. Throws if
/// it has another kind or dtype, saying that `what` are these two.
Value conform(const Value& value, const Value& like, const char* op_name, const std::string& what);

/// A value of the kind of `like`, from the outputs of `owner` that start at `next`, which advances.
Value take_outputs(Node& owner, int& next, const Value& like);

/// Throws unless the value can be a bool scalar.
void require_predicate(const Value& predicate, const char* op_name);

}  // namespace runnel::internal
