// Not part of the API. What every optimizer's `minimize` shares.
#pragma once

#include <vector>

#include "runnel/training/optimizers.h"

namespace runnel::internal {

/// Applies the limits that `options` sets, if any. `pairs` must not be empty.
void clip_gradients(std::vector<GradientAndVariable>& pairs, const MinimizeOptions& options);

}  // namespace runnel::internal
