// Writing by index: the inverses of gathering.
#pragma once

#include "runnel/core/operand.h"

namespace runnel {

// Row i of the result combines the slices of `data` whose id is i. The shape of `segment_ids`
// starts that of `data`. Slices with a negative id are dropped.

Value unsorted_segment_sum(const Operand& data, const Operand& segment_ids,
                           const Operand& num_segments);
/// Floats only. An empty segment gives 0.
Value unsorted_segment_mean(const Operand& data, const Operand& segment_ids,
                            const Operand& num_segments);
Value unsorted_segment_prod(const Operand& data, const Operand& segment_ids,
                            const Operand& num_segments);
/// An empty segment gives the type's lowest finite number; for the minimum, its highest.
Value unsorted_segment_max(const Operand& data, const Operand& segment_ids,
                           const Operand& num_segments);
Value unsorted_segment_min(const Operand& data, const Operand& segment_ids,
                           const Operand& num_segments);

// The same for a sorted vector of ids, none negative. The result's last row is that of the last
// id. An empty segment gives 0, or 1 for the product.

Value segment_sum(const Operand& data, const Operand& segment_ids);
Value segment_mean(const Operand& data, const Operand& segment_ids);
Value segment_prod(const Operand& data, const Operand& segment_ids);
Value segment_max(const Operand& data, const Operand& segment_ids);
Value segment_min(const Operand& data, const Operand& segment_ids);

/// The inverse of `gather_nd`: zeros of `shape`, with `updates` added at `indices`.
Value scatter_nd(const Operand& indices, const Operand& updates, const Operand& shape);

/// `x` with `updates` added at `indices`, which are as in `gather_nd`. If nothing else needs `x`,
/// it is updated in place and the cost is that of `updates` alone.
Value tensor_scatter_nd_add(const Operand& x, const Operand& indices, const Operand& updates);
/// The same for whole rows: `rows[i]` is added to the row `indices[i]`.
Value index_add(const Operand& x, const Operand& indices, const Operand& rows);
/// As `tensor_scatter_nd_add`, but `updates` replace what is there. Of repeats, the last wins.
Value tensor_scatter_nd_update(const Operand& x, const Operand& indices, const Operand& updates);

}  // namespace runnel
