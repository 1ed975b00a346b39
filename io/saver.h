#pragma once

#include <string>
#include <vector>

#include "runnel/ops/state/variables.h"
#include "runnel/runtime/session.h"

namespace runnel {

/// Saves a session's variables to a checkpoint, each under its name, and restores them. The graph
/// must outlive it. Making one adds to the graph; after that, threads may share it.
class Saver {
 public:
  /// For every variable made so far. Make it after the optimizer's step, to include that state.
  explicit Saver(Graph& graph) : Saver(graph, graph.variables()) {}
  Saver(Graph& graph, std::vector<Variable> variables);

  /// As safe against a crash or a full disk as `write_checkpoint` is.
  absl::Status save(Session& session, const std::string& prefix) const;
  /// The variables need not be initialised. If one of them is missing from the checkpoint, damaged,
  /// or of another type or shape there, none is changed.
  absl::Status restore(Session& session, const std::string& prefix) const;

 private:
  std::vector<Variable> variables_;
  std::vector<Value> new_values_;
  Value assign_all_;
};

}  // namespace runnel
