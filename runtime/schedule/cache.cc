#include "runnel/runtime/schedule/cache.h"

#include "runnel/kernels/dense/array.h"

namespace runnel::internal {
namespace {

using kernels::Array;

Shape observed_shape(Fact::Kind kind, const Tensor& held) {
  if (kind == Fact::Kind::shape) return held.shape();
  if (kind == Fact::Kind::row_shape) return held.rank() > 0 ? held.shape().slice(1) : Shape::any();
  return Array::of(held).is_ragged() ? Fact::kRagged : Array::of(held).common_shape();
}

Tensor observed_value(Fact::Kind kind, const Tensor& held) {
  if (kind == Fact::Kind::value) return held;
  return Array::of(held).repeats_one_element() ? Array::of(held).find(0) : Tensor();
}

bool is_of_value(Fact::Kind kind) {
  return kind == Fact::Kind::value || kind == Fact::Kind::repeated_element;
}

}  // namespace

Fact Fact::observe(Kind kind, int slot, const Tensor* slots) {
  if (!is_of_value(kind)) return {kind, slot, observed_shape(kind, slots[slot])};
  const Tensor value = observed_value(kind, slots[slot]);
  return {kind, slot, {}, value.has_value() ? value.clone() : value};
}

bool Fact::holds(const Tensor* slots) const {
  if (!is_of_value(kind)) return shape == observed_shape(kind, slots[slot]);
  const Tensor now = observed_value(kind, slots[slot]);
  return now.has_value() == value.has_value() && (!now.has_value() || now == value);
}

}  // namespace runnel::internal
