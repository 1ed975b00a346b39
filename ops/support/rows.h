// Ops that work row by row, and computing only some rows of their results. Gradients that stay
// sparse and the pass that sinks gathers are both built on this.
#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runnel/core/value.h"
#include "runnel/ops/support/traits.h"

namespace runnel::internal {

/// Whether the node has one result, and `row_inputs`.
inline bool works_by_rows(const Node& node) { return node.output_count() == 1 && row_inputs(node); }

/// The node's `RowReading`, or null if it has none that applies.
inline const RowReading* row_reading(const Node& node) {
  const RowReading* reading = traits_of(node).reading;
  return reading != nullptr && reading->applies(node) ? reading : nullptr;
}

/// The inputs of the node's `RowMoving`, if it has one that applies.
inline RowInputs moved_inputs(const Node& node) {
  const RowMoving* moving = traits_of(node).moving;
  return moving != nullptr && node.outputs[0].shape.is_known() ? moving->inputs(node) : RowInputs();
}

/// Builds chosen rows of values in the open block, each once.
class RowBuilder {
 public:
  /// `recomputes` says of a row-wise node whether to compute its rows from those of its inputs.
  /// Rows of any other value are gathered from it.
  explicit RowBuilder(std::function<bool(const Node&)> recomputes)
      : recomputes_(std::move(recomputes)) {}

  /// Whether the node is row-wise, and each of its `row_inputs` surely has the result's rows.
  bool is_aligned(const Node& node) { return is_aligned(node, 0); }
  /// The earliest value that is known to have as many rows as this one, if their number is not.
  Output source(Output value) { return source(value, 0); }

  /// What `gather(value, ids)` gives, for a vector of ids.
  Value of(Output value, const Value& ids) { return of(value, ids, 0); }
  /// A node that computes the rows `ids` of the row-wise `node`, given `rows(i)` for each input i
  /// of its `row_inputs`.
  static Node& copy(const Node& node, const Value& ids, const std::function<Value(int)>& rows);

 private:
  bool is_aligned(const Node& node, int depth);
  Output source(Output value, int depth);
  Value of(Output value, const Value& ids, int depth);

  std::function<bool(const Node&)> recomputes_;
  absl::flat_hash_map<Output, Output> sources_;
  absl::flat_hash_map<std::pair<Output, Output>, Output> built_;  // By the value and the ids.
};

}  // namespace runnel::internal
