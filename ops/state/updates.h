// TensorFlow's ResourceApply* and ResourceSparseApply* ops, which optimizers are built from.
#pragma once

#include "runnel/core/operand.h"
#include "runnel/kernels/dense/updates.h"

namespace runnel::internal {

/// An operation that updates `targets`, a variable and its slots, by a rule. Literal `settings`
/// take the variable's type. The gradient is dense or, for a rule that has a sparse op, slices.
Value add_update(kernels::UpdateRule rule, const std::vector<Value>& targets,
                 const Operands& settings, const Value& gradient, Attrs attrs = {});

}  // namespace runnel::internal
