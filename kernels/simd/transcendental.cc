#include "runnel/kernels/simd/transcendental.h"

#include <bit>
#include <numbers>

#include "runnel/kernels/simd/eigen.h"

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

// Eigen 3.4's logistic function loses all relative precision below -9. This is e / (1 + e), where
// e is the square of 2^n * exp(r), and r is in [-0.35, 0.35]. The polynomial for exp(r) has
// TensorFlow's coefficients: their slight bias adds up over a recurrence, and so must be the same.
Floats logistic(const Floats& lanes) {
  namespace simd = Eigen::internal;
  using simd::padd, simd::pmadd, simd::pmul;
  const auto all = [](float number) { return simd::pset1<Packet<float>>(number); };
  // Past these limits the result is 0 or 1. NaN passes both.
  const auto x =
      simd::pmin(simd::pmax(simd::ploadu<Packet<float>>(lanes.data()), all(-110)), all(20));
  const auto half = pmul(x, all(0.5F));
  // Adding this leaves n, rounded and with an exponent's bias, in the lowest bits.
  const auto shifter = all(0x1.8p23F + 127);
  const auto shifted = pmadd(half, all(std::numbers::log2e_v<float>), shifter);
  const auto n = simd::psub(shifted, shifter);
  using Bits [[gnu::vector_size(sizeof(shifted))]] = uint32_t;
  const auto power = std::bit_cast<Packet<float>>(std::bit_cast<Bits>(shifted) << 23);
  // The first part of log(2) is short, so that its product with n is exact.
  const auto r = pmadd(n, all(2.12194440e-4F), pmadd(n, all(-0.693359375F), half));
  const auto square = pmul(r, r);
  const auto higher_terms = pmadd(r, pmadd(square, all(8.334713057e-3F), all(0.1666687727F)),
                                  pmadd(square, all(4.189866781e-2F), all(0.4999914169F)));
  const auto root = pmul(pmadd(square, higher_terms, padd(r, all(1))), power);
  const auto e = pmul(root, root);
  Floats result;
  simd::pstoreu(result.data(), simd::pdiv(e, padd(e, all(1))));
  return result;
}

// Eigen 3.4 clamps the argument, so the smallest results are denormal, which a run flushes to 0.
void exp_of_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return exponential(x); });
}

void log_of_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return x.log(); });
}

void tanh_of_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return x.tanh(); });
}

void sigmoid_of_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  map_floats(operands, result, count, [](const Floats& x) -> Floats { return logistic(x); });
}

}  // namespace

template <>
FloatRows kernels_at<kLevel>() {
  return {.exp = exp_of_row, .log = log_of_row, .tanh = tanh_of_row, .sigmoid = sigmoid_of_row};
}

}  // namespace runnel::kernels
