#include "runnel/control_flow/tensor_array.h"

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

// The array that this one was made from by writes, in loops too.
Output before_writes(Output array) {
  while (true) {
    const Node& node = *array.node;
    if (node.op == &internal::kArrayPut || node.op == &internal::kIdentity) {
      array = node.inputs[0];
    } else if (node.op == &internal::kWhile && array.index < internal::variable_count(node) &&
               before_writes(node.blocks[1]->results[array.index]) ==
                   node.blocks[0]->parameters[array.index]) {
      array = node.inputs[array.index];
    } else {
      return array;
    }
  }
}

// The array's size as it was made with, if it cannot grow; otherwise None.
Value fixed_size(const Value& array) {
  const Node& origin = *before_writes(array.output()).node;
  if (origin.op != &internal::kArrayNew || origin.attr<bool>("dynamic_size")) return {};
  return Value(origin.inputs[0]);
}

// Notes the caller's line, and runs `build`.
template <class Build>
Value at_line(const Value& array, const char* method, SourceLine line, Build build) {
  return internal::blaming(method, line, [&] {
    Access::state(array.graph()).set_line(line);
    return build();
  });
}

// An index or a vector of them, checked now if its rank is known and in the run otherwise.
Operand of_rank(const Operand& indices, int rank) {
  indices.shape().with_rank(rank, rank == 0 ? "the index" : "the indices");
  if (indices.shape().has_rank()) return indices;
  return ensure_shape(indices, Shape::of_rank(rank));
}

}  // namespace

TensorArray::TensorArray(Graph& graph, DType dtype, const Operand& size,
                         const TensorArrayOptions& options, SourceLine line) {
  Access::state(graph).set_line(line);
  Value::operator=(internal::array_new(graph, dtype, size, options));
}

TensorArray::TensorArray(const Value& value, SourceLine line) : Value(value) {
  internal::blaming("TensorArray", line, [&] {
    if (!value.is_array()) fail("Expected a TensorArray, but got ", value, ".");
  });
}

Value TensorArray::read(const Operand& index, SourceLine line) const {
  return at_line(*this, "TensorArray::read", line,
                 [&] { return internal::array_get(*this, of_rank(index, 0)); });
}

Value TensorArray::gather(const Operand& indices, SourceLine line) const {
  return at_line(*this, "TensorArray::gather", line,
                 [&] { return internal::array_get(*this, of_rank(indices, 1)); });
}

Value TensorArray::stack(SourceLine line) const {
  return at_line(*this, "TensorArray::stack", line, [&] {
    const Value size = fixed_size(*this);
    const Value stacked = internal::array_stack(*this);
    const std::optional<int64_t> count = size ? size.output().type().as_index() : std::nullopt;
    return count >= 0 ? ensure_shape(stacked, Shape{*count} + shape()) : stacked;
  });
}

Value TensorArray::concat(SourceLine line) const {
  return at_line(*this, "TensorArray::concat", line,
                 [&] { return internal::array_concat(*this)[0]; });
}

Value TensorArray::size(SourceLine line) const {
  return at_line(*this, "TensorArray::size", line,
                 [&] { return add_op(internal::kArraySize, {output()}); });
}

TensorArray TensorArray::write(const Operand& index, const Operand& value, SourceLine line) const {
  return at_line(*this, "TensorArray::write", line,
                 [&] { return internal::array_put(*this, of_rank(index, 0), value); });
}

TensorArray TensorArray::scatter(const Operand& indices, const Operand& value,
                                 SourceLine line) const {
  return at_line(*this, "TensorArray::scatter", line,
                 [&] { return internal::array_put(*this, of_rank(indices, 1), value); });
}

TensorArray TensorArray::unstack(const Operand& value, SourceLine line) const {
  return at_line(*this, "TensorArray::unstack", line, [&] {
    const Value rows =
        dense_inputs("TensorArray::unstack", {output(), Access::as(value, dtype())})[1];
    rows.shape().require_rank_at_least(1, "the value to unstack");
    return internal::array_put(*this, range(dim(rows, 0)), rows);
  });
}

TensorArray TensorArray::split(const Operand& value, const Operand& lengths,
                               SourceLine line) const {
  return at_line(*this, "TensorArray::split", line, [&] {
    return add_op(internal::kArraySplit, {output(), Access::as(value, dtype()), lengths});
  });
}

}  // namespace runnel
