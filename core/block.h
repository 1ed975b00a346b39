#pragma once

#include <functional>
#include <vector>

#include "runnel/core/node.h"

namespace runnel {

/// A list of nodes that run in order: a graph's top level, or a part of a While or an If. Nodes
/// refer directly to the values of the blocks around theirs.
struct Block {
  /// A value of which the owner's output `output` is the history: an array that gains an element
  /// each time the block runs. Gradients read the forward pass from these.
  struct Saved {
    Output value;
    int output;
  };

  /// Whether `inner` is this block or lies inside it.
  bool encloses(const Block* inner) const {
    while (inner != nullptr && inner != this) inner = inner->parent;
    return inner == this;
  }

  Block* parent = nullptr;
  Node* owner = nullptr;  // Null for the top level, and until the block is finished.

  std::vector<Node*> nodes;
  std::vector<Output> parameters;
  std::vector<Output> results;
  /// Nodes that run whenever the block does, even if no result needs them.
  std::vector<Node*> targets;
  std::vector<Saved> saved;

  /// While a block of gradients is being built: the forward block that it differentiates, and the
  /// function that brings in a value from there.
  const Block* mirrored = nullptr;
  std::function<Output(Output)> recall;
};

}  // namespace runnel
