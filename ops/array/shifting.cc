#include "runnel/ops/array/shifting.h"

#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {

Value roll(const Operand& x, const Operand& shift, const Operand& axis) {
  const std::vector<Value> in = dense_inputs("roll", {x, shift, axis});
  const Value length = subscript(shape(in[0], int64), {in[2]});
  const Value period = maximum(length, 1);
  const Value sources = (range(length) - cast(ensure_shape(in[1], {}), int64) % period) % period;
  return ensure_shape(gather(in[0], sources, in[2]), in[0].shape());
}

Value mirror_pad(const Operand& x, const Operand& paddings, bool symmetric) {
  const std::vector<Value> in = dense_inputs("mirror_pad", {x, paddings});
  const int64_t listed = in[1].shape().rank() > 0 ? in[1].shape()[0] : unknown;
  const int64_t rank = in[0].shape().has_rank() ? in[0].shape().rank() : listed;
  if (rank == unknown) fail_with(absl::StatusCode::kUnimplemented, "mirroring at an unknown rank");
  const Value edges = cast(ensure_shape(in[1], {rank, 2}), int64);
  const Tensor known = edges.output().type().value;
  const int64_t skipped = symmetric ? 0 : 1;
  Value padded = ensure_shape(in[0], Shape::of_rank(rank));
  for (int axis = 0; axis < rank; ++axis) {
    if (known.has_value() && known.row(axis) == Tensor::zeros(int64, {2})) continue;
    const Value length = dim(padded, axis, int64);
    // `slice` refuses a padding that is larger than the axis allows.
    const auto mirrored = [&](const Operand& start, const Value& count) {
      std::vector<Operand> begin(rank, 0);
      std::vector<Operand> size(rank, -1);
      begin[axis] = start;
      size[axis] = where(count < 0, -2, count);
      return reverse(slice(padded, begin, size), {axis});
    };
    const Value before = subscript(edges, {axis, 0}), after = subscript(edges, {axis, 1});
    const Value inset = minimum(length, skipped);
    padded =
        concat({mirrored(inset, before), padded, mirrored(length - inset - after, after)}, axis);
  }
  return padded;
}

Value band_part(const Operand& x, const Operand& lower, const Operand& upper) {
  const std::vector<Value> in = dense_inputs("band_part", {x, lower, upper});
  const Value below = cast(ensure_shape(in[1], {}), int64);
  const Value above = cast(ensure_shape(in[2], {}), int64);
  const Value diagonal =
      range(dim(in[0], -1, int64)) - expand_dims(range(dim(in[0], -2, int64)), 1);
  const Value is_kept = ((below < 0) | (-diagonal <= below)) & ((above < 0) | (diagonal <= above));
  return where(is_kept, in[0], Tensor::zeros(in[0].dtype(), {}));
}

}  // namespace runnel
