#include "runnel/ops/nn/resize.h"

#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

// One axis of the images, with the arithmetic in float32, as TensorFlow's is.
struct Axis {
  Axis(const Value& images, const Value& size, int axis, Alignment alignment)
      : images(images), axis(axis), last(dim(images, axis) - 1) {
    const Value count = cast(subscript(ensure_shape(size, {2}), {axis - 1}), int32);
    const Value inset = cast((count > 1) & (alignment == Alignment::corners), int32);
    const Value scale = cast(last + 1 - inset, float32) / cast(count - inset, float32);
    const double half = alignment == Alignment::half_pixel_centers ? 0.5 : 0;
    positions = (cast(range(count), float32) + half) * scale;
  }

  Value pixels_at(const Value& whole_positions) const {
    return gather(images, clip_by_value(cast(whole_positions, int32), 0, last), axis);
  }

  Value images;
  int axis;
  Value last;
  Value positions;  // Of the new pixels, among the old ones.
};

}  // namespace

Value resize_bilinear(const Operand& images, const Operand& size, Alignment alignment) {
  const std::vector<Value> in = dense_inputs("resize_bilinear", {images, size});
  Value x = cast(ensure_shape(in[0], Shape::of_rank(4)), float32);
  for (const int axis : {2, 1}) {
    const Axis along(x, in[1], axis, alignment);
    const Value positions =
        along.positions - (alignment == Alignment::half_pixel_centers ? 0.5 : 0);
    const Value low = along.pixels_at(floor(positions)), high = along.pixels_at(ceil(positions));
    const Value share = expand_dims(positions - floor(positions), 1);
    x = low + (high - low) * (axis == 1 ? expand_dims(share, 1) : share);
  }
  return x;
}

Value resize_nearest_neighbor(const Operand& images, const Operand& size, Alignment alignment) {
  const std::vector<Value> in = dense_inputs("resize_nearest_neighbor", {images, size});
  Value x = ensure_shape(in[0], Shape::of_rank(4));
  for (const int axis : {2, 1}) {
    const Axis along(x, in[1], axis, alignment);
    x = along.pixels_at(floor(along.positions + (alignment == Alignment::corners ? 0.5 : 0)));
  }
  return x;
}

}  // namespace runnel
