// How a builder adds its node. An op of your own is an `OpDef` and a function that calls `add_op`.
// Nodes point to the `OpDef`, so it must outlive the graph and its sessions: make it a constant.
#pragma once

#include <vector>

#include "runnel/core/graph.h"
#include "runnel/core/op.h"

namespace runnel {

/// Adds a node to the graph that its inputs belong to, and returns its first output, or an
/// operation if it has none. Each input becomes dense: a literal as a constant, a variable by a
/// read, and IndexedSlices with the usual warning. Other kinds are refused.
Value add_op(const OpDef& op, const Operands& inputs, Attrs attrs = {});
/// The same, for inputs that may all be literals.
Value add_op(Graph& graph, const OpDef& op, const Operands& inputs, Attrs attrs = {});
/// The same, returning every output.
std::vector<Value> add_op_with_outputs(const OpDef& op, const Operands& inputs, Attrs attrs = {});

/// The operands as dense values of one graph, converted as `add_op` would. For a builder that
/// composes other ops; errors and warnings call it `op_name`.
std::vector<Value> dense_inputs(std::string_view op_name, const Operands& operands);
Value dense_input(std::string_view op_name, const Operand& operand);

/// Throws an error from a builder, naming `op_name` and the line that is building `graph`.
[[noreturn]] void refuse(Graph& graph, std::string_view op_name, const std::string& message);

}  // namespace runnel
