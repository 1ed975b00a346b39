// A program, compiled: bound kernels over numbered slots, with the moment each value is let go.
#pragma once

#include <memory>
#include <vector>

#include "runnel/core/access.h"
#include "runnel/core/graph.h"
#include "runnel/core/op.h"

namespace runnel {
struct Passes;
}

namespace runnel::internal {

class ChainRunner;
class LoopRunner;
struct Step;
using Steps = std::vector<Step>;
using Slots = std::vector<int>;

/// Passes a value to another slot, moving it at its last use.
struct Transfer {
  Access::Input from;
  int to;
};

/// A block's steps, and what it hands on at its end.
struct BlockPlan {
  Steps steps;
  std::vector<Transfer> saves;    // Each is appended to the history in its `to`.
  std::vector<Transfer> results;  // After the saves, in order.
};

struct LoopPlan {
  const Node* node = nullptr;
  std::vector<Transfer> entries;
  Slots variables;
  Slots next;                        // Where the body leaves their next values.
  std::vector<bool> is_output_used;  // By variable.
  int iteration = -1;                // The slot for it, if anything reads it.
  Steps head;
  int condition = 0;
  Steps first_iteration;  // What was hoisted out of the body.
  BlockPlan body;
  std::vector<Transfer> exits;
  int count = 0;
  Slots releases;                      // After the last iteration.
  std::shared_ptr<LoopRunner> runner;  // If the loop may run as a schedule.
};

struct BranchPlan {
  Slots releases;  // What only the other branch needs.
  BlockPlan block;
};

/// A kernel, an If, loops that run side by side, or a fused chain.
struct Step {
  Kernel kernel;
  std::vector<Access::Input> inputs;  // Only a kernel takes any. An If's predicate is first.
  int first_output = 0;
  Slots releases;  // Afterwards.
  std::vector<BranchPlan> branches;
  std::vector<LoopPlan> loops;
  Steps members;  // Of a chain. They run one by one if `chain` cannot run them.
  std::shared_ptr<ChainRunner> chain;
  const Node* node = nullptr;
};

/// Immutable but for its caches of schedules, so any number of runs can share it. Each has its own
/// slots.
struct Plan {
  std::unique_ptr<Graph> program;   // Kernels refer to its nodes.
  std::vector<Tensor> first_slots;  // The constants, and nothing in the others.
  Slots feeds;
  Steps steps;
  std::vector<Access::Input> fetches;
};

/// Throws if the program needs a placeholder that is not fed.
Plan compile(std::unique_ptr<Graph> program, Resources& resources, const Passes& passes);

}  // namespace runnel::internal
