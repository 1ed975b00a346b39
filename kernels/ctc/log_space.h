// Arithmetic on the logarithms of probabilities, a register at a time. Minus infinity stands for 0.
#pragma once

#include <cmath>
#include <limits>

#include "runnel/kernels/simd/eigen.h"

namespace runnel::kernels {

template <class T>
inline constexpr T kLogZero = -std::numeric_limits<T>::infinity();

/// exp(x) for x <= 0. It is exactly 0 where it would be denormal, and for NaN, which is the
/// difference of two logarithms of 0.
template <class T>
Lanes<T> exp_or_zero(const Lanes<T>& x) {
  namespace simd = Eigen::internal;
  const auto exponent = simd::ploadu<Packet<T>>(x.data());
  const auto counts = simd::pcmp_lt(simd::pset1<Packet<T>>(sizeof(T) == 4 ? -87 : -708), exponent);
  Lanes<T> result;
  simd::pstoreu(result.data(), simd::pand(counts, simd::pexp(simd::pand(counts, exponent))));
  return result;
}

template <class T>
Lanes<T> log_add(const Lanes<T>& a, const Lanes<T>& b) {
  const Lanes<T> top = a.max(b);
  return top + (T{1} + exp_or_zero<T>(a.min(b) - top)).log();
}

template <class T>
Lanes<T> log_add(const Lanes<T>& a, const Lanes<T>& b, const Lanes<T>& c) {
  const Lanes<T> higher = a.max(b);
  const Lanes<T> top = higher.max(c);
  return top + (T{1} + exp_or_zero<T>(a.min(b) - top) + exp_or_zero<T>(higher.min(c) - top)).log();
}

/// `count` rounded up to whole registers.
template <class T>
int64_t whole_lanes(int64_t count) {
  return (count + kLanes<T> - 1) / kLanes<T> * kLanes<T>;
}

/// softmax(x)[i] is exp(x[i] - top) / sum.
template <class T>
struct Normalizer {
  T top;
  T sum;  // NaN if `x` has a NaN or an infinite maximum.
};

/// Replaces `x`, which fills whole registers, by exp(x - top).
template <class T>
Normalizer<T> exponentiate(T* x, int64_t count) {
  Lanes<T> tops = load(x);
  for (int64_t i = kLanes<T>; i < count; i += kLanes<T>) tops = tops.max(load(x + i));
  const T top = tops.maxCoeff();
  Lanes<T> sums = Lanes<T>::Zero();
  Lanes<T> nan_if_any = Lanes<T>::Zero();
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    const Lanes<T> shifted = load(x + i) - top;
    const Lanes<T> powers = exp_or_zero<T>(shifted);
    store<T>(x + i, powers);
    sums += powers;
    nan_if_any += shifted;
  }
  return {top, std::isnan(nan_if_any.sum()) ? std::numeric_limits<T>::quiet_NaN() : sums.sum()};
}

/// The same for a row of any length, into `powers`, which has room for whole registers.
template <class T>
Normalizer<T> exponentiate(const T* x, int64_t count, T* powers) {
  const int64_t padded = whole_lanes<T>(count);
  store<T>(powers + padded - kLanes<T>, Lanes<T>::Constant(kLogZero<T>));
  std::copy_n(x, count, powers);
  return exponentiate(powers, padded);
}

}  // namespace runnel::kernels
