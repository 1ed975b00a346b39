// Ops that pass values on, or order them.
#pragma once

#include <string>
#include <vector>

#include "runnel/core/graph.h"

namespace runnel {

/// The same value, of any kind, as new nodes that obey the open control dependencies.
Value identity(const Operand& x, const std::string& name = "");

/// The same value, but a constant as far as gradients go.
Value stop_gradient(const Operand& x);

/// `x` as a dense value: a read of a variable, or slices converted with the usual warning.
Value convert_to_tensor(const Operand& x);

/// An input that has the value of `input` unless it is fed.
Value placeholder_with_default(const Operand& input, const Shape& shape,
                               const std::string& name = "");

/// `x`, with more known of its shape. A run fails if it has another.
Value ensure_shape(const Operand& x, const Shape& shape);

/// An operation that runs all of `values`.
Value group(Graph& graph, const std::vector<Value>& values, SourceLine line = SourceLine::here());

}  // namespace runnel
