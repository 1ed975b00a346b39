// Each of these is within a few units in the last place, unless its comment says otherwise.
#include "runnel/kernels/simd/transcendental.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "runnel/kernels/simd/eigen.h"

namespace runnel::kernels {
namespace {

namespace simd = Eigen::internal;

// The compiler's own vectors, which have operators and `?:` at every width.
using Floats [[gnu::vector_size(kLanes<float> * 4)]] = float;
using Bits [[gnu::vector_size(kLanes<float> * 4)]] = uint32_t;

constexpr uint32_t kSignBit = 1U << 31;

Floats from_packet(Packet<float> x) { return std::bit_cast<Floats>(x); }
Packet<float> to_packet(Floats x) { return std::bit_cast<Packet<float>>(x); }
Floats from_lanes(const Lanes<float>& x) {
  return from_packet(simd::ploadu<Packet<float>>(x.data()));
}
Lanes<float> to_lanes(Floats x) {
  Lanes<float> lanes;
  simd::pstoreu(lanes.data(), to_packet(x));
  return lanes;
}
Bits bits_of(Floats x) { return std::bit_cast<Bits>(x); }
Floats from_bits(Bits bits) { return std::bit_cast<Floats>(bits); }

Floats all(float number) { return from_packet(simd::pset1<Packet<float>>(number)); }
Floats magnitude(Floats x) { return from_bits(bits_of(x) & ~kSignBit); }
Floats multiply_add(Floats a, Floats b, Floats c) {
  return from_packet(simd::pmadd(to_packet(a), to_packet(b), to_packet(c)));
}
// NaN passes these two.
Floats at_least(Floats x, float low) {
  return from_packet(simd::pmax(to_packet(x), to_packet(all(low))));
}
Floats at_most(Floats x, float high) {
  return from_packet(simd::pmin(to_packet(x), to_packet(all(high))));
}

/// The coefficients start with the highest power's.
template <class... Coefficients>
Floats polynomial(Floats x, float highest, Coefficients... others) {
  Floats sum = all(highest);
  ((sum = multiply_add(sum, x, all(others))), ...);
  return sum;
}

// Eigen 3.4 clamps the argument, so the smallest results are denormal, which a run flushes to 0.
Floats exponential(Floats x) {
#if defined(__AVX512F__)
  // Eigen 3.4's version for AVX-512 overflows from 88.38 on, and its generic one rightly at 88.72.
  return from_packet(simd::pexp_float(to_packet(x)));
#else
  return from_lanes(to_lanes(x).exp());
#endif
}

Floats logarithm(Floats x) { return from_lanes(to_lanes(x).log()); }
Floats log_of_one_plus(Floats x) { return from_lanes(to_lanes(x).log1p()); }
Floats sine(Floats x) { return from_lanes(to_lanes(x).sin()); }
Floats cosine(Floats x) { return from_lanes(to_lanes(x).cos()); }
Floats hyperbolic_tangent(Floats x) { return from_lanes(to_lanes(x).tanh()); }

// Eigen 3.4's logistic function loses all relative precision below -9. This is e / (1 + e), where
// e is the square of 2^n * exp(r), and r is in [-0.35, 0.35]. The polynomial for exp(r) has
// TensorFlow's coefficients: their slight bias adds up over a recurrence, and so must be the same.
Floats logistic(Floats x) {
  // Past these limits the result is 0 or 1.
  const Floats half = at_most(at_least(x, -110), 20) * 0.5F;
  // Adding this leaves n, rounded and with an exponent's bias, in the lowest bits.
  constexpr float kShifter = 0x1.8p23F + 127;
  const Floats shifted = multiply_add(half, all(std::numbers::log2e_v<float>), all(kShifter));
  const Floats n = shifted - kShifter;
  // The first part of log(2) is short, so that its product with n is exact.
  const Floats r = multiply_add(n, all(2.12194440e-4F), multiply_add(n, all(-0.693359375F), half));
  const Floats square = r * r;
  const Floats higher_terms = multiply_add(r, polynomial(square, 8.334713057e-3F, 0.1666687727F),
                                           polynomial(square, 4.189866781e-2F, 0.4999914169F));
  const Floats root =
      multiply_add(square, higher_terms, r + 1.F) * from_bits(bits_of(shifted) << 23);
  const Floats e = root * root;
  return e / (e + 1.F);
}

// The polynomials from here on are minimax fits of the relative error, over the ranges given.

// Near 0, exp(x) - 1 would cancel.
Floats exponential_linear(Floats x) {
  const Floats higher_terms =  // On [-0.5, 0].
      polynomial(x, 1.16326951e-3F, 8.23719613e-3F, 0.0416496061F, 0.166665599F, 0.5F);
  const Floats negative = x < -0.5F ? exponential(x) - 1.F : multiply_add(x * x, higher_terms, x);
  return x < 0.F ? negative : x;
}

Floats softplus(Floats x) { return at_least(x, 0) + log_of_one_plus(exponential(-magnitude(x))); }

constexpr float kStartOfTail = 0.75F;

// erf(x) for x nearer to 0 than `kStartOfTail`.
Floats central_erf(Floats x) {
  return x *
         polynomial(x * x, 4.15881118e-3F, -0.0263602324F, 0.11273735F, -0.376119286F, 1.12837911F);
}

// erfc(x) from `kStartOfTail` on. It is exp(-x^2) times a smooth function of 2 / (2 + x).
Floats tail_erfc(Floats any_x) {
  const Floats x = at_most(any_x, 10.1F);  // From here on the result is 0.
  const Floats t = 2.F / (2.F + x);
  const Floats smooth =
      t * polynomial(t - 0.5F, 0.0774468631F, 0.0910593644F, -0.106284909F, -0.17186442F,
                     0.14584969F, 0.558942378F, 0.687160075F, 0.510791361F);
  // exp would magnify the rounding of x^2 up to a hundredfold, so that is found and made up for.
  // The square of the upper half of x's digits is exact.
  const Floats square = x * x;
  const Floats upper = from_bits(bits_of(x) & 0xFFFFF000U);
  const Floats excess = multiply_add(upper - x, upper + x, square - upper * upper);
  return exponential(-square) * multiply_add(smooth, excess, smooth);
}

Floats error_function(Floats x) {
  const Floats size = magnitude(x);
  const Floats outer = from_bits(bits_of(1.F - tail_erfc(size)) | (bits_of(x) & kSignBit));
  return size < kStartOfTail ? central_erf(x) : outer;
}

Floats complementary_error_function(Floats x) {
  const Floats size = magnitude(x);
  const Floats tail = tail_erfc(size);
  return size < kStartOfTail ? 1.F - central_erf(x) : (x < 0.F ? 2.F - tail : tail);
}

// Squares and cubes are nearly all the powers that models take. For the others, a vectorised
// function as exact as the C library's was no faster than it.
Floats power(Floats x, Floats y) {
  Floats result = x * x * (y == 3.F ? x : all(1));
  const Bits is_other = std::bit_cast<Bits>((y != 2.F) & (y != 3.F));
  uint32_t any = 0;
  for (int i = 0; i < kLanes<float>; ++i) any |= is_other[i];
  if (any == 0) return result;
  for (int i = 0; i < kLanes<float>; ++i) {
    if (is_other[i] != 0) result[i] = std::pow(x[i], y[i]);
  }
  return result;
}

/// The last `count` elements of a row, fewer than a register holds. The other lanes have some
/// number that no function is slow on.
Floats load_end(const float* from, int count) {
  // A masked load has to wait for recent stores to reach the cache, which these two do not.
  if (count == 1) return all(*from);
#if defined(__AVX512DQ__)
  if (count == 8) return _mm512_broadcast_f32x8(_mm256_loadu_ps(from));
#elif defined(__AVX2__) && !defined(__AVX512F__)
  if (count == 4) return _mm256_set_m128(_mm_loadu_ps(from), _mm_loadu_ps(from));
#endif
  return from_lanes(load_first(from, count, 2.F));
}

template <auto kFunction, int... kOperands>
[[gnu::flatten]] void map_floats(const std::byte* const* operands, std::byte* result,
                                 int64_t count) {
  const float* const in[] = {reinterpret_cast<const float*>(operands[kOperands])...};
  auto* const out = reinterpret_cast<float*>(result);
  int64_t i = 0;
  for (; i + kLanes<float> <= count; i += kLanes<float>) {
    store<float>(out + i, to_lanes(kFunction(from_lanes(load(in[kOperands] + i))...)));
  }
  if (const int rest = static_cast<int>(count - i); rest > 0) {
    store_first<float>(out + i, to_lanes(kFunction(load_end(in[kOperands] + i, rest)...)), rest);
  }
}

}  // namespace

template <>
FloatRows kernels_at<kLevel>() {
  return {.exp = map_floats<exponential, 0>,
          .log = map_floats<logarithm, 0>,
          .log1p = map_floats<log_of_one_plus, 0>,
          .sin = map_floats<sine, 0>,
          .cos = map_floats<cosine, 0>,
          .erf = map_floats<error_function, 0>,
          .erfc = map_floats<complementary_error_function, 0>,
          .tanh = map_floats<hyperbolic_tangent, 0>,
          .sigmoid = map_floats<logistic, 0>,
          .elu = map_floats<exponential_linear, 0>,
          .softplus = map_floats<softplus, 0>,
          .pow = map_floats<power, 0, 1>};
}

}  // namespace runnel::kernels
