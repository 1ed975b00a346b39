#pragma once

#include <map>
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
  /// Each variable has its key's name in checkpoints, as after a variable has been renamed.
  /// It is a template only so that `{}` still means an empty list.
  template <class = void>
  Saver(Graph& graph, const std::map<std::string, Variable>& by_name) {
    for (const auto& [name, variable] : by_name) add(name, variable);
    build(graph);
  }

  /// As safe against a crash or a full disk as `write_checkpoint` is.
  absl::Status save(Session& session, const std::string& prefix) const;
  /// The variables need not be initialised. If one of them is missing from the checkpoint, damaged,
  /// or of another type or shape there, none is changed.
  absl::Status restore(Session& session, const std::string& prefix) const;

 private:
  void add(const std::string& name, const Variable& variable);
  void build(Graph& graph);

  std::vector<std::string> names_;
  std::vector<Variable> variables_;
  std::vector<Value> new_values_;
  Value assign_all_;
};

}  // namespace runnel
