// What other ops' gradient rules need of slicing.
#pragma once

#include "runnel/core/value.h"

namespace runnel::internal {

/// `sum` with `term` added at the scalar `index` of `axis`, in place if nothing else needs `sum`.
Value add_at_index(const Value& sum, int axis, const Value& index, const Value& term);

}  // namespace runnel::internal
