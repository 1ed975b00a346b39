// Learning rates that fall with a step count, such as `MinimizeOptions::global_step`.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

/// learning_rate * pow(decay_rate, step / decay_steps). With `staircase`, that power is rounded
/// down.
Value exponential_decay(const Operand& learning_rate, const Operand& step, int64_t decay_steps,
                        double decay_rate, bool staircase = false);

/// Follows half a cosine from `learning_rate` down to `alpha` times that, which it reaches at
/// `decay_steps` and then keeps.
Value cosine_decay(const Operand& learning_rate, const Operand& step, int64_t decay_steps,
                   double alpha = 0);

}  // namespace runnel
