#include "runnel/core/scopes.h"

#include "runnel/core/graph_state.h"

namespace runnel {

NameScope::NameScope(Graph& graph, const std::string& name)
    : graph_(graph), outer_(graph.state().name_scope) {
  if (!name.empty()) graph.state().name_scope = graph.state().names.claim(outer_ + name) + '/';
}

NameScope::~NameScope() { graph_.state().name_scope = std::move(outer_); }

VariableScope::VariableScope(Graph& graph, const std::string& name, Reuse reuse)
    : graph_(graph),
      name_scope_(graph, name),
      outer_(graph.state().variable_scope),
      outer_reuse_(graph.state().reuse) {
  if (!name.empty()) graph.state().variable_scope += name + '/';
  if (reuse != Reuse::no) graph.state().reuse = reuse;
}

VariableScope::~VariableScope() {
  graph_.state().variable_scope = std::move(outer_);
  graph_.state().reuse = outer_reuse_;
}

}  // namespace runnel
