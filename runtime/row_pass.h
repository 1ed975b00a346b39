// Runs a fused chain over tiles of rows.
#pragma once

#include <vector>

#include "runnel/kernels/elementwise.h"
#include "runnel/runtime/fused_op.h"

namespace runnel::internal {

/// The members of a fused node. Values are numbered: its inputs, then each member's results.
struct Chain {
  struct Link {
    const Node* node = nullptr;
    RowRole role = RowRole::map;
    kernels::RowFunction function = nullptr;
    std::vector<KernelContext::Input> inputs;
    std::vector<int> operands;  // The inputs that hold rows.
    int axis = 0;               // Which input that is, for a split or a concat.
    int first_result = 0;
    int result_count = 0;
  };

  std::vector<Link> links;
  std::vector<DType> dtypes;    // By value.
  std::vector<int> output_of;   // By value; -1 if it is not an output.
  std::vector<int> outputs;     // The value of each output.
  std::vector<int> row_inputs;  // The fused node's inputs that hold rows.
  bool changes_widths = false;
};

/// Computes the outputs, with the same bits as the members would. Returns false, having changed no
/// input, unless each operand has all the rows or just one, and widths fit without an error.
bool run_in_one_pass(const Chain& chain, KernelContext& context);

}  // namespace runnel::internal
