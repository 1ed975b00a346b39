// While and If as nodes, for what builds, differentiates or runs them.
//
// A While owns a head and, inside that, a body. The head has a parameter for each loop variable,
// then one for the number of iterations so far (int32); its one result is the condition. The body's
// results are the variables' next values. The node's inputs start with their first values. Its
// outputs are their last values, the number of iterations, and then the body's histories.
//
// An If owns the block for true and the block for false. Its first input is the predicate, and its
// outputs are the taken block's results and then both blocks' histories.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "runnel/core/graph_state.h"

namespace runnel::internal {

extern const OpDef kWhile, kIf, kParameter;

inline int variable_count(const Node& loop) {
  return static_cast<int>(loop.blocks[0]->parameters.size()) - 1;
}

/// How many of a node's inputs are its own, rather than captured for its blocks.
int own_input_count(const Node& node);

/// Builds a While in the block that is open now. Open `head()` or `body()` with a `BlockScope`.
class LoopBuilder {
 public:
  explicit LoopBuilder(GraphState& state);

  Block* head() const { return head_; }
  Block* body() const { return body_; }
  Output iteration() const { return head_->parameters.back(); }

  /// Adds a loop variable, at any time, and returns its parameter. `type` holds in every
  /// iteration; nothing checks that.
  Output add_variable(Output initial, const Type& type);
  /// `next` has a value for each variable. Uses of a variable that never changes become uses of its
  /// first value.
  Node* finish(Output condition, const std::vector<Output>& next, const std::string& name);

 private:
  Output add_parameter(const Type& type, const std::string& name);

  GraphState& state_;
  Block* head_;
  Block* body_;
  std::vector<Output> initial_;
};

/// Adds an If whose two blocks, made by `add_block`, have results of the same dtypes.
Node* add_if(GraphState& state, Output predicate, Block* if_true, Block* if_false,
             const std::string& name);

/// Makes every node of the block that writes a target.
void target_all_writes(Block& block);

/// The history of `value` in a finished loop body or branch: an output of its owner, added if new.
Output history_of(Block& block, Output value);

/// Knows which of a loop's values are the same in every iteration.
class Invariants {
 public:
  explicit Invariants(const Node& loop);
  bool contains(const Node& node);

 private:
  bool is_invariant(const Node& node) const;

  const Node& loop_;
  absl::flat_hash_set<const Node*> written_;
  absl::flat_hash_set<const Node*> invariant_;
  size_t seen_[2] = {0, 0};  // Of each block's nodes, to which gradients may still add.
};

// The gradient rules of the two ops.
void while_gradient(Backward& backward);
void if_gradient(Backward& backward);

}  // namespace runnel::internal
