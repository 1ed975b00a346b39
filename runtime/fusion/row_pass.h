// Runs a chain over tiles of rows, with the same bits as its members would give.
#pragma once

#include "runnel/runtime/fusion/row_layout.h"

namespace runnel::internal {

/// Computes the rows in [first, last) of the outputs. `tensors` points to the elements of the
/// chain's inputs and then its outputs, and `scratch` to `layout.scratch_bytes` of aligned memory.
void compute_rows(const RowLayout& layout, std::byte* const* tensors, int64_t first, int64_t last,
                  std::byte* scratch);

}  // namespace runnel::internal
