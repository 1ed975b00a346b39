#include "runnel/kernels/dense/row_reductions.h"

#include <cmath>

#include "runnel/kernels/simd/registers.h"

namespace runnel::kernels {
namespace {

// Up to this width, scalar code is faster than combining a register's lanes.
constexpr int64_t kNarrow = 4;

// NOLINTNEXTLINE(misc-redundant-expression): vectors have no isnan.
constexpr auto kMaxOrNan = [](auto a, auto b) { return a != a ? a : kMax(a, b); };

template <class T, class Combine>
void fold_rows(const T* in, T* out, int64_t rows, int64_t width, T identity, Combine combine) {
  if (width > kNarrow) {
    for (int64_t r = 0; r < rows; ++r) out[r] = fold_row(in + r * width, width, identity, combine);
    return;
  }
  for (int64_t r = 0; r < rows; ++r) {
    T result = identity;
    for (int64_t c = 0; c < width; ++c) result = combine(result, in[r * width + c]);
    out[r] = result;
  }
}

template <class T>
[[gnu::flatten]] void sum(const T* in, T* out, int64_t rows, int64_t width) {
  if (width <= kElementsInChunk) return fold_rows(in, out, rows, width, T{0}, kSum);
  for (int64_t r = 0; r < rows; ++r, in += width) {
    double total = 0;
    for (int64_t first = 0; first < width; first += kElementsInChunk) {
      T chunk;
      fold_rows(in + first, &chunk, 1, std::min(width - first, +kElementsInChunk), T{0}, kSum);
      total += chunk;
    }
    out[r] = static_cast<T>(total);
  }
}

template <class T>
[[gnu::flatten]] void maximum(const T* in, T* out, int64_t rows, int64_t width) {
  fold_rows(in, out, rows, width, -kInfinity<T>, kMaxOrNan);
}

// Adds `kRows` rows, in pairs.
template <int kRows, int kCount, class T>
Vector<T, kCount> sum_of_rows(const T* in, int64_t stride) {
  if constexpr (kRows == 1) {
    return read<T, kCount>(in);
  } else {
    return sum_of_rows<kRows / 2, kCount>(in, stride) +
           sum_of_rows<kRows / 2, kCount>(in + kRows / 2 * stride, stride);
  }
}

// Adds `kRows` rows to `out`, or to zeros if `is_first`: whole registers, then ever smaller parts.
template <int kRows, class T, int kCount = kLanes<T>>
void add_rows(const T* in, T* out, int64_t columns, int64_t stride, bool is_first) {
  int64_t c = 0;
  for (; c + kCount <= columns; c += kCount) {
    const Vector<T, kCount> before = is_first ? Vector<T, kCount>{} : read<T, kCount>(out + c);
    write(out + c, before + sum_of_rows<kRows, kCount>(in + c, stride));
  }
  if constexpr (kCount > 1) {
    if (c < columns) add_rows<kRows, T, kCount / 2>(in + c, out + c, columns - c, stride, is_first);
  }
}

template <class T>
[[gnu::flatten]] void sum_chunk(const T* in, T* out, int64_t rows, int64_t columns,
                                int64_t stride) {
  if (rows == 0) std::fill_n(out, columns, T{0});
  int64_t r = 0;
  for (; r + 8 <= rows; r += 8) add_rows<8>(in + r * stride, out, columns, stride, r == 0);
  for (; r + 2 <= rows; r += 2) add_rows<2>(in + r * stride, out, columns, stride, r == 0);
  if (r < rows) add_rows<1>(in + r * stride, out, columns, stride, r == 0);
}

template <class T>
void sum_columns(const T* in, T* out, int64_t rows, int64_t columns, int64_t stride) {
  if (rows <= kRowsInChunk) return sum_chunk(in, out, rows, columns, stride);
  constexpr int64_t kTile = 1024;
  for (int64_t left = 0; left < columns; left += kTile) {
    const int64_t count = std::min(columns - left, +kTile);
    double totals[kTile];
    std::fill_n(totals, count, 0.0);
    for (int64_t r = 0; r < rows; r += kRowsInChunk) {
      sum_chunk(in + r * stride + left, out + left, std::min(rows - r, +kRowsInChunk), count,
                stride);
      for (int64_t c = 0; c < count; ++c) totals[c] += out[left + c];
    }
    for (int64_t c = 0; c < count; ++c) out[left + c] = static_cast<T>(totals[c]);
  }
}

template <class T>
void sum_middle(const T* in, T* out, int64_t outer, int64_t count, int64_t inner) {
  if (inner == 1) return sum(in, out, outer, count);
  for (int64_t i = 0; i < outer; ++i) {
    sum_columns(in + i * count * inner, out + i * inner, count, inner, inner);
  }
}

template <class T>
[[gnu::flatten]] void softmax(const T* in, T* out, int64_t rows, int64_t width) {
  T top;
  for (int64_t r = 0; r < rows; ++r) write_softmax(in + r * width, out + r * width, width, top);
}

template <class T>
[[gnu::flatten]] void log_softmax(const T* in, T* out, int64_t rows, int64_t width) {
  for (int64_t r = 0; r < rows; ++r, in += width, out += width) {
    T top;
    const auto log_sum = static_cast<T>(std::log(sum_powers(in, width, top, [](auto...) {})));
    for_registers<T>(0, width, [&](int64_t at, int lanes) {
      write<T>(out + at, read(in + at, lanes, T{0}) - top - log_sum, lanes);
    });
  }
}

template <class T>
[[gnu::flatten]] T cross_entropy(const T* logits, const T* labels, T* backprop, int64_t width) {
  constexpr int64_t kChunk = 64 * kLanes<T>;
  T top;
  const double sum = sum_powers(logits, width, top, [](auto...) {});
  const auto log_sum = static_cast<T>(std::log(sum));
  const auto scale = static_cast<T>(1 / sum);
  double loss = 0;
  for (int64_t first = 0; first < width; first += kChunk) {
    Vector<T> losses = {};
    for_registers<T>(first, std::min(first + kChunk, width), [&](int64_t at, int lanes) {
      const Vector<T> shifted = read(logits + at, lanes, top) - top;
      const Vector<T> wanted = read(labels + at, lanes, T{0});
      losses += wanted == 0 ? Vector<T>{} : wanted * (log_sum - shifted);
      write<T>(backprop + at, exp_of_negative<T>(shifted) * scale - wanted, lanes);
    });
    loss += across<T>(losses, kSum);
  }
  return sum != sum ? log_sum : static_cast<T>(loss);
}

template <class T>
[[gnu::flatten]] T sparse_cross_entropy(const T* logits, int64_t label, T* backprop,
                                        int64_t width) {
  const T wanted = logits[label];
  T top;
  const double sum = write_softmax(logits, backprop, width, top);
  backprop[label] -= 1;
  return static_cast<T>(std::log(sum) - (wanted - top));
}

template <class T>
RowReductions<T> table() {
  return {.sum = sum<T>,
          .maximum = maximum<T>,
          .softmax = softmax<T>,
          .log_softmax = log_softmax<T>,
          .sum_middle = sum_middle<T>,
          .sum_columns = sum_columns<T>,
          .cross_entropy = cross_entropy<T>,
          .sparse_cross_entropy = sparse_cross_entropy<T>};
}

}  // namespace

template <>
RowReductions<float> kernels_at<kLevel>() {
  return table<float>();
}

template <>
RowReductions<double> kernels_at<kLevel>() {
  return table<double>();
}

}  // namespace runnel::kernels
