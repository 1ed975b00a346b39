// What the passes make of a graph, as text.
#pragma once

#include "runnel/core/access.h"
#include "runnel/inspect/profiler.h"
#include "runnel/runtime/exchange.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/plan.h"
#include "runnel/runtime/program.h"

namespace runnel::testing {

/// The ops in order, less constants and parameters, with blocks in brackets, an ampersand between
/// loops that run side by side, a plus between fused ops, and a bar after what a body runs only
/// once.
inline std::string outline(const Block& block) {
  std::string hoisted;
  std::string repeated;
  bool has_hoisted = false;
  for (const Node* node : block.nodes) {
    const bool is_hoisted = node->timing == internal::Timing::first_iteration;
    std::string& text = is_hoisted ? hoisted : repeated;
    has_hoisted |= is_hoisted;
    if (node->op->name != "Const" && node->op->name != "Parameter")
      text += to_string(node->op->name, " ");
    if (!node->blocks.empty()) text += "[" + outline(*node->blocks.back()) + "] ";
    if (node->timing == internal::Timing::with_next) text += node->blocks.empty() ? "+ " : "& ";
  }
  return hoisted + (has_hoisted ? "| " : "") + repeated;
}

inline std::string outline(const Graph& graph, const internal::Request& request,
                           const Passes& passes) {
  return outline(
      *Access::state(*internal::optimize(internal::extract_program(graph, request), passes)).root);
}

inline std::string outline(const Values& fetches, const std::vector<Feed>& feeds,
                           const Passes& passes) {
  const Graph& graph = fetches[0].graph();
  std::vector<Tensor> tensors;
  return outline(graph, internal::make_request(graph, fetches, feeds, tensors), passes);
}

/// The passes that change the program of these fetches.
inline std::vector<std::string_view> fired_passes(const Values& fetches,
                                                  const std::vector<Feed>& feeds) {
  const Graph& graph = fetches[0].graph();
  std::vector<Tensor> tensors;
  std::vector<std::string_view> fired;
  internal::optimize(
      internal::extract_program(graph, internal::make_request(graph, fetches, feeds, tensors)),
      Passes(), {}, &fired);
  return fired;
}

/// How many of a run's loops, all called "while" or "While", run as schedules that call no kernel.
inline int scheduled_loops(const Values& fetches, const std::vector<Feed>& feeds,
                           Passes passes = {}) {
  Profiler profiler;
  Session session(fetches[0].graph(), {.passes = passes, .profiler = &profiler});
  session.run(fetches, feeds).value();
  int count = 0;
  for (const OpCost& cost : profiler.by_node()) {
    count += cost.op == "Fused" && (cost.node.ends_with("hile") || cost.node.ends_with("While_1"));
  }
  return count;
}

}  // namespace runnel::testing
