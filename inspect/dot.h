// Drawings of a graph, in Graphviz's DOT language. Loops and conds are clusters, and constants are
// left out. Names are only ever text, whatever they hold.
#pragma once

#include <string>

#include "runnel/inspect/gradient_report.h"

namespace runnel {

struct DotOptions {
  /// How many levels of name scopes are opened. Each deeper scope is folded into one box. The count
  /// starts afresh inside a loop or a cond, which is never folded away.
  int scope_depth = 0;
};

/// Every node.
std::string to_dot(const Graph& graph, DotOptions options = {});

/// The nodes that fetching `values` would run.
std::string to_dot(const Values& values, DotOptions options = {});

/// The same for `ys`, with what `explain_gradients` reported of them. An edge is blue if its
/// gradient goes back as IndexedSlices. An op that makes them dense is red if that warns, and
/// otherwise amber.
std::string to_dot(const Values& ys, const GradientReport& report, DotOptions options = {});

}  // namespace runnel
