#include "runnel/control_flow/passing.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/support/add_op.h"

namespace runnel::internal {

Value passed_value(Graph& graph, const char* op_name, const Operand& operand) {
  if (operand.graph() == nullptr) return graph.constant(operand);
  const Value& value = operand.value();
  if (value && !value.is_dense()) return value;
  return dense_input(op_name, operand);
}

Value conform(const Value& value, const Value& like, const char* op_name, const std::string& what) {
  if (value.is_slices() && like.is_dense() && value.dtype() == like.dtype()) {
    return dense_input(op_name, value);
  }
  if (value.kind() != like.kind() || value.parts().size() != like.parts().size() ||
      (value.kind() != Value::Kind::operation && value.dtype() != like.dtype())) {
    refuse(value.graph(), op_name,
           to_string(what, " must have one kind and dtype, but are ", like, " and ", value, "."));
  }
  if (!value.is_slices()) return value;
  return indexed_slices(cast(value.indices(), like.indices().dtype()), value.values(),
                        cast(value.dense_shape(), like.dense_shape().dtype()))
      .with_origin(value.origin());
}

Value take_outputs(Node& owner, int& next, const Value& like) {
  if (like.kind() == Value::Kind::operation) return {like.kind(), {owner.output()}};
  std::vector<Output> parts;
  while (parts.size() < like.parts().size()) parts.push_back(owner.output(next++));
  return Value(like.kind(), std::move(parts)).with_origin({like.origin().gather, &owner});
}

void require_predicate(const Value& predicate, const char* op_name) {
  if (!predicate.is_dense() || predicate.dtype() != boolean ||
      !predicate.shape().compatible_with({})) {
    refuse(predicate.graph(), op_name,
           to_string("The condition must be a bool scalar, but is ", predicate, "."));
  }
}

}  // namespace runnel::internal
