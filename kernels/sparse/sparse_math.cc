#include "runnel/kernels/sparse/sparse_math.h"

#include <cmath>

#include "runnel/core/elements.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/kernels/dense/scatter.h"
#include "runnel/kernels/pacer.h"
#include "runnel/kernels/sparse/sparse.h"

namespace runnel::kernels {
namespace {

// Adds each entry to `dense`, which has the shape of `x` or 1 in place of some of its sizes.
Tensor add_entries(const Device& device, const SparseTensor& x, Tensor dense) {
  require_in_range(device, x);
  const Shape shape = dense.shape();
  Tensor offsets = device.allocate(int64, x.values().shape());
  device.parallel_for(offsets.size(), shape.rank(), [&](int64_t first, int64_t last) {
    const int64_t* index = x.indices().data<int64_t>() + first * shape.rank();
    for (int64_t i = first; i < last; ++i, index += shape.rank()) {
      int64_t offset = 0;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (shape[axis] > 1) offset = offset * shape[axis] + index[axis];
      }
      offsets.mutable_data<int64_t>()[i] = offset;
    }
  });
  dense = std::move(dense).reshaped({shape.num_elements()});
  scatter_rows(device, dense, offsets, x.values(), Scatter::add);
  return std::move(dense).reshaped(shape);
}

}  // namespace

Shape same_shape(const Shape& a, const Shape& b) {
  if (!a.compatible_with(b)) {
    fail("The operands must have one shape, but got ", a, " and ", b, ". They do not broadcast.");
  }
  return a.merge(b);
}

SparseTensor sparse_add(const Device& device, const SparseTensor& a, const SparseTensor& b,
                        const Tensor& threshold) {
  const int rank = same_shape(to_shape(a.dense_shape()), to_shape(b.dense_shape())).rank();
  threshold.shape().with_rank(0, "the threshold");
  const double least = dispatch_number(threshold.dtype(),
                                       [&]<class T>() -> double { return threshold.scalar<T>(); });
  const int64_t in_a = a.values().size(), in_b = b.values().size();
  Tensor indices = device.allocate(int64, {in_a + in_b, rank});
  Tensor values = device.allocate(a.values().dtype(), {in_a + in_b});
  int64_t count = 0;
  dispatch_number(values.dtype(), [&]<class T>() {
    const auto emit = [&](std::span<const int64_t> index, T value) {
      std::copy(index.begin(), index.end(), indices.mutable_data<int64_t>() + count * rank);
      values.mutable_data<T>()[count++] = value;
    };
    const T *left = a.values().data<T>(), *right = b.values().data<T>();
    Pacer pacer(device);
    for (int64_t i = 0, j = 0; i < in_a || j < in_b; pacer.advance()) {
      const bool from_a = i < in_a && (j == in_b || !precedes(index_of(b, j), index_of(a, i)));
      const bool from_b = j < in_b && (i == in_a || !precedes(index_of(a, i), index_of(b, j)));
      if (!from_b) {
        emit(index_of(a, i), left[i]);
      } else if (!from_a) {
        emit(index_of(b, j), right[j]);
      } else if (const T sum = kPlus(left[i], right[j]);
                 std::abs(static_cast<double>(sum)) >= least) {
        emit(index_of(a, i), sum);
      }
      i += from_a;
      j += from_b;
    }
  });
  return {indices.rows(0, count), values.rows(0, count), a.dense_shape()};
}

Tensor values_at(const Device& device, const SparseTensor& x, const Tensor& indices) {
  const Shape shape = indices.shape().slice(0, 1);
  const SparseTensor wanted(indices, device.allocate(uint8, shape), x.dense_shape());
  Tensor found = device.zeros(x.values().dtype(), shape);
  Pacer pacer(device);
  for (int64_t i = 0, j = 0; i < found.size() && j < x.values().size(); pacer.advance()) {
    if (precedes(index_of(wanted, i), index_of(x, j))) {
      ++i;
    } else if (precedes(index_of(x, j), index_of(wanted, i))) {
      ++j;
    } else {
      copy_elements(x.values(), j++, found, i++, 1);
    }
  }
  return found;
}

Tensor add_to_dense(const Device& device, const SparseTensor& x, Tensor dense) {
  same_shape(to_shape(x.dense_shape()), dense.shape());
  return add_entries(device, x, device.own(std::move(dense)));
}

Shape sparse_reduced_shape(const Shape& shape, const Tensor& axes, bool keep_dims) {
  if (axes.rank() > 1) fail("Expected an axis or a vector of them, but got ", axes, ".");
  if (!shape.has_rank()) return shape;
  std::array<bool, Shape::kMaxRank> reduced = {};
  for (int64_t i = 0; i < axes.size(); ++i) reduced[shape.axis_index(index_at(axes, i))] = true;
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!reduced[axis] || keep_dims) result.push_back(reduced[axis] ? 1 : shape[axis]);
  }
  return result;
}

Tensor sparse_reduce_sum(const Device& device, const SparseTensor& x, const Tensor& axes,
                         bool keep_dims) {
  const Shape shape = to_shape(x.dense_shape());
  Tensor sums = device.zeros(x.values().dtype(), sparse_reduced_shape(shape, axes, true));
  return add_entries(device, x, std::move(sums))
      .reshaped(sparse_reduced_shape(shape, axes, keep_dims));
}

}  // namespace runnel::kernels
