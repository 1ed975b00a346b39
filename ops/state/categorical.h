#pragma once

#include "runnel/core/value.h"

namespace runnel::internal {

/// For each row of logits, the classes at which its distribution reaches the float64 `shares`, as
/// int32. A logit that is not finite has no share.
Value classes_at(const Value& logits, const Value& shares);

}  // namespace runnel::internal
