#include "runnel/core/value.h"

namespace runnel {

Value::Value(Output output)
    : kind_(output.type().array_depth > 0 ? Kind::array : Kind::dense), parts_{output} {}

Output Value::output() const {
  if (!has_value()) {
    fail("This Value is None. It was never assigned, or it is the gradient of something that the ",
         "result does not depend on.");
  }
  return is_sparse() || is_slices() ? parts_[1] : parts_.back();
}

Output Value::typed_output() const {
  if (kind_ == Kind::operation) fail(*this, " is run for its effect, and has no type or shape.");
  return output();
}

Graph& Value::graph() const { return *output().node->graph; }

std::string Value::name() const {
  return kind_ == Kind::operation ? output().node->name : output().name();
}

DType Value::dtype() const { return typed_output().type().dtype; }

Shape Value::shape() const {
  const Shape& stored = typed_output().type().shape;
  if (is_sparse()) return parts_[2].type().as_shape();
  if (is_slices()) return parts_[2].type().as_shape().merge(Shape{unknown} + stored.slice(1));
  if (is_ragged()) {
    const int64_t splits = parts_[0].type().shape.dim(0);
    return Shape{splits > 0 ? splits - 1 : unknown} + Shape::of_rank(ragged_rank()) +
           stored.slice(1);
  }
  return stored;
}

Value Value::sparse_part(int index, const char* what) const {
  if (!is_sparse() && !is_slices()) fail(*this, " has no ", what, ".");
  return Value(parts_[index]);
}

Value Value::indices() const { return sparse_part(0, "indices"); }
Value Value::values() const { return is_ragged() ? Value(output()) : sparse_part(1, "values"); }
Value Value::dense_shape() const { return sparse_part(2, "dense_shape"); }

int Value::ragged_rank() const { return is_ragged() ? static_cast<int>(parts_.size()) - 1 : 0; }

Value Value::row_splits(int level) const {
  if (level < 0 || level >= ragged_rank()) fail(*this, " has no row splits at level ", level, ".");
  return Value(parts_[level]);
}

Value Value::with_origin(Origin origin) const {
  Value value = *this;
  value.origin_ = origin;
  return value;
}

std::ostream& operator<<(std::ostream& out, const Value& value) {
  switch (value.kind()) {
    case Value::Kind::none:
      return out << "None";
    case Value::Kind::operation:
      return out << "Operation(\"" << value.name() << "\")";
    case Value::Kind::dense:
      return out << (value.output().type().is_resource ? "Variable" : "Tensor") << "(\""
                 << value.name() << "\", shape=" << value.shape() << ", dtype=" << value.dtype()
                 << ')';
    case Value::Kind::array:
      return out << "TensorArray(\"" << value.name() << "\", element_shape=" << value.shape()
                 << ", dtype=" << value.dtype() << ')';
    case Value::Kind::sparse:
    case Value::Kind::slices:
      return out << (value.is_sparse() ? "SparseTensor" : "IndexedSlices")
                 << "(indices=" << value.indices() << ", values=" << value.values()
                 << ", dense_shape=" << value.dense_shape() << ')';
    case Value::Kind::ragged:
      out << "RaggedTensor(values=" << value.values();
      for (int level = 0; level < value.ragged_rank(); ++level) {
        out << ", row_splits=" << value.row_splits(level);
      }
      return out << ')';
  }
  return out;
}

}  // namespace runnel
