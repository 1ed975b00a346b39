#pragma once

#include "runnel/runtime/plan.h"

namespace runnel::internal {

/// Runs a plan's steps on its slots. An error is thrown with the op's name and line, and leaves
/// values in the slots.
void execute(const Steps& steps, Tensor* slots, const Device& device);

}  // namespace runnel::internal
