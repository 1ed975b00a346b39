// Not part of the API. Euclidean norms whose squares neither overflow nor underflow.
#pragma once

#include "absl/functional/function_ref.h"
#include "runnel/core/operand.h"

namespace runnel::internal {

/// The norm is sqrt(squares) / unit.
struct Norm {
  /// `sum_of_squares(unit)` must sum the squares of the elements times `unit`, or of the elements
  /// themselves if that is None. Its result must broadcast to the elements.
  explicit Norm(absl::FunctionRef<Value(const Value& unit)> sum_of_squares);

  Value value() const;

  Value unit;  // A power of two, which is 1 unless the elements are huge or tiny.
  Value squares;
};

/// Multiplying by `first` and then by `second` brings a norm down to a limit. Both are 1 if it is
/// below that already. Their product alone might underflow.
struct Shrinking {
  Shrinking(const Norm& norm, const Operand& limit);

  Value first, second;
};

}  // namespace runnel::internal
