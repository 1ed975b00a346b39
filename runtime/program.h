// A program is a private graph that holds just what one kind of run needs. Its top block's
// parameters are the feeds, its results the fetches, and its targets what runs for its effect.
#pragma once

#include <memory>
#include <vector>

#include "runnel/core/graph_state.h"

namespace runnel::internal {

/// What a run gives and wants, all at a graph's top level.
struct Request {
  struct Fed {
    Output value;
    Type
        type;  // What is known of the data. Whatever else was inferred from the value is cancelled.
  };

  std::vector<Fed> feeds;
  std::vector<Output> fetches;
  std::vector<Node*> targets;
};

/// Copies what the request needs. A fetched array is stacked, a fetched variable is read last, and
/// the nodes that write, draw or check a shape become targets, so that no pass drops them.
std::unique_ptr<Graph> extract_program(const Graph& graph, const Request& request);

/// A copy of a program without the nodes, loop variables and histories that nothing needs.
std::unique_ptr<Graph> pruned(const Graph& program);

}  // namespace runnel::internal
