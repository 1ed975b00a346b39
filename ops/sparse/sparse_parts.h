// To a node, a SparseTensor is three inputs or outputs: indices, values and dense shape. These
// functions go between the whole and the parts, for builders, shape rules and kernels.
#pragma once

#include "runnel/core/data.h"
#include "runnel/core/op.h"
#include "runnel/core/operand.h"

namespace runnel::internal {

/// The operand's value. Throws, naming `op_name`, unless it is of this kind.
const Value& require_kind(std::string_view op_name, const Operand& operand, Value::Kind kind);
/// The parts of each sparse operand in turn, and then `others`.
Operands sparse_operands(std::string_view op_name, const Operands& sparse,
                         const Operands& others = {});
/// The sparse value whose parts are the first three of `parts`.
Value assemble_sparse(const std::vector<Value>& parts);
/// Integers as int64. `graph` receives them if they are literals.
Value as_int64(Graph& graph, std::string_view op_name, const Operand& integers);

/// What is known of a SparseTensor before the graph runs.
struct SparseType {
  /// From the types of its parts. Throws if they do not agree.
  static SparseType of(const Type& indices, const Type& values, const Type& dense_shape);
  static SparseType of(const Node& node, int first_input) {
    return of(node.input(first_input), node.input(first_input + 1), node.input(first_input + 2));
  }
  Types parts() const;

  DType dtype;
  int64_t entries;
  Shape shape;
};

inline SparseTensor sparse_input(const KernelContext& context, int first) {
  return {context.input(first), context.input(first + 1), context.input(first + 2)};
}

inline void set_sparse_output(KernelContext& context, const SparseTensor& sparse) {
  context.output(0) = sparse.indices();
  context.output(1) = sparse.values();
  context.output(2) = sparse.dense_shape();
}

/// 0, 1, ... for each row of a forward value, as int64. An op that only moves rows, if run on
/// these, says where each of its results came from: that is how such ops are differentiated.
Value row_numbers(const Value& forward);

}  // namespace runnel::internal
