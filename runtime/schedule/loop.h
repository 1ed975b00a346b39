#pragma once

#include "runnel/runtime/executor.h"
#include "runnel/runtime/profiling.h"
#include "runnel/runtime/schedule/cache.h"
#include "runnel/runtime/schedule/step_count.h"

namespace runnel::internal {

/// Runs a loop as a schedule. Safe to share between threads.
class LoopRunner {
 public:
  LoopRunner(const Node& loop, StepCount count, bool may_split, ProfileEntry profile);

  /// Takes a loop whose condition has held once, and whose hoisted steps have run. Runs all its
  /// steps, leaves its variables and histories in their slots, and returns the number of steps.
  /// Returns nothing, having done nothing, if the loop does not suit a schedule.
  std::optional<int64_t> run(const LoopPlan& loop, Tensor* slots, const Device& device,
                             const Abandonment* abandonment);

  struct Compiled;

 private:
  StepCount count_;
  bool may_split_;
  bool sums_products_;
  ProfileEntry profile_;
  ScheduleCache<Compiled> cache_;
};

}  // namespace runnel::internal
