#pragma once

#include <optional>

#include "runnel/core/graph.h"

namespace runnel::internal {

/// The key of a new stream of random numbers, from the graph's seed and an op's own.
uint64_t random_key(Graph& graph, std::optional<int64_t> seed);

}  // namespace runnel::internal
