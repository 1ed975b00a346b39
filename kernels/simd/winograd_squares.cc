#include "runnel/kernels/simd/winograd_squares.h"

#include <array>

#include "runnel/kernels/simd/registers.h"

namespace runnel::kernels {
namespace {

using Floats = Vector<float>;

std::array<Floats, 4> terms_of(Floats a, Floats b, Floats c, Floats d) {
  return {a - c, b + c, c - b, b - d};
}

std::array<Floats, 2> pixels_of(Floats a, Floats b, Floats c, Floats d) {
  return {a + b + c, b - c - d};
}

[[gnu::flatten]] void to_terms(const float* const* pixels, int64_t channels, float* terms,
                               int64_t step) {
  for_registers<float>(0, channels, [&](int64_t at, int lanes) {
    const auto row = [&](int y) {
      const auto pixel = [&](int x) { return read(pixels[4 * y + x] + at, lanes, 0.F); };
      return terms_of(pixel(0), pixel(1), pixel(2), pixel(3));
    };
    const std::array<Floats, 4> rows[] = {row(0), row(1), row(2), row(3)};
    for (int x = 0; x < 4; ++x) {
      const auto column = terms_of(rows[0][x], rows[1][x], rows[2][x], rows[3][x]);
      for (int y = 0; y < 4; ++y) write<float>(terms + (4 * y + x) * step + at, column[y], lanes);
    }
  });
}

[[gnu::flatten]] bool to_pixels(const float* terms, int64_t step, const float* bias,
                                int64_t channels, float* const* pixels) {
  Floats zeros = {};  // They turn into NaN with any number that is not finite.
  for_registers<float>(0, channels, [&](int64_t at, int lanes) {
    const auto row = [&](int y) {
      const auto term = [&](int x) { return read(terms + (4 * y + x) * step + at, lanes, 0.F); };
      return pixels_of(term(0), term(1), term(2), term(3));
    };
    const std::array<Floats, 2> rows[] = {row(0), row(1), row(2), row(3)};
    const Floats offset = read(bias + at, lanes, 0.F);
    for (int x = 0; x < 2; ++x) {
      const auto column = pixels_of(rows[0][x], rows[1][x], rows[2][x], rows[3][x]);
      zeros += (column[0] + column[1]) * 0.F;
      for (int y = 0; y < 2; ++y) write<float>(pixels[2 * y + x] + at, column[y] + offset, lanes);
    }
  });
  return across<float>(zeros, kSum) == 0;
}

}  // namespace

template <>
WinogradKernels kernels_at<kLevel>() {
  return {.to_terms = to_terms, .to_pixels = to_pixels};
}

}  // namespace runnel::kernels
