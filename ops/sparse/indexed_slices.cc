#include "runnel/ops/sparse/indexed_slices.h"

#include <algorithm>

#include "runnel/core/dispatch.h"
#include "runnel/core/graph_state.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/autodiff/sweep.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/sparse/indexed_slices_math.h"
#include "runnel/ops/state/variable_ops.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/dense_conversion.h"

namespace runnel {

Value indexed_slices(const Operand& indices, const Operand& values, const Operand& dense_shape) {
  const std::vector<Value> parts = dense_inputs("indexed_slices", {indices, values, dense_shape});
  Value slices(Value::Kind::slices, {parts[0].output(), parts[1].output(), parts[2].output()});
  internal::blaming("indexed_slices", Access::state(slices.graph()).line, [&] {
    require_index(parts[0].dtype());
    require_number(parts[1].dtype());
    const Shape whole = parts[2].output().type().as_shape();
    whole.require_rank_at_least(1, "the dense shape of IndexedSlices");
    const Shape rows = parts[0].shape().with_rank(1, "the indices") + whole.slice(1);
    parts[1].shape().require_rank_at_least(1, "the values of IndexedSlices");
    if (!parts[1].shape().compatible_with(rows)) {
      fail("IndexedSlices need one row of the dense shape ", whole, " for each index, but got ",
           "indices of shape ", parts[0].shape(), " and values of shape ", parts[1].shape(), ".");
    }
  });
  return slices;
}

Value scalar_mul(const Operand& scalar, const Operand& x) {
  if (x.graph() != nullptr && !scalar.shape().compatible_with({})) {
    refuse(*x.graph(), "scalar_mul", to_string("Expected a scalar, but got ", scalar.shape(), "."));
  }
  if (!x.value().is_slices()) return scalar * x;
  return internal::with_values(x.value(), scalar * x.value().values());
}

Value deduplicate(const Operand& slices) {
  const Value& x = slices.value();
  if (!x.is_slices()) return dense_input("deduplicate", slices);
  const auto [ids, positions] = unique(x.indices());
  const Value rows = unsorted_segment_sum(x.values(), positions, dim(ids, 0));
  return indexed_slices(ids, rows, x.dense_shape()).with_origin(x.origin());
}

Value densify(const Operand& slices) {
  const Value& x = slices.value();
  if (!x.is_slices()) return dense_input("densify", slices);
  return index_add(x.graph().zeros(x.dense_shape(), x.dtype()), x.indices(), x.values());
}

Value map_slices(const std::function<Value(const Value&)>& function, const Operand& x) {
  const Value summed = deduplicate(x);
  const Value rows = summed.is_slices() ? summed.values() : summed;
  const Value mapped = function(rows);
  if (!mapped.is_dense() || !mapped.shape().compatible_with(rows.shape())) {
    refuse(
        rows.graph(), "map_slices",
        to_string("The function must keep the shape ", rows.shape(), ", but gave ", mapped, "."));
  }
  return internal::with_values(summed, dense_input("map_slices", mapped));
}

namespace internal {

bool wants_slices(const Backward& backward, int input) {
  if (!backward.sweep().settings().options.keep_sparse) return false;
  const Node* node = backward.node().inputs[input].node;
  while (!node->inputs.empty() && node->op != &kReadVariable) {
    const RowInputs rows = works_by_rows(*node) ? row_inputs(*node) : moved_inputs(*node);
    if (!rows || rows->empty()) return false;
    node = node->inputs[rows->back()].node;
  }
  return node->op->sources == nullptr;  // The gradient of a loop's variable is dense.
}

Value with_values(const Value& like, const Value& values) {
  std::vector<Output> parts = like.parts();
  parts[like.is_sparse() || like.is_slices() ? 1 : parts.size() - 1] = values.output();
  return Value(like.kind(), std::move(parts)).with_origin(like.origin());
}

Value add_slices(const std::vector<Value>& terms) {
  if (terms.size() == 1) return terms[0];
  const bool wide = std::any_of(terms.begin(), terms.end(),
                                [](const Value& term) { return term.indices().dtype() == int64; });
  std::vector<Value> indices;
  std::vector<Value> values;
  const Value* shaped = terms.data();
  for (const Value& term : terms) {
    if (!term.shape().compatible_with(terms[0].shape())) {
      refuse(term.graph(), "add_n",
             to_string("Cannot add IndexedSlices of the shapes ", terms[0].shape(), " and ",
                       term.shape(), "."));
    }
    indices.push_back(cast(term.indices(), wide ? int64 : int32));
    values.push_back(term.values());
    if (!has_constant_shape(*shaped) && has_constant_shape(term)) shaped = &term;
  }
  return indexed_slices(concat(indices, 0), concat(values, 0), shaped->dense_shape())
      .with_origin(shaped->origin());
}

}  // namespace internal
}  // namespace runnel
