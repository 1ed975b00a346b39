#include "runnel/kernels/sparse/sparse.h"

#include <numeric>

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/grouping.h"
#include "runnel/kernels/pacer.h"

namespace runnel::kernels {

void require_in_range(const Device& device, const SparseTensor& x, int axes) {
  const Shape shape = to_shape(x.dense_shape());
  const int rank = shape.rank(), checked = std::min(axes, rank);
  device.parallel_for(x.values().size(), rank, [&](int64_t first, int64_t last) {
    const int64_t* index = x.indices().data<int64_t>() + first * rank;
    for (int64_t i = first; i < last; ++i, index += rank) {
      for (int axis = 0; axis < checked; ++axis) {
        if (index[axis] >= 0 && index[axis] < shape[axis]) continue;
        fail("indices[", i, "] = ", format_values(x.indices().row(i)),
             " is out of bounds for the dense shape ", shape, ".");
      }
    }
  });
}

void require_ordered(const Device& device, const SparseTensor& x) {
  device.parallel_for(x.values().size() - 1, 4, [&](int64_t first, int64_t last) {
    for (int64_t i = first + 1; i <= last; ++i) {
      if (precedes(index_of(x, i - 1), index_of(x, i))) continue;
      fail("indices[", i, "] = ", format_values(x.indices().row(i)),
           precedes(index_of(x, i), index_of(x, i - 1))
               ? " is out of order. sparse_reorder puts indices in row-major order."
               : " is repeated.");
    }
  });
}

Tensor sizes_of(const Device& device, const Shape& shape) {
  Tensor sizes = device.allocate(int64, {shape.rank()});
  std::copy(shape.begin(), shape.end(), sizes.mutable_data<int64_t>());
  return sizes;
}

Tensor sparse_to_dense(const Device& device, const SparseTensor& x, const Tensor& default_value,
                       bool validate) {
  default_value.shape().with_rank(0, "the default value");
  require_in_range(device, x);
  if (validate) require_ordered(device, x);
  const Shape shape = to_shape(x.dense_shape());
  Tensor dense = device.own(broadcast_to(device, default_value, shape));
  Pacer pacer(device);
  for (int64_t i = 0; i < x.values().size(); ++i, pacer.advance()) {
    copy_elements(x.values(), i, dense, offset_in(shape, index_of(x, i)), 1);
  }
  return dense;
}

SparseTensor sparse_reorder(const Device& device, const SparseTensor& x) {
  Tensor sources = device.allocate(int64, x.values().shape());
  const std::span<int64_t> order = sources.mutable_values<int64_t>();
  std::iota(order.begin(), order.end(), int64_t{0});
  Pacer pacer(device);
  const auto comes_first = [&](int64_t a, int64_t b) {
    pacer.advance();
    const std::span<const int64_t> left = index_of(x, a), right = index_of(x, b);
    const auto [at_left, at_right] = std::mismatch(left.begin(), left.end(), right.begin());
    return at_left == left.end() ? a < b : *at_left < *at_right;
  };
  if (std::is_sorted(order.begin(), order.end(), comes_first)) return x;
  std::sort(order.begin(), order.end(), comes_first);
  return {gather(device, x.indices(), sources), gather(device, x.values(), sources),
          x.dense_shape()};
}

namespace {

// Unlike a dense tensor, a sparse one may have any number of elements that int64 can count.
int64_t product_of_known_sizes(const Shape& shape) {
  int64_t product = 1;
  for (const int64_t size : shape) {
    if (size != unknown && __builtin_mul_overflow(product, size, &product)) {
      fail("The shape ", shape, " has more elements than int64 can count.");
    }
  }
  return product;
}

}  // namespace

Shape reshaped_sparse_shape(const Shape& from, Shape to) {
  const int64_t missing = std::count(to.begin(), to.end(), unknown);
  if (missing > 1) fail("Only one size may be -1, but the new shape is ", to, ".");
  if (!from.is_known()) return to;
  const int64_t count = product_of_known_sizes(from), given = product_of_known_sizes(to);
  if (missing == 1 ? given == 0 || count % given != 0 : given != count) {
    fail("Cannot reshape a SparseTensor of shape ", from, ", which has ", count,
         " dense values, to ", to, ".");
  }
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (to[axis] == unknown) to[axis] = count / given;
  }
  return to;
}

SparseTensor sparse_reshape(const Device& device, const SparseTensor& x, const Shape& to) {
  require_in_range(device, x);
  const Shape from = to_shape(x.dense_shape());
  Tensor indices = device.allocate(int64, {x.values().size(), to.rank()});
  Pacer pacer(device);
  for (int64_t i = 0; i < x.values().size(); ++i, pacer.advance()) {
    int64_t offset = offset_in(from, index_of(x, i));
    for (int axis = to.rank() - 1; axis >= 0; --axis) {
      indices.mutable_data<int64_t>()[i * to.rank() + axis] = offset % to[axis];
      offset /= to[axis];
    }
  }
  return {indices, x.values(), sizes_of(device, to)};
}

