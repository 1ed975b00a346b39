#include "runnel/kernels/sparse/sparse_math.h"

#include <cmath>
#include <limits>

#include "runnel/core/elements.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/dense/grouping.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/sparse/sparse.h"

namespace runnel::kernels {
namespace {

// One row of a result may sum any number of rows. If they are wider than this, that may take long.
constexpr int64_t kWideRow = 256;

template <class T>
void add_scaled(T* __restrict sum, T scale, const T* row, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sum[i] = kPlus(sum[i], kTimes(scale, row[i]));
}

// Adds each entry to `dense`, which has the shape of `x` or 1 in place of some of its sizes.
void accumulate(const SparseTensor& x, Tensor& dense) {
  require_in_range(x);
  const Shape& shape = dense.shape();
  dispatch_number(dense.dtype(), [&]<class T>() {
    for (int64_t i = 0; i < x.values().size(); ++i) {
      int64_t offset = 0;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (shape[axis] > 1) offset = offset * shape[axis] + index_of(x, i)[axis];
      }
      T& sum = dense.mutable_data<T>()[offset];
      sum = kPlus(sum, x.values().data<T>()[i]);
    }
  });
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
    for (int64_t i = 0, j = 0; i < in_a || j < in_b;) {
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
  for (int64_t i = 0, j = 0; i < found.size() && j < x.values().size();) {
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
  dense = device.own(std::move(dense));
  accumulate(x, dense);
  return dense;
}

Shape sparse_product_shape(const Shape& a, const Shape& b, bool transpose_a, bool transpose_b) {
  const Shape left = a.with_rank(2, "the sparse matrix");
  const Shape right = b.with_rank(2, "the dense matrix");
  if (!Shape{left[!transpose_a]}.compatible_with({right[transpose_b]})) {
    fail("Cannot multiply a sparse matrix of shape ", left, transpose_a ? ", transposed," : "",
         " by a dense one of shape ", right, transpose_b ? ", transposed." : ".");
  }
  return {left[transpose_a], right[!transpose_b]};
}

Tensor sparse_dense_matmul(const Device& device, const SparseTensor& a, const Tensor& b,
                           bool transpose_a, bool transpose_b) {
  const Shape shape =
      sparse_product_shape(to_shape(a.dense_shape()), b.shape(), transpose_a, transpose_b);
  require_in_range(a);
  Tensor product = device.zeros(b.dtype(), shape);
  const int64_t rows = shape[0], width = shape[1], count = a.values().size();
  if (product.size() == 0 || count == 0) return product;
  const Tensor right =
      transpose_b ? read_strided(device, b, {0, {1, b.dim(1)}}, {b.dim(1), width}) : b;
  const Grouping by_row(device, count, rows,
                        [&](int64_t i) { return index_of(a, i)[transpose_a]; });
  dispatch_number(b.dtype(), [&]<class T>() {
    device.parallel_for(rows, (count / rows + 1) * width, [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        for (const int64_t i : by_row[row]) {
          if (width > kWideRow) device.stop_if_interrupted();
          add_scaled(product.mutable_data<T>() + row * width, a.values().data<T>()[i],
                     right.data<T>() + index_of(a, i)[!transpose_a] * width, width);
        }
      }
    });
  });
  return product;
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
  accumulate(x, sums);
  return std::move(sums).reshaped(sparse_reduced_shape(shape, axes, keep_dims));
}

Tensor pool_rows(const Device& device, const Tensor& data, const Tensor& indices,
                 const Tensor& segment_ids, int64_t segments, Pooling pooling) {
  check_indices(indices, data.dim(0));
  const int64_t count = indices.size();
  const int64_t limit = segments == unknown ? std::numeric_limits<int64_t>::max() : segments;
  int64_t last_id = -1;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t id = index_at(segment_ids, i);
    if (id < 0 || id >= limit) fail("segment_ids[", i, "] = ", id, " is not in [0, ", limit, ").");
    if (id < last_id) fail("Segment ids must be sorted, but ", id, " follows ", last_id, ".");
    last_id = id;
  }
  const int64_t used = last_id + 1;
  Tensor pooled = device.zeros(
      data.dtype(), Shape{segments == unknown ? used : segments} + data.shape().slice(1));
  if (pooled.size() == 0 || count == 0) return pooled;

  const int64_t width = pooled.size() / pooled.dim(0);
  const Grouping members(device, count, used, [&](int64_t i) { return index_at(segment_ids, i); });
  dispatch_number(data.dtype(), [&]<class T>() {
    device.parallel_for(used, (count / used + 1) * width, [&](int64_t first, int64_t last) {
      for (int64_t id = first; id < last; ++id) {
        T* sum = pooled.mutable_data<T>() + id * width;
        for (const int64_t i : members[id]) {
          if (width > kWideRow) device.stop_if_interrupted();
          add_scaled<T>(sum, 1, data.data<T>() + index_at(indices, i) * width, width);
        }
        if constexpr (std::is_floating_point_v<T>) {
          const auto size = static_cast<T>(members[id].size());
          if (pooling == Pooling::sum || size <= 1) continue;
          const T divisor = pooling == Pooling::mean ? size : std::sqrt(size);
          for (int64_t j = 0; j < width; ++j) sum[j] /= divisor;
        }
      }
    });
  });
  return pooled;
}

}  // namespace runnel::kernels
