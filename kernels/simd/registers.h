// Registers as the compiler's vector types, which take C++'s operators, and what the kernels for
// sums, softmax and CTC do with them.
#pragma once

#include <bit>
#include <limits>
#include <numbers>

#include "runnel/kernels/simd/eigen.h"

namespace runnel::kernels {
inline namespace RUNNEL_SIMD_LEVEL {

template <class T, int kCount>
struct VectorOf {
  using Type [[gnu::vector_size(kCount * sizeof(T))]] = T;
};

template <class T>
struct VectorOf<T, 1> {
  using Type = T;
};

/// A whole register by default, and a scalar if `kCount` is 1.
template <class T, int kCount = kLanes<T>>
using Vector = typename VectorOf<T, kCount>::Type;

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T>
Vector<T> splat(T number) {
  return Eigen::internal::pset1<Packet<T>>(number);
}

/// a * b + c, rounded once where the level can.
template <class T>
Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> c) {
  return Eigen::internal::pmadd<Packet<T>>(a, b, c);
}

template <class T, int kCount = kLanes<T>>
Vector<T, kCount> read(const T* from) {
  Vector<T, kCount> vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

template <class T, class V>
void write(T* to, V vector) {
  std::memcpy(to, &vector, sizeof(vector));
}

/// Reads `count` elements, at most a register of them, and fills the other lanes with `padding`.
template <class T>
Vector<T> read(const T* from, int count, T padding) {
  return count == kLanes<T> ? read(from) : read(load_first(from, count, padding).data());
}

template <class T>
void write(T* to, Vector<T> vector, int count) {
  if (count == kLanes<T>) return write(to, vector);
  Lanes<T> lanes;
  write(lanes.data(), vector);
  store_first<T>(to, lanes, count);
}

/// Calls `step(start, count)` for each register of [first, last). Only the last may be short.
template <class T, class Step>
void for_registers(int64_t first, int64_t last, Step step) {
  for (; first + kLanes<T> <= last; first += kLanes<T>) step(first, kLanes<T>);
  if (first < last) step(first, static_cast<int>(last - first));
}

// These combine scalars or vectors.
inline constexpr auto kSum = [](auto a, auto b) { return a + b; };
inline constexpr auto kMax = [](auto a, auto b) { return a > b ? a : b; };  // NaN may be lost.
inline constexpr auto kMin = [](auto a, auto b) { return a < b ? a : b; };

/// Combines the lanes, by halves.
template <class T, int kCount = kLanes<T>, class Combine>
T across(Vector<T, kCount> vector, Combine combine) {
  if constexpr (kCount == 1) {
    return vector;
  } else {
    constexpr int kHalf = kCount / 2;
    const auto half = [&]<int kStart, int... kLane>(std::integer_sequence<int, kLane...>) {
      return Vector<T, kHalf>{vector[kStart + kLane]...};
    };
    constexpr std::make_integer_sequence<int, kHalf> kAll;
    return across<T, kHalf>(
        combine(half.template operator()<0>(kAll), half.template operator()<kHalf>(kAll)), combine);
  }
}

/// Combines `count` numbers, in an order that depends on the count alone.
template <class T, class Combine>
T fold_row(const T* numbers, int64_t count, T identity, Combine combine) {
  Vector<T> a = splat(identity);
  int64_t i = 0;
  if (count >= 4 * kLanes<T>) {
    Vector<T> b = a, c = a, d = a;
    for (; i + 4 * kLanes<T> <= count; i += 4 * kLanes<T>) {
      a = combine(a, read(numbers + i));
      b = combine(b, read(numbers + i + kLanes<T>));
      c = combine(c, read(numbers + i + 2 * kLanes<T>));
      d = combine(d, read(numbers + i + 3 * kLanes<T>));
    }
    a = combine(combine(a, b), combine(c, d));
  }
  for_registers<T>(i, count, [&](int64_t at, int lanes) {
    a = combine(a, read(numbers + at, lanes, identity));
  });
  return across<T>(a, combine);
}

/// Below this, exp is denormal.
template <class T>
inline constexpr T kLeastExponent = sizeof(T) == 4 ? -87.3 : -708.3;

/// exp(x) for x in [kLeastExponent, 0]. It is exactly 1 at 0.
template <class T>
Vector<T> exp_in_range(Vector<T> x) {
  if constexpr (std::is_same_v<T, double>) {
    return Eigen::internal::pexp<Packet<T>>(x);
  } else {
    // This is 2^n * exp(r), with r in [-0.35, 0.35], where eight terms of the series are enough.
    // Adding `kShifter` leaves n, rounded and with an exponent's bias, in the lowest bits.
    constexpr T kShifter = 0x1.8p23F + 127;
    constexpr T kShortLog2 = 0x1.63p-1F;  // Its product with n is exact.
    constexpr T kRestOfLog2 = std::numbers::ln2 - kShortLog2;
    const Vector<T> shifted = multiply_add<T>(x, splat(std::numbers::log2e_v<T>), splat(kShifter));
    const Vector<T> n = shifted - kShifter;
    const Vector<T> r =
        multiply_add<T>(n, splat(-kRestOfLog2), multiply_add<T>(n, splat(-kShortLog2), x));
    const Vector<T> square = r * r;
    const auto terms = [&](T even, T odd) { return multiply_add<T>(r, splat(odd), splat(even)); };
    Vector<T> series =
        multiply_add<T>(square, terms(1.F / 720, 1.F / 5040), terms(1.F / 24, 1.F / 120));
    series = multiply_add<T>(square, multiply_add<T>(square, series, terms(0.5F, 1.F / 6)), r) + 1;
    return series *
           std::bit_cast<Vector<T>>(std::bit_cast<Vector<uint32_t, kLanes<T>>>(shifted) << 23);
  }
}

/// exp(x) for x <= 0 or NaN. It is exactly 0 where it would be denormal.
template <class T>
Vector<T> exp_of_negative(Vector<T> x) {
  return x < kLeastExponent<T> ? Vector<T>{} : exp_in_range<T>(x);
}

/// The sum of exp(x - top) over a row, and that `top`, which is the row's maximum. The sum is NaN
/// if the row has a NaN or an infinite maximum. `keep(start, powers, count)` is given the terms.
template <class T, class Keep>
double sum_powers(const T* x, int64_t width, T& top, Keep keep) {
  constexpr int64_t kChunk = 64 * kLanes<T>;
  const T largest = top = fold_row(x, width, -kInfinity<T>, kMax);
  double sum = 0;
  for (int64_t first = 0; first < width; first += kChunk) {
    // The maxima's terms are kept apart, as they would swallow those of unlikely classes.
    Vector<T> ones = {}, others = {};
    for_registers<T>(first, std::min(first + kChunk, width), [&](int64_t at, int lanes) {
      const Vector<T> shifted = read(x + at, lanes, -kInfinity<T>) - largest;
      const Vector<T> powers = exp_of_negative<T>(shifted);
      const Vector<T> one = shifted == 0 ? powers : Vector<T>{};
      ones += one;
      others += powers - one;
      keep(at, powers, lanes);
    });
    sum += static_cast<double>(across<T>(ones, kSum)) + across<T>(others, kSum);
  }
  return sum;
}

/// Writes a row's softmax to `out`, which may be `x`. Returns the same as `sum_powers`.
template <class T>
double write_softmax(const T* x, T* out, int64_t width, T& top) {
  // A short last register is held back, since reading what was written in pieces is slow.
  const int64_t whole = width / kLanes<T> * kLanes<T>;
  Vector<T> last = {};
  const double sum = sum_powers(x, width, top, [&](int64_t at, Vector<T> powers, int lanes) {
    if (lanes == kLanes<T>) return write(out + at, powers);
    last = powers;
  });
  const auto scale = static_cast<T>(1 / sum);
  for (int64_t at = 0; at < whole; at += kLanes<T>) write(out + at, read(out + at) * scale);
  if (whole < width) write<T>(out + whole, last * scale, static_cast<int>(width - whole));
  return sum;
}

}  // namespace RUNNEL_SIMD_LEVEL
}  // namespace runnel::kernels
