// The keys from which random ops draw.
#pragma once

#include <atomic>
#include <optional>

#include "runnel/core/graph.h"
#include "runnel/core/resources.h"

namespace runnel::internal {

/// Hands out a key for each execution of a node in a session. The node has `seed_attrs`.
class Keys {
 public:
  Keys(const Node& node, Resources& resources);

  uint64_t next() const;

 private:
  struct Executions {
    std::atomic<uint64_t> count = 0;
  };

  std::atomic<uint64_t>* executions_;
  uint64_t key_;
};

/// The seeds of a new random op.
Attrs seed_attrs(Graph& graph, std::optional<int64_t> seed);

/// The key of a new stream of random numbers, from the graph's seed and an op's own.
uint64_t random_key(Graph& graph, std::optional<int64_t> seed);

/// For a pass: makes a draw that has a `RowMoving` a pure node, of a key that a new node takes.
void separate_key(Node& draw);

}  // namespace runnel::internal
