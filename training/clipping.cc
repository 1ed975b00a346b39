#include "runnel/training/clipping.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/sparse/indexed_slices.h"

namespace runnel {
namespace {

Value sum_of_squares(const Operand& x) {
  return reduce_sum(square(x.value().is_slices() ? Operand(x.value().values()) : x));
}

}  // namespace

Value global_norm(const Values& values, SourceLine line) {
  Operands sums;
  for (const Value& value : values) {
    if (value) sums.emplace_back(sum_of_squares(Operand(value, line)));
  }
  internal::blaming("global_norm", line, [&] {
    if (sums.empty()) fail("There is nothing to take the norm of: every value is None.");
  });
  return sqrt(add_n(sums));
}

Clipped clip_by_global_norm(const Values& values, const Operand& clip_norm, SourceLine line) {
  const Value norm = global_norm(values, line);
  // The last term is NaN if the norm is infinite, and otherwise zero.
  const Value scale = clip_norm / maximum(norm, clip_norm) + norm * 0;
  Clipped clipped = {{}, norm};
  for (const Value& value : values) {
    clipped.values.push_back(value ? scalar_mul(scale, value) : value);
  }
  return clipped;
}

Value clip_by_norm(const Operand& x, const Operand& clip_norm) {
  const Value norm = sqrt(sum_of_squares(x));
  return scalar_mul(clip_norm / maximum(norm, clip_norm), x);
}

}  // namespace runnel
