// Turning a function of single elements into a loop over rows, for each level of instructions.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "runnel/kernels/levels.h"

namespace runnel::kernels {

/// Computes `count` results from as many elements of each operand. The result may be an operand.
/// An element's bits depend neither on its position nor on the count.
using RowFunction = void (*)(const std::byte* const* operands, std::byte* result, int64_t count);

// Rows are often short, so a row is taken a register at a time and then by halves of one. Loops of
// a known length need none of the set-up and the scalar end of a loop of any length.
template <class Function, class Result, class... Operands>
class RowLoop {
 public:
  static void baseline(const std::byte* const* operands, std::byte* result, int64_t count) {
    run<kBaselineBytes>(operands, result, count, std::index_sequence_for<Operands...>());
  }
#if defined(__x86_64__)
  [[RUNNEL_FOR_AVX2]] static void avx2(const std::byte* const* operands, std::byte* result,
                                       int64_t count) {
    run<32>(operands, result, count, std::index_sequence_for<Operands...>());
  }
  [[RUNNEL_FOR_AVX512]] static void avx512(const std::byte* const* operands, std::byte* result,
                                           int64_t count) {
    run<64>(operands, result, count, std::index_sequence_for<Operands...>());
  }
#endif

 private:
  static constexpr int kBaselineBytes = 16;

  template <int kRegisterBytes, size_t... I>
  [[gnu::always_inline]] static void run(const std::byte* const* operands, std::byte* result,
                                         int64_t count, std::index_sequence<I...> /*indices*/) {
    constexpr int kWidth = kRegisterBytes / std::min({sizeof(Result), sizeof(Operands)...});
    map<kWidth>(count, reinterpret_cast<Result*>(result),
                reinterpret_cast<const Operands*>(operands[I])...);
  }

  template <int kWidth>
  [[gnu::always_inline]] static void map(int64_t count, Result* out, const Operands*... in) {
    if (count == 1) return map_piece<1>(out, in...);
    int64_t i = 0;
    for (; i + kWidth <= count; i += kWidth) map_piece<kWidth>(out + i, in + i...);
    if (i < count) map_rest<kWidth / 2>(count - i, out + i, in + i...);
  }

  // Takes fewer than `2 * kWidth` elements.
  template <int kWidth>
  [[gnu::always_inline]] static void map_rest(int64_t count, Result* out, const Operands*... in) {
    if constexpr (kWidth > 0) {
      const int64_t done = count & kWidth;
      if (done != 0) map_piece<kWidth>(out, in...);
      map_rest<kWidth / 2>(count, out + done, in + done...);
    }
  }

  template <int kWidth>
  [[gnu::always_inline]] static void map_piece(Result* out, const Operands*... in) {
#if defined(__clang__)
    Result results[kWidth];
    for (int i = 0; i < kWidth; ++i) results[i] = static_cast<Result>(Function{}(in[i]...));
    __builtin_memcpy(out, results, sizeof(results));
#else
    // GCC would not vectorise the conditions in a loop that it had unrolled.
#pragma GCC ivdep
#pragma GCC unroll 1
    for (int i = 0; i < kWidth; ++i) out[i] = static_cast<Result>(Function{}(in[i]...));
#endif
  }
};

/// The `RowFunction` of a function object that has no state and cannot be vectorised.
template <class Function, class Result, class... Operands>
void scalar_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  [&]<size_t... I>(std::index_sequence<I...>) {
    for (int64_t i = 0; i < count; ++i) {
      reinterpret_cast<Result*>(result)[i] =
          static_cast<Result>(Function{}(reinterpret_cast<const Operands*>(operands[I])[i]...));
    }
  }
  (std::index_sequence_for<Operands...>());
}

/// The `RowFunction` of a function object that has no state, for the chosen level.
template <class Function, class Result, class... Operands>
RowFunction row_function() {
  if constexpr ((std::is_arithmetic_v<Operands> && ...)) {
    using Loop = RowLoop<Function, Result, Operands...>;
#if defined(__x86_64__)
    if (simd_level() == SimdLevel::avx512) return Loop::avx512;
    if (simd_level() == SimdLevel::avx2) return Loop::avx2;
#endif
    return Loop::baseline;
  } else {
    return scalar_row<Function, Result, Operands...>;
  }
}

}  // namespace runnel::kernels
