#include "runnel/kernels/transcendental.h"

#include <bit>
#include <numbers>

#include "runnel/kernels/eigen.h"

namespace runnel::kernels {
namespace {

using Floats = Lanes<float>;

template <class Function>
void map_floats(const std::byte* const* operands, std::byte* result, int64_t count,
                Function function) {
  map_lanes(reinterpret_cast<const float*>(operands[0]), reinterpret_cast<float*>(result), count,
            function);
}

Floats exponential(const Floats& x) {
#if defined(__AVX512F__)
  // Eigen 3.4's version for AVX-512 overflows from 88.38 on, and its generic one rightly at 88.72.
  Floats result;
  _mm512_storeu_ps(result.data(), Eigen::internal::pexp_float(_mm512_loadu_ps(x.data())));
  return result;
#else
  return x.exp();
#endif
}

// Eigen's own logistic function loses all relative precision below -9, and its exp spends half its
// time on results that do not matter here. This is 1 / (1 + 2^n * e^r), with r in [-0.35, 0.35].
Floats logistic(const Floats& lanes) {
  namespace simd = Eigen::internal;
  const auto all = [](float number) { return simd::pset1<Packet<float>>(number); };
  // Adding this leaves n, rounded and with an exponent's bias, in the lowest bits.
  const auto shifter = all(0x1.8p23F + 127);
  // At the lower limit 2^n is infinite, so the result is 0. NaN passes both.
  const auto x =
      simd::pmin(simd::pmax(simd::ploadu<Packet<float>>(lanes.data()), all(-88.8F)), all(87));
  const auto shifted = simd::pmadd(x, all(-std::numbers::log2e_v<float>), shifter);
  const auto n = simd::psub(shifted, shifter);
  // The first part of log(2) is short, so that its product with n is exact.
  const auto minus_r = simd::pmadd(n, all(-2.12194440e-4F), simd::pmadd(n, all(0.693359375F), x));
  auto series = all(1.F / 720);
  for (const float coefficient : {-1.F / 120, 1.F / 24, -1.F / 6, 0.5F, -1.F, 1.F}) {
    series = simd::pmadd(series, minus_r, all(coefficient));
  }
  using Bits [[gnu::vector_size(sizeof(shifted))]] = uint32_t;
  const auto power = std::bit_cast<Packet<float>>(std::bit_cast<Bits>(shifted) << 23);
  Floats result;
  simd::pstoreu(result.data(), simd::pdiv(all(1), simd::pmadd(series, power, all(1))));
  return result;
}

}  // namespace

// Eigen 3.4 clamps the argument, so the smallest results are denormal, which a run flushes to 0.
void exp_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return exponential(x); });
}

void log_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return x.log(); });
}

void tanh_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return x.tanh(); });
}

void sigmoid_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return logistic(x); });
}

}  // namespace runnel::kernels
