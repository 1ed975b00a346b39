#include "runnel/training/decay.h"

#include <numbers>

#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

struct Decay {
  Value rate;
  Value periods;  // In float64, which holds a step exactly.
};

Decay start_decay(const char* name, const Operand& rate, const Operand& step, int64_t decay_steps) {
  const std::vector<Value> in = dense_inputs(name, {rate, step});
  if (decay_steps < 1) {
    refuse(in[0].graph(), name,
           to_string("decay_steps must be positive, but is ", decay_steps, "."));
  }
  return {is_float(in[0].dtype()) ? in[0] : cast(in[0], float32),
          cast(in[1], float64) / decay_steps};
}

}  // namespace

Value exponential_decay(const Operand& learning_rate, const Operand& step, int64_t decay_steps,
                        double decay_rate, bool staircase) {
  const auto [rate, periods] = start_decay("exponential_decay", learning_rate, step, decay_steps);
  return rate * cast(pow(decay_rate, staircase ? floor(periods) : periods), rate.dtype());
}

Value cosine_decay(const Operand& learning_rate, const Operand& step, int64_t decay_steps,
                   double alpha) {
  const auto [rate, periods] = start_decay("cosine_decay", learning_rate, step, decay_steps);
  const Value left = (1 + cos(minimum(periods, 1) * std::numbers::pi)) / 2;
  return rate * cast(left * (1 - alpha) + alpha, rate.dtype());
}

}  // namespace runnel
