// Scopes change how nodes are built for as long as they live. They nest, so they must end in the
// reverse order of their making, and before their graph.
#pragma once

#include <string>
#include <vector>

#include "runnel/core/graph.h"

namespace runnel {

/// Prefixes the names of new nodes with "name/". A repeated name gets a number.
class NameScope {
 public:
  NameScope(Graph& graph, const std::string& name);
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope();

 private:
  Graph& graph_;
  std::string outer_;
};

/// What `Graph::variable` does about a name that is taken.
enum class Reuse {
  no,         // It is an error, unless an outer scope reuses.
  yes,        // The variable is returned; a new name is an error.
  automatic,  // The variable is returned, or made if the name is new.
};

/// Prefixes the names of variables with "name/", and opens a `NameScope`.
class VariableScope {
 public:
  VariableScope(Graph& graph, const std::string& name, Reuse reuse = Reuse::no);
  VariableScope(const VariableScope&) = delete;
  VariableScope& operator=(const VariableScope&) = delete;
  ~VariableScope();

 private:
  Graph& graph_;
  NameScope name_scope_;
  std::string outer_;
  Reuse outer_reuse_;
};

/// Makes new nodes run after `values`, and makes running them run `values` too. The ops layer
/// defines it.
class ControlDependencies {
 public:
  ControlDependencies(Graph& graph, const std::vector<Value>& values);
  ControlDependencies(const ControlDependencies&) = delete;
  ControlDependencies& operator=(const ControlDependencies&) = delete;
  ~ControlDependencies();

 private:
  Graph& graph_;
  size_t outer_count_;
};

}  // namespace runnel
