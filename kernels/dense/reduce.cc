#include "runnel/kernels/dense/reduce.h"

#include <concepts>
#include <limits>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/kernels/dense/row_reductions.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/kernels/pacer.h"

namespace runnel::kernels {
namespace {

constexpr int64_t kColumnsInTile = 1024;

// Reduces `count` adjacent matrices, or some columns of one, each to a row of `out`.
struct Matrices {
  int64_t count, rows, columns, row_stride;
};

template <class T>
using ReduceMatrices = void (*)(const T* in, T* out, const Matrices& matrices, T identity);

template <class T, class Combine>
void reduce_matrices(const T* in, T* out, const Matrices& matrices, T identity) {
  vectorised([=, m = matrices] {
    for (int64_t i = 0; i < m.count; ++i) {
      const T* from = in + i * m.rows * m.row_stride;
      T* __restrict to = out + i * m.columns;
      if (m.row_stride == 1) {
        *to = fold(from, m.rows, identity, Combine());
        continue;
      }
      std::copy_n(from, m.columns, to);
      for (int64_t r = 1; r < m.rows; ++r) {
        for (int64_t c = 0; c < m.columns; ++c)
          to[c] = Combine()(to[c], from[r * m.row_stride + c]);
      }
    }
  });
}

template <std::floating_point T>
void sum_matrices(const T* in, T* out, const Matrices& m, T /*identity*/) {
  if (m.columns == m.row_stride)
    return row_reductions<T>().sum_middle(in, out, m.count, m.rows, m.columns);
  row_reductions<T>().sum_columns(in, out, m.rows, m.columns, m.row_stride);
}

template <std::floating_point T>
void find_maxima(const T* in, T* out, const Matrices& m, T identity) {
  if (m.row_stride == 1) return row_reductions<T>().maximum(in, out, m.count, m.rows);
  reduce_matrices<T, decltype(kLarger)>(in, out, m, identity);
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
      if constexpr (std::floating_point<T>) function = find_maxima<T>;
      identity = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    } else if (how == Reduction::minimum) {
      function = reduce_matrices<T, decltype(kSmaller)>;
      identity = Limits::has_infinity ? Limits::infinity() : dtype == boolean ? 1 : Limits::max();
    } else if constexpr (std::floating_point<T>) {
      function = sum_matrices<T>;
    } else {
      function = reduce_matrices<T, decltype(kPlus)>;
    }
  }

  ReduceMatrices<T> function;
  T identity = 0;
};

// Bools are reduced as their bytes.
DType stored_as(DType dtype) { return dtype == boolean ? uint8 : dtype; }

// From (outer, size, inner) to (outer, chunks, inner). The chunks give threads their tiles.
template <class T>
Tensor reduce_chunks(const Device& device, const Tensor& x, OuterAxisInner from,
                     Reducer<T> reducer) {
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
                              {last - first, from.size, from.inner, from.inner}, reducer.identity);
    }
    for (int64_t item = first; item < last; ++item) {
      const int64_t column = item % tiles * kColumnsInTile;
      const int64_t out_row = item / tiles;
      const int64_t row = out_row % chunks * chunk;
      const Matrices matrix = {1, std::min(chunk, from.size - row),
                               std::min(kColumnsInTile, from.inner - column), from.inner};
      reducer.function(in + (out_row / chunks * from.size + row) * from.inner + column,
                       out + out_row * from.inner + column, matrix, reducer.identity);
    }
  });
  return result;
}

// Calls `work(i, column, columns)` for each tile of columns in each of the matrices.
template <class Work>
void for_column_tiles(const Device& device, OuterAxisInner shape, Work work) {
  const int64_t tiles = (shape.inner + kColumnsInTile - 1) / kColumnsInTile;
  const int64_t cost = shape.size * std::min(shape.inner, kColumnsInTile);
  device.parallel_for(shape.outer * tiles, cost, [&](int64_t first, int64_t last) {
    for (int64_t item = first; item < last; ++item) {
      const int64_t column = tiles == 1 ? 0 : item % tiles * kColumnsInTile;
      work(tiles == 1 ? item : item / tiles, column,
           std::min(kColumnsInTile, shape.inner - column));
    }
  });
}

