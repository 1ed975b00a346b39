#include "runnel/ops/sparse/sparse_parts.h"

#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/add_op.h"

namespace runnel::internal {

const Value& require_kind(std::string_view op_name, const Operand& operand, Value::Kind kind) {
  const Value& value = operand.value();
  if (value.kind() == kind) return value;
  const std::string message =
      to_string("Expected a ", kind == Value::Kind::sparse ? "SparseTensor" : "RaggedTensor",
                ", but got ", value ? to_string(value) : "a dense tensor", ".");
  if (operand.graph() != nullptr) refuse(*operand.graph(), op_name, message);
  fail(op_name, ": ", message);
}

Operands sparse_operands(std::string_view op_name, const Operands& sparse, const Operands& others) {
  Operands all;
  for (const Operand& operand : sparse) {
    for (const Output part : require_kind(op_name, operand, Value::Kind::sparse).parts()) {
      all.emplace_back(part);
    }
  }
  all.insert(all.end(), others.begin(), others.end());
  return all;
}

Value assemble_sparse(const std::vector<Value>& parts) {
  return {Value::Kind::sparse, {parts[0].output(), parts[1].output(), parts[2].output()}};
}

Value as_int64(Graph& graph, std::string_view op_name, const Operand& integers) {
  const Value dense = integers.graph() != nullptr    ? dense_input(op_name, integers)
                      : Access::is_literal(integers) ? graph.constant(integers, int64)
                                                     : graph.constant(integers);
  if (!is_index(dense.dtype())) {
    refuse(graph, op_name, to_string("Expected int32 or int64, but got ", dense, "."));
  }
  return dense.dtype() == int64 ? dense : cast(dense, int64);
}

SparseType SparseType::of(const Type& indices, const Type& values, const Type& dense_shape) {
  if (indices.dtype != int64 || dense_shape.dtype != int64) {
    fail("A SparseTensor's indices and dense_shape must be int64, but got ", indices.dtype, " and ",
         dense_shape.dtype, ".");
  }
  const Shape listed = indices.shape.with_rank(2, "a SparseTensor's indices");
  const Shape wanted = values.shape.with_rank(1, "a SparseTensor's values") +
                       dense_shape.shape.with_rank(1, "a SparseTensor's dense_shape");
  if (!listed.compatible_with(wanted)) {
    fail("A SparseTensor needs indices of shape (n, rank), values of shape (n,) and a dense_shape ",
         "of shape (rank,), but got ", listed, ", ", values.shape, " and ", dense_shape.shape, ".");
  }
  const Shape sizes = listed.merge(wanted);
  return {values.dtype, sizes[0], dense_shape.as_shape().merge(Shape::of_rank(sizes[1]))};
}

Types SparseType::parts() const {
  Types types = {{int64, {entries, shape.rank()}}, {dtype, {entries}}, {int64, {shape.rank()}}};
  if (shape.has_rank()) types[2].sizes = shape;
  return types;
}

Value row_numbers(const Value& forward) { return range(subscript(shape_of(forward, int64), {0})); }

}  // namespace runnel::internal
