// The ops that a saved graph can name.
#pragma once

#include <string_view>
#include <vector>

#include "runnel/core/op.h"
#include "runnel/ops/support/traits.h"

// The families. Each one's source ends with a function of this name, which lists its ops.
#define RUNNEL_FAMILIES(FAMILY)                                                        \
  FAMILY(basic_ops)                                                                    \
  FAMILY(debug_ops)                                                                    \
  FAMILY(shape_ops)                                                                    \
  FAMILY(layout_ops)                                                                   \
  FAMILY(joining_ops)                                                                  \
  FAMILY(slicing_ops) FAMILY(gather_ops) FAMILY(selection_ops) FAMILY(arithmetic_ops)  \
      FAMILY(function_ops) FAMILY(logic_ops) FAMILY(reduction_ops) FAMILY(segment_ops) \
          FAMILY(matmul_ops) FAMILY(nn_ops) FAMILY(convolution_ops) FAMILY(ctc_ops)    \
              FAMILY(edit_distance_ops) FAMILY(sparse_ops) FAMILY(sparse_math_ops)     \
                  FAMILY(serialize_sparse_ops) FAMILY(ragged_ops) FAMILY(variable_ops) \
                      FAMILY(optimizer_ops) FAMILY(random_ops) FAMILY(sampler_ops)     \
                          FAMILY(string_ops)

namespace runnel::internal {

#define RUNNEL_DECLARE(family) OpList family();
RUNNEL_FAMILIES(RUNNEL_DECLARE)
#undef RUNNEL_DECLARE

const std::vector<const OpDef*>& all_ops();
/// The op of this name, or null.
const OpDef* find_op(std::string_view name);

}  // namespace runnel::internal
