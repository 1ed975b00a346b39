#include "runnel/ops/state/categorical.h"

#include <limits>

#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/math/bins.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/state/random.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {

Value internal::classes_at(const Value& logits, const Value& shares) {
  const Value finite = where(is_finite(logits), logits, -std::numeric_limits<double>::infinity());
  const Value weights = exp(finite - reduce_max(finite, 1, {.keepdims = true}));
  const Value sums = cumsum(cast(weights, float64), 1);
  return searchsorted(sums, shares * subscript(sums, {Range{}, -1, NewAxis{}}), Side::right);
}

Value random_categorical(const Operand& logits, const Operand& num_samples,
                         std::optional<int64_t> seed) {
  const std::vector<Value> in = dense_inputs("random_categorical", {logits, num_samples});
  const Value shares = random_uniform(in[0].graph(), {dim(in[0], 0), cast(in[1], int32)}, 0, 1,
                                      {.dtype = float64, .seed = seed});
  return cast(internal::classes_at(in[0], shares), int64);
}

}  // namespace runnel
