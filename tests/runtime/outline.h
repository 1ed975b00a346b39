// What the passes make of a graph, as text.
#pragma once

#include "runnel/core/access.h"
#include "runnel/runtime/exchange.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/plan.h"
#include "runnel/runtime/program.h"

namespace runnel::testing {

/// The ops in order, less constants and parameters, with blocks in brackets, an ampersand between
/// loops that run side by side, and a bar after what a body runs only once.
inline std::string outline(const Block& block) {
  std::string text;
  for (int i = 0; i < std::ssize(block.nodes); ++i) {
    const Node& node = *block.nodes[i];
    if (node.op->name != "Const" && node.op->name != "Parameter") {
      text += to_string(node.op->name, " ");
    }
    if (!node.blocks.empty()) text += "[" + outline(*node.blocks.back()) + "] ";
    if (node.find_attr<bool>(internal::kBesideNext) != nullptr) text += "& ";
    if (i + 1 == block.hoisted) text += "| ";
  }
  return text;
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

}  // namespace runnel::testing
