#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runnel/core/value.h"
#include "runnel/ops/activity.h"

namespace runnel::internal {

/// One pass backwards over a block: it holds the terms of each forward value's gradient, and calls
/// the ops' rules. No term at all stands for zero. New nodes go to the graph's open block.
class Sweep {
 public:
  /// For a value from outside a loop or a branch: the sum that it has there so far, which this
  /// sweep continues. None for other values.
  using OuterSum = std::function<Value(Output)>;

  /// `scope` prefixes the names of the new nodes.
  Sweep(const Activity& activity, std::string scope, OuterSum outer_sum = nullptr)
      : activity_(activity), scope_(std::move(scope)), outer_sum_(std::move(outer_sum)) {}

  const Activity& activity() const { return activity_; }
  const std::string& scope() const { return scope_; }

  /// Adds a dense, sliced or array term. Ignores None, and values that are not active.
  void add(Output forward, const Value& term);
  /// Removes and returns the sum of the terms that are not slices; zeros if there are none.
  Value take_sum(Output forward);
  /// Removes and returns the sum of the terms that are slices, or None.
  Value take_slices(Output forward);
  /// The whole gradient so far, or None. It is slices only if every term is.
  Value total(Output forward);

  /// Applies the rules of the block's nodes, last first.
  void run(const Block& block);

  /// The values that have been given slices, in a fixed order.
  const std::vector<Output>& sliced() const { return sliced_; }

 private:
  struct Terms {
    Value sum;
    std::vector<Value> slices;
  };

  Value& sum_of(Output forward);
  void differentiate(Node& node);

  const Activity& activity_;
  std::string scope_;
  OuterSum outer_sum_;
  absl::flat_hash_map<Output, Terms> terms_;
  absl::flat_hash_set<Output> continued_;
  std::vector<Output> sliced_;
};

/// A gradient of zero for a forward value, dense or an array.
Value zero_gradient(Output forward);

}  // namespace runnel::internal
