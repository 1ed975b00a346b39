// The inner loops of CTC, on the logarithms of probabilities. Minus infinity stands for 0.
#pragma once

#include <cstdint>
#include <limits>

#include "runnel/kernels/levels.h"

namespace runnel::kernels {

template <class T>
inline constexpr T kLogZero = -std::numeric_limits<T>::infinity();

/// softmax(x)[i] is exp(x[i] - top) / sum.
template <class T>
struct Normalizer {
  T top;
  double sum;  // NaN if `x` has a NaN or an infinite maximum.
};

/// The log-weights of staying in each state of an alignment, and of reaching it from two states
/// before. These rows and all others of states fill whole registers, and have two impossible states
/// on each side.
template <class T>
struct Transitions {
  const T* stay;
  const T* skip;
  int64_t states;
};

template <class T>
struct LogSpace {
  int64_t lanes;

  /// Of a row of any length. `out` may be `x`.
  Normalizer<T> (*softmax)(const T* x, T* out, int64_t count);

  // The rest read and write whole registers, so their arrays must have room for that.

  /// log(exp(a) + exp(b)). `out` may be either.
  void (*add)(const T* a, const T* b, T* out, int64_t count);
  /// For each of the values, how many are greater.
  void (*count_greater)(const T* values, int32_t count, int32_t* out);

  /// Subtracts a row's maximum from it, unless all its states are impossible, and returns that.
  T (*rescale)(T* row, int64_t states);
  /// From one frame's alpha to the next one's, which is then rescaled.
  T (*forward)(const Transitions<T>& moves, const T* before, const T* emissions, T* alpha);
  /// Takes `beta` one frame back, and turns that frame's `alpha` into each state's share of the
  /// alignments. It overwrites the `emissions`.
  void (*backward)(const Transitions<T>& moves, T* alpha, T* emissions, T* beta);
};

/// `count` rounded up to whole registers.
template <class T>
int64_t whole_lanes(int64_t count) {
  const int64_t lanes = simd_kernels<LogSpace<T>>().lanes;
  return (count + lanes - 1) / lanes * lanes;
}

}  // namespace runnel::kernels
