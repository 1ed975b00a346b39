#pragma once

#include "runnel/runtime/plan.h"
#include "runnel/runtime/profiling.h"
#include "runnel/runtime/schedule/cache.h"

namespace runnel::internal {

/// Runs a fused chain as a schedule with no loop, over tiles that stay in cache. Safe to share
/// between threads.
class ChainRunner {
 public:
  /// `results` are the slots that the chain gives to later steps.
  ChainRunner(Slots results, ProfileEntry profile)
      : results_(std::move(results)), profile_(profile) {}

  /// Returns false, having done nothing, if the shapes do not suit a schedule.
  bool run(const Step& chain, Tensor* slots, const Device& device);

  struct Compiled;

 private:
  Slots results_;
  ProfileEntry profile_;
  ScheduleCache<Compiled> cache_;
};

}  // namespace runnel::internal
