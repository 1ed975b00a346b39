// The choice of instruction set, which is made once, at run time. There are two ways to use it: a
// plain loop goes through `vectorised`, and code written on registers goes in kernels/simd/.
#pragma once

namespace runnel::kernels {

/// The baseline is what the rest of the library is compiled for. Only x86-64 has the others.
enum class SimdLevel { baseline, avx2, avx512 };

/// The highest level that this CPU has, or the one that the environment variable RUNNEL_SIMD names
/// if that is lower. Throws if the variable names no level.
SimdLevel simd_level();

// Attributes that compile one function for a level, with the calls in it inlined. A call that
// cannot be inlined goes to baseline code, so no wide instruction leaks. kernels/CMakeLists.txt and
// `simd_level` name the same extensions.
#if defined(__x86_64__)
#define RUNNEL_FOR_AVX2 gnu::flatten, gnu::target("avx2,fma")
#define RUNNEL_FOR_AVX512 gnu::flatten, gnu::target("avx2,fma,avx512f,avx512vl,avx512dq,avx512bw")

template <class Loop>
[[RUNNEL_FOR_AVX2]] auto run_with_avx2(Loop loop) {
  return loop();
}

template <class Loop>
[[RUNNEL_FOR_AVX512]] auto run_with_avx512(Loop loop) {
  return loop();
}
#endif

/// Returns `loop()`, which the compiler vectorises once for each level. It should capture by value
/// and do nothing but arithmetic, as all that it calls is copied for each level.
template <class Loop>
auto vectorised(Loop loop) {
#if defined(__x86_64__)
  const SimdLevel level = simd_level();
  if (level == SimdLevel::avx512) return run_with_avx512(loop);
  if (level == SimdLevel::avx2) return run_with_avx2(loop);
#endif
  return loop();
}

/// A struct of function pointers. A source in kernels/simd/, which is compiled once for each level,
/// specialises this for its own table and `kLevel`.
template <SimdLevel level, class Table>
Table kernels_at();

/// The table of the chosen level.
template <class Table>
const Table& simd_kernels() {
  static const Table table = [] {
    [[maybe_unused]] const SimdLevel level = simd_level();
#if defined(__x86_64__)
    if (level == SimdLevel::avx512) return kernels_at<SimdLevel::avx512, Table>();
    if (level == SimdLevel::avx2) return kernels_at<SimdLevel::avx2, Table>();
#endif
    return kernels_at<SimdLevel::baseline, Table>();
  }();
  return table;
}

}  // namespace runnel::kernels
