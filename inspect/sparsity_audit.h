// Finding the work in a training step that follows a table's size, rather than the rows it touches.
#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "runnel/runtime/session.h"

namespace runnel {

/// Its nodes are those of the graph, and are valid while that is.
struct SparsityAudit {
  /// `update` is all that follows the gradients, what a program does to them included.
  enum class Phase { forward, gradient, update };

  /// What one of the user's ops costs in one phase.
  struct Cost {
    const Node* op = nullptr;
    Phase phase = Phase::forward;
    std::string cause;
    /// Of the table-sized tensors that it reads and writes.
    int64_t bytes = 0;
    double seconds = 0;
    std::string fix;
    /// Whether the fix changes what the model computes or learns.
    bool fix_changes_model = false;
  };

  /// A variable that the step gathers from, directly or through other ops; or a matrix that is fed
  /// or constant, and is gathered from directly.
  struct Table {
    std::string name;
    int64_t rows = 0;
    int64_t rows_touched = 0;
    std::vector<Cost> costs = {};
  };

  /// A loop of which each step costs as much as a whole sequence.
  struct Loop {
    const Node* op = nullptr;
    std::vector<Cost> costs = {};
  };

  /// Whether nothing has a cost.
  bool is_clean() const;

  std::vector<Table> tables;
  std::vector<Loop> loops;
};

/// Runs and measures one step, as `session.run(fetches, feeds)` would take it. The step writes to
/// copies of the session's variables, so they stay as they were; it does take from its queues.
absl::StatusOr<SparsityAudit> audit_sparsity(Session& session, const Values& fetches,
                                             const std::vector<Feed>& feeds = {});

std::ostream& operator<<(std::ostream& out, SparsityAudit::Phase phase);
/// The audit as text for people.
std::ostream& operator<<(std::ostream& out, const SparsityAudit& audit);

}  // namespace runnel
