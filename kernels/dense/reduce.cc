#include "runnel/kernels/dense/reduce.h"

#include <limits>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/kernels/dense/strided.h"

namespace runnel::kernels {
namespace {

// A long axis is reduced a chunk at a time, and then the chunks' results are. That gives threads
// their tiles, and keeps rounding errors small.
constexpr int64_t kElementsInChunk = 8192;
constexpr int64_t kRowsInChunk = 128;
constexpr int64_t kColumnsInTile = 1024;

// Reduces `count` matrices, `step` elements apart, each to a row of `out`.
struct Matrices {
  int64_t count, step, rows, columns, row_stride;
};

template <class T>
using ReduceMatrices = void (*)(const T* in, T* out, const Matrices& matrices, T identity);

template <class T, class Combine>
void reduce_matrices(const T* in, T* __restrict out, const Matrices& matrices, T identity) {
  const auto [count, step, rows, columns, row_stride] = matrices;
  for (int64_t i = 0; i < count; ++i, in += step, out += columns) {
    if (row_stride == 1) {
      *out = fold(in, rows, identity, Combine());
      continue;
    }
    std::copy_n(in, columns, out);
    for (int64_t r = 1; r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) out[c] = Combine()(out[c], in[r * row_stride + c]);
    }
  }
}

template <class T>
struct Reducer {
  Reducer(Reduction how, DType dtype) {
    using Limits = std::numeric_limits<T>;
    if (how == Reduction::product) {
      function = reduce_matrices<T, decltype(kTimes)>;
      identity = 1;
    } else if (how == Reduction::maximum) {
      function = reduce_matrices<T, decltype(kLarger)>;
      identity = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    } else if (how == Reduction::minimum) {
      function = reduce_matrices<T, decltype(kSmaller)>;
      identity = Limits::has_infinity ? Limits::infinity() : dtype == boolean ? 1 : Limits::max();
    }
  }

  ReduceMatrices<T> function = reduce_matrices<T, decltype(kPlus)>;
  T identity = 0;
};

// Bools are reduced as their bytes.
DType stored_as(DType dtype) { return dtype == boolean ? uint8 : dtype; }

// From (outer, size, inner) to (outer, chunks, inner).
template <class T>
Tensor reduce_chunks(const Device& device, const Tensor& x, Around from, Reducer<T> reducer) {
  const int64_t chunk = std::min(from.size, from.inner == 1 ? kElementsInChunk : kRowsInChunk);
  const int64_t chunks = (from.size + chunk - 1) / chunk;
  const int64_t tiles = (from.inner + kColumnsInTile - 1) / kColumnsInTile;
  Tensor result = device.allocate(x.dtype(), {from.outer, chunks, from.inner});
  const T* in = x.data<T>();
  T* out = result.mutable_data<T>();
  const int64_t cost = chunk * std::min(from.inner, kColumnsInTile);
  device.parallel_for(from.outer * chunks * tiles, cost, [&](int64_t first, int64_t last) {
    if (chunks == 1 && tiles == 1) {
      return reducer.function(in + first * cost, out + first * from.inner,
                              {last - first, cost, from.size, from.inner, from.inner},
                              reducer.identity);
    }
    for (int64_t item = first; item < last; ++item) {
      const int64_t column = item % tiles * kColumnsInTile;
      const int64_t out_row = item / tiles;
      const int64_t row = out_row % chunks * chunk;
      const Matrices matrix = {1, 0, std::min(chunk, from.size - row),
                               std::min(kColumnsInTile, from.inner - column), from.inner};
      reducer.function(in + (out_row / chunks * from.size + row) * from.inner + column,
                       out + out_row * from.inner + column, matrix, reducer.identity);
    }
  });
  return result;
}

template <class T>
Tensor reduce_as(const Device& device, Tensor x, AxisSet axes, const Shape& kept, Reduction how) {
  const Reducer<T> reducer(how, x.dtype());
  if (x.size() == 0) {
    Tensor result = device.allocate(x.dtype(), kept);
    std::fill_n(result.mutable_data<T>(), result.size(), reducer.identity);
    return result;
  }
  // Neighbouring axes are reduced together, from the innermost out.
  Shape shape = x.shape();
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (!axes[axis]) continue;
    if (axis > 0 && axes[axis - 1]) {
      shape[axis - 1] *= std::exchange(shape[axis], 1);
      continue;
    }
    while (shape[axis] > 1) {
      x = reduce_chunks(device, x, Around(shape, axis), reducer);
      shape[axis] = x.dim(1);
    }
  }
  return std::move(x).reshaped(kept);
}

