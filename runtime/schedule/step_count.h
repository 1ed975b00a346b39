#pragma once

#include <optional>
#include <vector>

#include "runnel/runtime/plan.h"

namespace runnel::internal {

/// What each step of a loop adds to `counter`: 1 for the number of the iteration, a constant for a
/// variable that is counted up or down, and otherwise 0.
int64_t increment_of(const Node& loop, Output counter);

/// Whether an index is known to have another value in each step of the loop.
bool never_repeats(const Node& loop, Output index);

/// Tells how many steps a loop will take, if its condition only compares counters with limits.
class StepCount {
 public:
  /// `slot_of` gives the slot of a value.
  StepCount(const Node& loop, absl::FunctionRef<int(Output)> slot_of);

  bool is_known() const { return !bounds_.empty(); }
  bool counts_down() const { return is_known() && bounds_[0].increment < 0; }
  /// For a loop that is about to take its first step. Nothing if a counter would overflow.
  std::optional<int64_t> steps(const Tensor* slots) const;

 private:
  /// The loop goes on while the counter has not reached the limit.
  struct Bound {
    int counter;  // A slot, or -1 for the number of the iteration.
    int limit;
    int64_t increment;
  };

  std::vector<Bound> bounds_;
};

}  // namespace runnel::internal