// Adds the sums of (outer, chunks, inner) as row_reductions.h does.
template <std::floating_point T>
Tensor add_chunks(const Device& device, const Tensor& sums) {
  const OuterAxisInner shape(sums.shape(), 1);
  Tensor result = device.allocate(sums.dtype(), {shape.outer, 1, shape.inner});
  for_column_tiles(device, shape, [&](int64_t i, int64_t column, int64_t columns) {
    const T* in = sums.data<T>() + i * shape.size * shape.inner + column;
    std::array<double, kColumnsInTile> totals;
    std::fill_n(totals.begin(), columns, 0.0);
    for (int64_t r = 0; r < shape.size; ++r, in += shape.inner) {
      for (int64_t c = 0; c < columns; ++c) totals[c] += in[c];
    }
    std::copy_n(totals.begin(), columns, result.mutable_data<T>() + i * shape.inner + column);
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
      x = reduce_chunks(device, x, OuterAxisInner(shape, axis), reducer);
      if constexpr (std::floating_point<T>) {
        if (how == Reduction::sum && x.dim(1) > 1) x = add_chunks<T>(device, x);
      }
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
    device.parallel_for(elements, 1, [&](int64_t first, int64_t last) {
      std::copy(x.data<T>() + first, x.data<T>() + last, wide.mutable_data<Sum>() + first);
    });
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
int64_t find_extreme(const Device& device, const T* in, int64_t count, int64_t stride,
                     bool maximum) {
  int64_t position = 0;
  T best = maximum ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
  serial_for(device, count, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      if (maximum ? in[i * stride] > best : in[i * stride] < best) {
        best = in[i * stride];
        position = i;
      }
    }
  });
  return position;
}

// Runs down some columns of a matrix, or up them if `stride` is negative.
template <class T, class Combine>
void accumulate_columns(const Device& device, const T* in, T* out, int64_t rows, int64_t columns,
                        int64_t stride, bool exclusive, T identity) {
  const auto step = [=](Running<T>& total, int64_t at) {
    const Running<T> before = std::exchange(total, Combine()(total, Running<T>{in[at]}));
    out[at] = static_cast<T>(exclusive ? before : total);
  };
  if (columns == 1) {
    Running<T> total = identity;  // This stays in a register.
    return serial_for(device, rows, [&](int64_t first, int64_t last) {
      for (int64_t r = first; r < last; ++r) step(total, r * stride);
    });
  }
  std::array<Running<T>, kColumnsInTile> room;
  Running<T>* const totals = room.data();
  std::fill_n(totals, columns, identity);
  serial_for(device, rows, [&](int64_t first, int64_t last) {
    vectorised([=] {
      for (int64_t r = first; r < last; ++r) {
        for (int64_t c = 0; c < columns; ++c) step(totals[c], r * stride + c);
      }
    });
  });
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
  const OuterAxisInner shape(x.shape(), axis);
  Tensor result = device.allocate(dtype, x.shape().slice(0, axis) + x.shape().slice(axis + 1));
  device.parallel_for(result.size(), shape.size, [&](int64_t first, int64_t last) {
    dispatch_number(stored_as(x.dtype()), [&]<class T>() {
      for (int64_t i = first; i < last; ++i) {
        const T* in = x.data<T>() + i / shape.inner * shape.size * shape.inner + i % shape.inner;
        const int64_t found =
            find_extreme(device, in, shape.size, shape.inner, how == Reduction::maximum);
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
  const OuterAxisInner shape(x.shape(), axis);
  const int64_t stride = reverse ? -shape.inner : shape.inner;
  dispatch_number(x.dtype(), [&]<class T>() {
    const bool is_sum = how == Reduction::sum;
    const auto run =
        is_sum ? accumulate_columns<T, decltype(kPlus)> : accumulate_columns<T, decltype(kTimes)>;
    for_column_tiles(device, shape, [&](int64_t i, int64_t column, int64_t columns) {
      const int64_t start =
          (i * shape.size + (reverse ? shape.size - 1 : 0)) * shape.inner + column;
      run(device, x.data<T>() + start, result.mutable_data<T>() + start, shape.size, columns,
          stride, exclusive, is_sum ? 0 : 1);
    });
  });
  return result;
}

}  // namespace runnel::kernels
