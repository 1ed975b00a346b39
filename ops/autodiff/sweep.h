#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runnel/core/value.h"
#include "runnel/ops/autodiff/activity.h"
#include "runnel/ops/autodiff/gradient_observer.h"
#include "runnel/ops/support/rows.h"

namespace runnel::internal {

/// One pass backwards over a block: it holds the terms of each forward value's gradient, and calls
/// the ops' rules. No term at all stands for zero. New nodes go to the graph's open block.
class Sweep {
 public:
  /// For a value from outside a loop or a branch: the sum that it has there so far, which this
  /// sweep continues. None for other values.
  using OuterSum = std::function<Value(Output)>;

  /// What all the sweeps of one call of `gradients` share.
  struct Settings {
    std::string scope;  // Prefixes the names of the new nodes.
    GradientOptions options = {};
    GradientObserver* observer = nullptr;
  };

  Sweep(const Activity& activity, Settings settings, OuterSum outer_sum = nullptr);

  const Activity& activity() const { return activity_; }
  const Settings& settings() const { return settings_; }

  /// Adds a dense, sliced or array term. Ignores None, and values that are not active.
  void add(Output forward, const Value& term);
  /// The same, for a term that comes from the gradient of `user`, whose op passes slices on unless
  /// it `makes_slices`. Only the observer cares.
  void add(Output forward, const Value& term, Output user, bool makes_slices = false);
  /// Makes the slices of `forward` dense, because of `forced_by`. Unless `silently`, it may warn.
  Value convert(Output forward, const Value& slices, const Node& forced_by, bool silently,
                GradientObserver::Cause cause = GradientObserver::Cause::op) const;
  /// Removes and returns the sum of the terms that are not slices; zeros if there are none.
  Value take_sum(Output forward);
  /// Removes and returns the sum of the terms that are slices, or None.
  Value take_slices(Output forward);
  /// The whole gradient so far, or None. It is slices only if every term is.
  Value total(Output forward);

  /// Applies the rules of the block's nodes, last first.
  void run(const Block& block, const absl::flat_hash_set<const Node*>& skipped = {});

  /// The values that have been given slices, in a fixed order.
  const std::vector<Output>& sliced() const { return sliced_; }

 private:
  struct Terms {
    Value sum;
    std::vector<Value> slices;
  };

  Value& sum_of(Output forward);
  void differentiate(Node& node);
  void differentiate_rows(Node& node, const Value& slices);

  const Activity& activity_;
  Settings settings_;
  OuterSum outer_sum_;
  absl::flat_hash_map<Output, Terms> terms_;
  absl::flat_hash_set<Output> continued_;
  std::vector<Output> sliced_;
  RowBuilder rows_;
};

/// A gradient of zero for a forward value, dense or an array.
Value zero_gradient(Output forward);

}  // namespace runnel::internal
