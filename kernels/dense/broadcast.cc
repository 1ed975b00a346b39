#include "runnel/kernels/dense/broadcast.h"

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/core/error.h"
#include "runnel/kernels/dense/reduce.h"
#include "runnel/kernels/dense/repeater.h"

namespace runnel::kernels {
namespace {

// The size of the axis that is `back` from the end; 1 if there is none.
int64_t size_from_end(const Shape& shape, int back) {
  return back <= shape.rank() ? shape[shape.rank() - back] : 1;
}

void require_repeats_to(const Shape& small, const Shape& large) {
  bool fits = small.rank() <= large.rank();
  for (int back = 1; fits && back <= small.rank(); ++back) {
    const int64_t size = size_from_end(small, back);
    fits = size == 1 || size == size_from_end(large, back);
  }
  if (!fits) fail("Cannot broadcast the shape ", small, " to ", large, ".");
}

}  // namespace

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return Shape::any();
  Shape shape;
  for (int back = std::max(a.rank(), b.rank()); back > 0; --back) {
    const int64_t x = size_from_end(a, back);
    const int64_t y = size_from_end(b, back);
    if (x != y && x != 1 && y != 1 && x != unknown && y != unknown) {
      fail("Incompatible shapes: ", a, " and ", b, " do not broadcast.");
    }
    shape.push_back(x == 1 || (x == unknown && y != 1) ? y : x);
  }
  return shape;
}

Tensor broadcast_to(const Device& device, Tensor x, const Shape& shape) {
  require_repeats_to(x.shape(), shape);
  if (x.size() == shape.num_elements()) return std::move(x).reshaped(shape);
  Tensor result = device.allocate(x.dtype(), shape);
  const int64_t repeats = result.size() / std::max<int64_t>(x.size(), 1);
  Access::require_room_for_text(device, text_bytes(x) * static_cast<double>(repeats));
  device.parallel_for(result.size(), 1, [&](int64_t first, int64_t last) {
    Repeater(x, shape).copy(first, last - first,
                            result.mutable_data() + first * size_of(x.dtype()));
  });
  return result;
}

Tensor sum_to_shape(const Device& device, Tensor x, const Shape& shape) {
  if (x.shape() == shape) return x;
  require_repeats_to(shape, x.shape());
  AxisSet axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    axes[axis] = size_from_end(shape, x.rank() - axis) != x.shape()[axis];
  }
  return reduce(device, std::move(x), axes, Reduction::sum).reshaped(shape);
}

}  // namespace runnel::kernels
