// Loops over the first axis of a value. Each calls its function once, to build the loop's body.
#pragma once

#include <functional>
#include <optional>

#include "runnel/core/operand.h"

namespace runnel {

/// Gives the next accumulator, which must keep its dtype and shape.
using Accumulate = std::function<Value(Value accumulator, Value element)>;

/// The results of `function` on each row, stacked. They have the rows' dtype, unless one is given.
Value map_fn(const std::function<Value(Value)>& function, const Operand& elements,
             std::optional<DType> dtype = {});

/// The last accumulator, going from the first row or from the last. With no `initial` value, the
/// row met first serves as one, and there must be such a row.
Value foldl(const Accumulate& function, const Operand& elements, const Value& initial = {});
Value foldr(const Accumulate& function, const Operand& elements, const Value& initial = {});

struct ScanOptions {
  /// As for `foldl`.
  Value initial = {};
  /// Starts from the last row. The results are still in the order of the rows.
  bool reverse = false;
};

/// The accumulator after each row, stacked.
Value scan(const Accumulate& function, const Operand& elements, const ScanOptions& options = {});

}  // namespace runnel
