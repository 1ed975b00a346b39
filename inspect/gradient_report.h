// Where gradients are sparse, where and why they become dense, and what that costs.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "runnel/core/op.h"
#include "runnel/runtime/session.h"

namespace runnel {

/// What one run measured of a gradient. Inside a loop, each figure is a sum over the iterations.
struct GradientCost {
  int64_t times = 0;         // How often the run came by.
  int64_t rows = 0;          // Of the dense tensor.
  int64_t rows_touched = 0;  // The distinct rows that the slices list; all, for a dense gradient.
  int64_t sparse_bytes = 0;  // Of the slices' indices and values; 0 for a dense gradient.
  int64_t dense_bytes = 0;
};

/// Its nodes and values are those of the forward graph, and are valid while that is.
struct GradientReport {
  struct Source {
    Value x;
    /// Dense, slices or None, as `gradients` gives it.
    Value gradient;
    /// For None: the op that lets no gradient through, or null if no `y` depends on `x` at all.
    const Node* blocked_by = nullptr;
    std::optional<GradientCost> cost = {};
    /// An op that reads only a part of `x` but gives it a dense gradient, and what to do about it.
    const Node* made_dense_by = nullptr;
    std::string fix = {};
  };

  /// A place where IndexedSlices become dense.
  struct Conversion {
    enum class Cause {
      op,             // The gradient of `forced_by` takes a dense tensor.
      dense_term,     // `forced_by` uses the value too, and gives it a dense gradient.
      loop_variable,  // The value is a variable of the loop `forced_by`.
    };

    /// The value whose gradient the slices are.
    Output value;
    Cause cause = Cause::op;
    const Node* forced_by = nullptr;
    /// The ops that made the slices. A warning names the first.
    std::vector<const Node*> gathers = {};
    /// The ops, loops and conds that they then passed, in that order.
    std::vector<const Node*> passed = {};
    /// Whether `gradients` warns of it.
    bool warns = false;
    /// Why the dense shape is not a constant; empty if it is one.
    std::string why_unknown = {};
    std::string fix = {};
    std::optional<GradientCost> cost = {};
  };

  /// A use of `value` by `user`, along which the gradient goes back as slices.
  struct SparseEdge {
    Output value;
    const Node* user = nullptr;
  };

  std::vector<Source> sources;          // One for each `x`.
  std::vector<Conversion> conversions;  // In the order of the backward pass.
  std::vector<SparseEdge> sparse_edges;
};

/// Builds the gradients as `gradients` does, but reports in place of warning. It also builds them
/// with `keep_sparse`, to learn whether that is a fix. A run ignores the nodes it does not need.
GradientReport explain_gradients(const Values& ys, const Values& xs, GradientOptions options = {},
                                 SourceLine line = SourceLine::here());

/// The same, with the costs that one run with these feeds measures.
absl::StatusOr<GradientReport> explain_gradients(Session& session, const Values& ys,
                                                 const Values& xs, const std::vector<Feed>& feeds,
                                                 GradientOptions options = {},
                                                 SourceLine line = SourceLine::here());

/// The report as text for people.
std::ostream& operator<<(std::ostream& out, const GradientReport& report);

}  // namespace runnel
