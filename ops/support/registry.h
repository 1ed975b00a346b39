// The ops that a saved graph can name.
#pragma once

#include <string_view>
#include <vector>

#include "runnel/core/op.h"
#include "runnel/ops/support/traits.h"

// The families. Each one's source ends with a function of this name, which lists its ops.
// clang-format off
#define RUNNEL_FAMILIES(F)                                                                       \
  F(basic_ops) F(debug_ops) F(shape_ops) F(layout_ops) F(joining_ops) F(slicing_ops)             \
  F(gather_ops) F(selection_ops) F(space_to_batch_ops) F(arithmetic_ops) F(function_ops)         \
  F(trigonometry_ops) F(logic_ops) F(reduction_ops) F(segment_ops) F(bin_ops) F(matmul_ops)      \
  F(nn_ops) F(convolution_ops) F(ctc_ops) F(edit_distance_ops) F(sparse_ops) F(sparse_math_ops)  \
  F(serialize_sparse_ops) F(ragged_ops) F(variable_ops) F(optimizer_ops) F(random_ops)           \
  F(sampler_ops) F(string_ops)
// clang-format on

namespace runnel::internal {

#define RUNNEL_DECLARE(family) OpList family();
RUNNEL_FAMILIES(RUNNEL_DECLARE)
#undef RUNNEL_DECLARE

}  // namespace runnel::internal
