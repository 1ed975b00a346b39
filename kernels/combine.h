// The ways in which reductions and scatters combine two numbers. Integers wrap around, and NaN
// wins every comparison.
#pragma once

#include <array>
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

inline constexpr auto kPlus = []<class T>(T a, T b) -> T { return wrapping(a) + wrapping(b); };
inline constexpr auto kMinus = []<class T>(T a, T b) -> T { return wrapping(a) - wrapping(b); };
inline constexpr auto kTimes = []<class T>(T a, T b) -> T { return wrapping(a) * wrapping(b); };
inline constexpr auto kLarger = []<class T>(T a, T b) -> T { return (b > a) | (b != b) ? b : a; };
inline constexpr auto kSmaller = []<class T>(T a, T b) -> T { return (b < a) | (b != b) ? b : a; };

/// Combines `count` numbers, in an order that depends on the count alone. `identity` changes
/// nothing when it is combined.
template <class T, class Combine>
T fold(const T* numbers, int64_t count, T identity, Combine combine) {
  // Separate running results, which the compiler keeps in SIMD registers.
  constexpr int kWays = 32;
  T result = identity;
  int64_t i = 0;
  if (count >= kWays) {
    std::array<T, kWays> ways;
    ways.fill(identity);
    for (; i + kWays <= count; i += kWays) {
#pragma GCC unroll 1
      for (int way = 0; way < kWays; ++way) ways[way] = combine(ways[way], numbers[i + way]);
    }
#pragma GCC unroll 1
    for (int way = 0; way < kWays / 4; ++way) {
      ways[way] =
          combine(combine(ways[way], ways[way + 8]), combine(ways[way + 16], ways[way + 24]));
    }
    for (int way = 0; way < kWays / 4; ++way) result = combine(result, ways[way]);
  }
  for (; i < count; ++i) result = combine(result, numbers[i]);
  return result;
}

}  // namespace runnel::kernels
