// A chain of nodes that runs as one pass over tiles of rows, each of which stays in the cache. This
// is what makes the arithmetic of an LSTM or GRU cell, or a user's own, one kernel.
#pragma once

#include <optional>
#include <vector>

#include "runnel/core/access.h"
#include "runnel/core/op.h"
#include "runnel/kernels/dense/elementwise.h"

namespace runnel::internal {

/// The most inputs and outputs, summed over its members, that a chain may have.
inline constexpr int kMostFusedValues = 192;
/// The most that its weights may take together. Every tile reads them, so they must stay in cache.
inline constexpr int64_t kMostFusedWeightBytes = 256 << 10;

/// What a node does to the rows of its operands, whose last axis is a row.
enum class RowRole {
  map,      // An elementwise op.
  sum,      // An AddN, which does not broadcast.
  product,  // Multiplies each row by a packed weight, and perhaps adds to it.
  split,    // Cuts each row into parts.
  concat,   // Joins rows.
  keep,     // A SumToShape that is expected to have nothing to sum.
  measure,  // A Shape, which then does not force its operand to be stored.
};

/// Nothing for a node that cannot be in a chain.
std::optional<RowRole> row_role(const Node& node);
/// Whether what is known of the node lets one pass compute it.
bool is_fusable(const Node& node);
/// Whether this input of a node that has a role holds rows, rather than an axis, sizes or a weight.
bool holds_rows(const Node& node, int input);
/// The size of a product's weight; 0 for any other role.
int64_t weight_bytes(const Node& node);
/// Whether the operand may have all the rows of a result of this shape.
bool may_have_all_rows(const Shape& operand, const Shape& result);

/// The members of a fused node. Values are numbered: its inputs, then each member's results.
struct Chain {
  struct Link {
    const Node* node = nullptr;
    RowRole role = RowRole::map;
    kernels::RowFunction function = nullptr;
    std::vector<Access::Input> inputs;
    std::vector<int> operands;  // The inputs that hold rows.
    int axis = 0;               // Which input that is, for a split or a concat.
    int first_result = 0;
    int result_count = 0;
  };

  /// Gives `results` of `members`, which are fusable and in running order.
  Chain(const std::vector<Node*>& members, const std::vector<Output>& results);

  std::vector<Output> inputs;  // As they were when it was made.
  std::vector<Link> links;
  std::vector<DType> dtypes;    // By value.
  std::vector<int> output_of;   // By value; -1 if it is not an output.
  std::vector<int> last_user;   // By value; the position of a link.
  std::vector<int> outputs;     // The value of each output.
  std::vector<int> row_inputs;  // The inputs that hold rows.
  bool changes_widths = false;
  bool has_products = false;
};

}  // namespace runnel::internal
