// The ways in which reductions and scatters combine two numbers. Integers wrap around, and NaN
// wins every comparison.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace runnel::kernels {

template <class T>
auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(x);
  } else {
    return x;
  }
}

template <class T>
bool is_nan_element(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

inline constexpr auto kPlus = []<class T>(T a, T b) -> T { return wrapping(a) + wrapping(b); };
inline constexpr auto kMinus = []<class T>(T a, T b) -> T { return wrapping(a) - wrapping(b); };
inline constexpr auto kTimes = []<class T>(T a, T b) -> T { return wrapping(a) * wrapping(b); };
inline constexpr auto kLarger = []<class T>(T a, T b) -> T {
  return b > a || is_nan_element(b) ? b : a;
};
inline constexpr auto kSmaller = []<class T>(T a, T b) -> T {
  return b < a || is_nan_element(b) ? b : a;
};

/// The type in which a running sum or product is kept, so that its rounding errors do not add up.
template <class T>
using Running = std::conditional_t<std::is_same_v<T, float>, double, T>;

/// Combines `count` numbers, in an order that depends on the count alone. `identity` changes
/// nothing when it is combined.
template <class T, class Combine>
T fold(const T* numbers, int64_t count, T identity, Combine combine) {
  T result = identity;
  int64_t i = 0;
  // Separate running results, which the compiler keeps in SIMD registers: 32, and then 8.
  const auto advance = [&]<size_t kWays>(std::array<T, kWays>& ways, const T* next) {
#pragma GCC unroll 4
    for (size_t way = 0; way < kWays; ++way) ways[way] = combine(ways[way], next[way]);
  };
  if (count >= 8) {
    std::array<T, 8> few;
    few.fill(identity);
    if (count >= 128) {
      std::array<T, 32> many;
      many.fill(identity);
      for (; i + 32 <= count; i += 32) advance(many, numbers + i);
      for (int way = 0; way < 32; way += 8) advance(few, many.data() + way);
    }
    for (; i + 8 <= count; i += 8) advance(few, numbers + i);
    for (int way = 0; way < 4; ++way) result = combine(result, combine(few[way], few[way + 4]));
  }
  for (; i < count; ++i) result = combine(result, numbers[i]);
  return result;
}

}  // namespace runnel::kernels
