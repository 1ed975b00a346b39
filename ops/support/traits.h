// What an op says of itself. Passes, schedules and reports ask this, and never compare names.
#pragma once

#include <optional>
#include <vector>

#include "runnel/core/op.h"
#include "runnel/core/value.h"

namespace runnel::kernels {
struct Layout;
}

namespace runnel::internal {

/// What an op computes, where something outside its family relies on that. Ops with one role take
/// their inputs in the same order.
enum class Role : uint8_t {
  other,
  no_op,
  loop,
  identity,  // Its result is its first input.

  // Elementwise. An op with no special role is `elementwise`; `as_elementwise` finds them all.
  elementwise,
  add,
  subtract,
  multiply,
  less,
  greater,
  logical_and,
  cast,

  add_n,
  sum,
  mean,
  maximum,
  sum_to_shape,
  softmax,
  log_softmax,
  product,        // Of two matrices.
  batch_product,  // Of matrices with axes before them.

  shape,
  count,  // Of a tensor's elements or axes.
  range,
  reshape,
  expand_dims,
  squeeze,
  fill,
  broadcast,
  tile,
  transpose,
  reverse,
  concat,
  split,        // (axis, x)
  split_sizes,  // (x, sizes, axis)
  stack,
  slice,
  add_to_slice,
  gather,
  variable_gather,
  gather_nd,
  sparse_product,
  sparse_pooling,
  unique,
  scatter_add,
  scatter,  // Any other change to listed parts of a tensor.
  segment_sum,
  update_rows,  // Of the variables that are its inputs.
};

/// Positions among a node's inputs, or nothing.
using RowInputs = std::optional<std::vector<int>>;

/// A row is what a position along the first `axes` axes of a value holds. If each row of the node's
/// results needs only the same row of some inputs, and the others whole, this gives the former.
/// Otherwise, or if too little is known of the shapes to tell, it gives nothing.
using RowRule = RowInputs (*)(const Node& node, int axes);

/// For an op that, if `applies`, reads only those rows of the input `table` that `list` names.
struct RowReading {
  int table;
  int list;
  bool (*applies)(const Node&);
  Value (*ids)(const Node&);
  /// Has the node read `rows` instead, where each of its `ids` is at `positions`.
  void (*redirect)(Node&, const Value& rows, const Value& positions);
};

/// For an op whose rows are other rows of its `inputs`, or can be made from their numbers.
struct RowMoving {
  using InputRows = std::function<Value(int input, const Value& ids)>;

  RowInputs (*inputs)(const Node&);
  /// Builds what gathering a vector of valid ids from the result would give.
  Value (*rows)(const Node&, const Value& ids, const InputRows&);
};

struct OpTraits {
  Role role = Role::other;
  RowRule rows = nullptr;
  /// Whether the second input holds positions, which the gradient reads only when it runs.
  bool takes_positions = false;
  /// Whether its sparse results are just wide enough for their entries.
  bool is_tight = false;
  /// For a slice whose input's shape and bounds are known: where its elements lie in that input.
  kernels::Layout (*part)(const Node&) = nullptr;
  const RowReading* reading = nullptr;
  const RowMoving* moving = nullptr;
};

/// For `OpDef::traits`: `.traits = &kTraits<Role::softmax, rows_before_last_axis>`.
template <Role kRole, RowRule kRows = nullptr>
inline constexpr OpTraits kTraits = {kRole, kRows};
template <Role kRole>
inline constexpr OpTraits kTraitsWithPositions = {.role = kRole, .takes_positions = true};
inline constexpr OpTraits kTightTraits = {.is_tight = true};

inline const OpTraits& traits_of(const Node& node) {
  return node.op->traits != nullptr ? *node.op->traits : kTraits<Role::other>;
}
inline Role role_of(const Node& node) { return traits_of(node).role; }

/// The node's `RowRule`, applied. An input whose number of rows is unknown may turn out to be a
/// single row that is broadcast.
RowInputs row_inputs(const Node& node, int axes = 1);

// Rules that several families share.

/// The first input holds rows.
RowInputs rows_of_first(const Node& node, int axes);
/// The same, for an op that works along the last axis, or along those that its second input lists.
RowInputs rows_before_last_axis(const Node& node, int axes);
RowInputs rows_before_listed_axes(const Node& node, int axes);
/// The inputs broadcast together, and those that are not broadcast over the rows hold rows.
RowInputs rows_of_unbroadcast(const Node& node, int axes);
/// The same, of the first `count` inputs.
RowInputs rows_of_first_unbroadcast(const Node& node, int axes, int count);
/// Whether `listed` is known, and leaves out the first `axes` of `rank` axes.
bool spares_first_axes(const Tensor& listed, int rank, int axes);

}  // namespace runnel::internal
