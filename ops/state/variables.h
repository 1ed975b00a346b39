#pragma once

#include "runnel/core/graph.h"

namespace runnel {

/// A tensor that a session keeps between runs. Make one with `Graph::variable`.
///
/// Each op that uses it reads it afresh, and a read is a snapshot that later writes do not change.
/// Within a run, reads and writes happen in the order in which they were built.
class Variable : public Value {
 public:
  Variable() = default;
  /// Throws unless the value is a variable.
  explicit Variable(const Value& value);

  /// The name with its scopes, such as "rnn/kernel".
  std::string name() const;
  /// The operation that gives it its first value.
  Value initializer() const;
  Value read_value(SourceLine line = SourceLine::here()) const;
};

/// Whether a value stands for a variable, rather than for one read of it.
bool is_variable(const Value& value);

/// An operation that initialises every variable made so far, except the local ones.
Value global_variables_initializer(Graph& graph, SourceLine line = SourceLine::here());

/// Makes a variable that is no part of the model, such as a counter. `Graph::variables` leaves it
/// out, so it is neither trained nor saved in checkpoints.
Variable local_variable(Graph& graph, const std::string& name, const Operand& initial_value,
                        SourceLine line = SourceLine::here());
std::vector<Variable> local_variables(const Graph& graph);
Value local_variables_initializer(Graph& graph, SourceLine line = SourceLine::here());

// Each of these returns the new value. The write happens when that is fetched or depended on; in
// a loop's body or a cond's branch, it happens whenever that runs.

Value assign(const Operand& variable, const Operand& value);
/// If `delta` is IndexedSlices, only their rows are touched.
Value assign_add(const Operand& variable, const Operand& delta);
Value assign_sub(const Operand& variable, const Operand& delta);
/// These change the rows `indices` in place. Of repeated indices, the last wins or all add up.
Value scatter_update(const Operand& variable, const Operand& indices, const Operand& rows);
Value scatter_add(const Operand& variable, const Operand& indices, const Operand& rows);
Value scatter_sub(const Operand& variable, const Operand& indices, const Operand& rows);

}  // namespace runnel