template <class T>
Tensor mean_as(const Device& device, Tensor x, AxisSet axes, const Shape& kept) {
  // Integers are summed in 64 bits.
  using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, T>;
  const int64_t elements = x.size();
  if constexpr (!std::is_same_v<Sum, T>) {
    Tensor wide = device.allocate(int64, x.shape());
    std::copy_n(x.data<T>(), elements, wide.mutable_data<Sum>());
    x = std::move(wide);
  }
  const Tensor sums = reduce_as<Sum>(device, std::move(x), axes, kept, Reduction::sum);
  Tensor means = device.allocate(dtype_of<T>, kept);
  int64_t count = elements / std::max<int64_t>(sums.size(), 1);
  if (std::is_integral_v<T>) count = std::max<int64_t>(count, 1);
  std::transform(sums.data<Sum>(), sums.data<Sum>() + sums.size(), means.mutable_data<T>(),
                 [&](Sum sum) { return static_cast<T>(sum / static_cast<Sum>(count)); });
  return means;
}

template <class T>
int64_t find_extreme(const T* in, int64_t count, int64_t stride, bool maximum) {
  int64_t position = 0;
  T best = maximum ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
  for (int64_t i = 0; i < count; ++i) {
    if (maximum ? in[i * stride] > best : in[i * stride] < best) {
      best = in[i * stride];
      position = i;
    }
  }
  return position;
}

// Runs down one (size, inner) matrix, or up it if `stride` is negative.
template <class T, class Combine>
void accumulate_matrix(const T* in, T* out, Around shape, int64_t stride, bool exclusive,
                       T identity, Combine combine) {
  for (int64_t c = 0; c < shape.inner; ++c) out[c] = exclusive ? identity : in[c];
  for (int64_t r = 1; r < shape.size; ++r) {
    const T* term = in + (exclusive ? r - 1 : r) * stride;
    T* row = out + r * stride;
    for (int64_t c = 0; c < shape.inner; ++c) row[c] = combine(row[c - stride], term[c]);
  }
}

}  // namespace

Tensor reduce(const Device& device, Tensor x, AxisSet axes, Reduction how) {
  Shape kept = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes[axis]) kept[axis] = 1;
  }
  return dispatch_number(stored_as(x.dtype()), [&]<class T>() {
    if (how == Reduction::mean) return mean_as<T>(device, std::move(x), axes, kept);
    return reduce_as<T>(device, std::move(x), axes, kept, how);
  });
}

Tensor arg_extreme(const Device& device, const Tensor& x, int axis, Reduction how, DType dtype) {
  const Around shape(x.shape(), axis);
  Tensor result = device.allocate(dtype, x.shape().slice(0, axis) + x.shape().slice(axis + 1));
  device.parallel_for(result.size(), shape.size, [&](int64_t first, int64_t last) {
    dispatch_number(stored_as(x.dtype()), [&]<class T>() {
      for (int64_t i = first; i < last; ++i) {
        const T* in = x.data<T>() + i / shape.inner * shape.size * shape.inner + i % shape.inner;
        const int64_t found = find_extreme(in, shape.size, shape.inner, how == Reduction::maximum);
        dispatch_index(dtype, [&]<class Index>() {
          result.mutable_data<Index>()[i] = static_cast<Index>(found);
        });
      }
    });
  });
  return result;
}

Tensor accumulate(const Device& device, const Tensor& x, int axis, Reduction how, bool exclusive,
                  bool reverse) {
  Tensor result = device.allocate(x.dtype(), x.shape());
  if (x.size() == 0) return result;
  const Around shape(x.shape(), axis);
  const int64_t stride = reverse ? -shape.inner : shape.inner;
  device.parallel_for(shape.outer, shape.size * shape.inner, [&](int64_t first, int64_t last) {
    dispatch_number(x.dtype(), [&]<class T>() {
      for (int64_t i = first; i < last; ++i) {
        const int64_t start = (i * shape.size + (reverse ? shape.size - 1 : 0)) * shape.inner;
        const T* in = x.data<T>() + start;
        T* out = result.mutable_data<T>() + start;
        if (how == Reduction::sum) {
          accumulate_matrix(in, out, shape, stride, exclusive, T{0}, kPlus);
        } else {
          accumulate_matrix(in, out, shape, stride, exclusive, T{1}, kTimes);
        }
      }
    });
  });
  return result;
}

}  // namespace runnel::kernels
