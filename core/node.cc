#include "runnel/core/node.h"

#include "runnel/core/elements.h"
#include "runnel/core/op.h"

namespace runnel {

Shape Type::as_shape() const {
  require_index(dtype);
  const int64_t rank = shape.with_rank(1, "a shape")[0];
  if (value.has_value()) return to_partial_shape(value);
  return sizes ? *sizes : Shape::of_rank(rank);
}

std::optional<int64_t> Type::as_index() const {
  if (!is_index(dtype) || shape.rank() != 0) return std::nullopt;
  if (value.has_value()) return index_at(value, 0);
  if (sizes && sizes->is_known()) return (*sizes)[0];
  return std::nullopt;
}

Type Type::without_content() const {
  Type type = *this;
  type.value = Tensor();
  type.sizes.reset();
  return type;
}

std::string Output::name() const { return node->name + ':' + std::to_string(index); }

std::string Node::label() const { return to_string(op->name, " \"", name, '"'); }

}  // namespace runnel
