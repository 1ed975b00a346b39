#include "runnel/kernels/simd/group_sums.h"

#include "runnel/kernels/simd/registers.h"

namespace runnel::kernels {
namespace {

constexpr int kMostRegisters = 8;
// Rows in flight: enough to cover the latency of memory.
constexpr int64_t kTermsAhead = 16;

// Sums `kColumns` columns of each group, from `column` on, in registers.
template <class T, bool kWeighted, int kColumns>
void sum_tile(const Terms<T> terms, int64_t column, const int64_t* starts, int64_t groups, T* out) {
  constexpr int kEach = kColumns < kLanes<T> ? kColumns : kLanes<T>;
  constexpr int kRegisters = kColumns / kEach;
  const auto row_of = [&](int64_t i) {
    return terms.matrix + terms.rows[i * terms.step] * terms.width + column;
  };
  for (int64_t group = 0; group < groups; ++group) {
    Vector<T, kEach> sums[kRegisters] = {};
    for (int64_t i = starts[group], end = starts[group + 1]; i < end; ++i) {
      if (i + kTermsAhead < terms.count) {
        const T* ahead = row_of(i + kTermsAhead);
        for (int c = 0; c < kColumns; c += 64 / sizeof(T)) __builtin_prefetch(ahead + c);
        if (kRegisters > 1) __builtin_prefetch(ahead + kColumns - 1);
      }
      const T* row = row_of(i);
#pragma GCC unroll 8
      for (int r = 0; r < kRegisters; ++r) {
        const Vector<T, kEach> part = read<T, kEach>(row + r * kEach);
        sums[r] += kWeighted ? part * terms.weights[i] : part;
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < kRegisters; ++r)
      write(out + group * terms.width + column + r * kEach, sums[r]);
  }
}

// Sums the columns from `column` on, in as few tiles as it can. The last may overlap the one
// before.
template <class T, bool kWeighted, int kColumns = kMostRegisters* kLanes<T>>
void sum_columns(const Terms<T>& terms, int64_t column, const int64_t* starts, int64_t groups,
                 T* out) {
  while (terms.width >= kColumns && terms.width - column > kColumns / 2) {
    column = std::min(column, terms.width - kColumns);
    sum_tile<T, kWeighted, kColumns>(terms, column, starts, groups, out);
    column += kColumns;
  }
  if constexpr (kColumns > 1) {
    if (column < terms.width)
      sum_columns<T, kWeighted, kColumns / 2>(terms, column, starts, groups, out);
  }
}

template <class T>
void sum(const Terms<T>& terms, const int64_t* starts, int64_t groups, T* out) {
  if (terms.weights != nullptr) return sum_columns<T, true>(terms, 0, starts, groups, out);
  sum_columns<T, false>(terms, 0, starts, groups, out);
}

}  // namespace

template <>
GroupSums<float> kernels_at<kLevel>() {
  return {sum<float>};
}

template <>
GroupSums<double> kernels_at<kLevel>() {
  return {sum<double>};
}

}  // namespace runnel::kernels
