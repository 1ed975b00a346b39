#include "runnel/core/scopes.h"

#include "runnel/core/graph_state.h"

namespace runnel {

NameScope::NameScope(Graph& graph, const std::string& name)
    : graph_(graph), outer_(Access::state(graph).name_scope) {
  if (!name.empty())
    Access::state(graph).name_scope = Access::state(graph).names.claim(outer_ + name) + '/';
}

NameScope::~NameScope() { Access::state(graph_).name_scope = std::move(outer_); }

VariableScope::VariableScope(Graph& graph, const std::string& name, Reuse reuse)
    : graph_(graph),
      name_scope_(graph, name),
      outer_(Access::state(graph).variable_scope),
      outer_reuse_(Access::state(graph).reuse) {
  if (!name.empty()) Access::state(graph).variable_scope += name + '/';
  if (reuse != Reuse::no) Access::state(graph).reuse = reuse;
}

VariableScope::~VariableScope() {
  Access::state(graph_).variable_scope = std::move(outer_);
  Access::state(graph_).reuse = outer_reuse_;
}

}  // namespace runnel
