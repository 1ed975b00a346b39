#pragma once

#include <atomic>
#include <span>

#include "runnel/runtime/plan.h"

namespace runnel::internal {

/// Runs a plan's steps on its slots. An error is thrown with the op's name and line, and leaves
/// values in the slots.
void execute(std::span<const Step> steps, Tensor* slots, const Device& device);

/// Rethrows the current exception as an Error of this node, unless it has its node already.
[[noreturn]] void blame(const Node& node);

/// Stops the loops that run side by side, once one of them has failed.
struct Abandonment {
  void check() const {
    if (has_failed.load(std::memory_order_relaxed)) fail("Another loop has failed.");
  }

  std::atomic<bool> has_failed = false;
};

}  // namespace runnel::internal
