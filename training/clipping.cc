#include "runnel/training/clipping.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/norms.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/sparse/indexed_slices.h"

namespace runnel {
namespace {

Value sum_of_squares(const Operand& x, const Value& unit) {
  const Operand elements = x.value().is_slices() ? Operand(x.value().values()) : x;
  return reduce_sum(unit ? square(elements * unit) : square(elements));
}

internal::Norm norm_of(const Values& values, SourceLine line) {
  return internal::Norm([&](const Value& unit) {
    Operands sums;
    for (const Value& value : values) {
      if (value) sums.emplace_back(sum_of_squares(Operand(value, line), unit));
    }
    internal::blaming("global_norm", line, [&] {
      if (sums.empty()) fail("There is nothing to take the norm of: every value is None.");
    });
    return add_n(sums);
  });
}

}  // namespace

Value global_norm(const Values& values, SourceLine line) { return norm_of(values, line).value(); }

Clipped clip_by_global_norm(const Values& values, const Operand& clip_norm, SourceLine line) {
  const internal::Norm norm = norm_of(values, line);
  const internal::Shrinking shrinking(norm, clip_norm);
  // The last term is NaN if an element is infinite, and otherwise zero.
  const Value second = shrinking.second + norm.squares * 0;
  Clipped clipped = {{}, norm.value()};
  for (const Value& value : values) {
    clipped.values.push_back(value ? scalar_mul(second, scalar_mul(shrinking.first, value))
                                   : value);
  }
  return clipped;
}

Value clip_by_norm(const Operand& x, const Operand& clip_norm) {
  const internal::Norm norm([&](const Value& unit) { return sum_of_squares(x, unit); });
  const internal::Shrinking shrinking(norm, clip_norm);
  return scalar_mul(shrinking.second, scalar_mul(shrinking.first, x));
}

}  // namespace runnel