Shape joined_sparse_shape(const Shape& a, const Shape& b, int64_t axis) {
  if (!a.has_rank() || !b.has_rank()) return Shape::of_rank(std::max(a.rank(), b.rank()));
  const int at = a.axis_index(axis);
  Shape joined = a;
  joined[at] = unknown;
  if (!joined.compatible_with(b)) {
    fail("Cannot join SparseTensors of shapes ", a, " and ", b, " along axis ", axis, ".");
  }
  joined = joined.merge(b);
  if (a[at] == unknown || b[at] == unknown) {
    joined[at] = unknown;
  } else if (__builtin_add_overflow(a[at], b[at], &joined[at])) {
    fail("Joining shapes ", a, " and ", b, " overflows int64.");
  }
  return joined;
}

SparseTensor sparse_concat(const Device& device, std::span<const SparseTensor> parts,
                           int64_t axis) {
  Shape shape = to_shape(parts[0].dense_shape());
  const int at = shape.axis_index(axis), rank = shape.rank();
  int64_t count = 0;
  for (const SparseTensor& part : parts) count += part.values().size();
  Tensor indices = device.allocate(int64, {count, rank});
  Tensor values = device.allocate(parts[0].values().dtype(), {count});

  shape[at] = 0;
  int64_t done = 0;
  for (const SparseTensor& part : parts) {
    const int64_t shift = shape[at], size = part.values().size();
    shape = joined_sparse_shape(shape, to_shape(part.dense_shape()), axis);
    require_in_range(device, part);
    copy_elements(part.indices(), 0, indices, done * rank, size * rank);
    copy_elements(part.values(), 0, values, done, size);
    for (const int64_t end = done + size; done < end; ++done) {
      indices.mutable_data<int64_t>()[done * rank + at] += shift;
    }
  }
  return sparse_reorder(device, {indices, values, sizes_of(device, shape)});
}

SparseTensor sparse_slice(const Device& device, const SparseTensor& x, const Tensor& start,
                          const Tensor& size) {
  const Shape whole = to_shape(x.dense_shape());
  const int rank = whole.rank();
  if (start.shape() != Shape{rank} || size.shape() != Shape{rank}) {
    fail("A window in shape ", whole, " needs ", rank, " starts and sizes, but got ",
         format_values(start), " and ", format_values(size), ".");
  }
  require_in_range(device, x);
  Shape shape = to_shape(size);
  for (int axis = 0; axis < rank; ++axis) {
    // A start may be negative, as in TensorFlow.
    int64_t room = 0;
    if (__builtin_sub_overflow(whole[axis], index_at(start, axis), &room)) {
      fail("The start ", format_values(start), " is too far from shape ", whole, ".");
    }
    shape[axis] = std::clamp<int64_t>(room, 0, shape[axis]);
  }

  Tensor indices = device.allocate(int64, x.indices().shape());
  Tensor sources = device.allocate(int64, x.values().shape());
  int64_t count = 0;
  Pacer pacer(device);
  for (int64_t i = 0; i < x.values().size(); ++i, pacer.advance()) {
    int64_t* shifted = indices.mutable_data<int64_t>() + count * rank;
    bool inside = true;
    for (int axis = 0; axis < rank; ++axis) {
      shifted[axis] = index_of(x, i)[axis] - index_at(start, axis);
      inside = inside && shifted[axis] >= 0 && shifted[axis] < shape[axis];
    }
    if (inside) sources.mutable_data<int64_t>()[count++] = i;
  }
  return {indices.rows(0, count), gather(device, x.values(), sources.rows(0, count)),
          sizes_of(device, shape)};
}

FilledRows sparse_fill_empty_rows(const Device& device, const SparseTensor& x,
                                  const Tensor& default_value) {
  default_value.shape().with_rank(0, "the default value");
  const Shape shape = to_shape(x.dense_shape());
  shape.require_rank_at_least(1, "the SparseTensor");
  require_in_range(device, x, 1);
  const int64_t rows = shape[0], given = x.values().size();
  const Grouping by_row(device, given, rows, [&](int64_t i) { return index_of(x, i)[0]; });

  Tensor was_empty = device.allocate(boolean, {rows});
  int64_t count = given;
  Pacer pacer(device);
  for (int64_t row = 0; row < rows; ++row, pacer.advance()) {
    was_empty.mutable_data<bool>()[row] = by_row[row].empty();
    count += by_row[row].empty();
  }
  Access::require_room_for_text(device,
                                text_bytes(default_value) * static_cast<double>(count - given));
  const int rank = shape.rank();
  Tensor indices = device.zeros(int64, {count, rank});
  Tensor values = device.allocate(x.values().dtype(), {count});
  Tensor destinations = device.allocate(int64, {given});
  for (int64_t row = 0, next = 0; row < rows; ++row, pacer.advance()) {
    if (by_row[row].empty()) {
      indices.mutable_data<int64_t>()[next * rank] = row;
      copy_elements(default_value, 0, values, next++, 1);
    }
    for (const int64_t i : by_row[row]) {
      pacer.advance();
      destinations.mutable_data<int64_t>()[i] = next;
      copy_elements(x.indices(), i * rank, indices, next * rank, rank);
      copy_elements(x.values(), i, values, next++, 1);
    }
  }
  return {{indices, values, x.dense_shape()}, was_empty, destinations};
}

}  // namespace runnel::kernels
