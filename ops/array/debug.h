// Ops that look at values while a graph runs. In a loop's body or a cond's branch they run whenever
// that does. Elsewhere they run if they are fetched or depended on.
#pragma once

#include <string>

#include "runnel/core/graph.h"

namespace runnel {

/// An operation that writes its items on one line of standard error, with spaces between them and
/// long tensors elided: `print({"step", i})`.
Value print(const Operands& items);

/// An operation that fails the run with INVALID_ARGUMENT, showing `items`, unless the bool scalar
/// `condition` holds.
Value assert_that(const Operand& condition, const Operands& items = {});

/// `x`, but the run fails with this message if it holds a NaN or an infinity.
Value check_numerics(const Operand& x, const std::string& message);

}  // namespace runnel
