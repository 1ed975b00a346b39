#include "runnel/ops/math/norms.h"

#include "runnel/ops/array/basic.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel::internal {

Norm::Norm(absl::FunctionRef<Value(const Value&)> sum_of_squares) {
  const Value plain = stop_gradient(sum_of_squares(Value()));
  const double tiny = plain.dtype() == float32 ? 0x1p-80 : 0x1p-640;
  const Value one = plain.graph().constant(1, plain.dtype());
  unit = where(is_inf(plain), tiny, where(plain < tiny, 1 / tiny, one));
  squares = sum_of_squares(unit);
}

Value Norm::value() const { return sqrt(squares) / unit; }

Shrinking::Shrinking(const Norm& norm, const Operand& limit) {
  const Value is_kept = (sqrt(norm.squares) < norm.unit * limit) | equal(norm.squares, 0);
  first = where(is_kept, 1, norm.unit);
  // The root is never taken of 0, where its derivatives are infinite.
  second = where(is_kept, 1, limit / sqrt(where(is_kept, 1, norm.squares)));
}

}  // namespace runnel::internal
