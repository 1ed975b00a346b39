// Eigen, for the sources in this folder.
//
// Those are compiled once for each level, and the linker keeps just one copy of an inline function.
// So they work on plain pointers and include nothing from core/, their own functions are in an
// unnamed namespace or in the level's, and from the standard library they use only what is small
// enough to be inlined. A test checks that their objects define nothing that could be shared.
#pragma once

// GCC 12 takes the deliberately undefined vectors in its own AVX-512 intrinsics for mistakes.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#if defined(__x86_64__)
#include <immintrin.h>
#endif
#include <Eigen/Core>
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "runnel/kernels/levels.h"

namespace runnel::kernels {
inline namespace RUNNEL_SIMD_LEVEL {

/// The level that this source is being compiled for. RUNNEL_ARCH may allow it wider registers.
inline constexpr SimdLevel kLevel = SimdLevel::RUNNEL_SIMD_LEVEL;

// GCC remarks that a register type's aliasing attribute is lost in a template argument.
#pragma GCC diagnostic ignored "-Wignored-attributes"

/// A SIMD register, for Eigen's low-level functions.
template <class T>
using Packet = typename Eigen::internal::packet_traits<T>::type;

/// The number of elements in one SIMD register.
template <class T>
inline constexpr int kLanes = Eigen::internal::packet_traits<T>::size;

/// One register of elements. Eigen's arrays of run-time size use scalar code at unaligned ends,
/// which rounds differently, so results would depend on addresses. Whole registers do not.
template <class T>
using Lanes = Eigen::Array<T, kLanes<T>, 1>;

template <class T>
Lanes<T> load(const T* from) {
  return Eigen::Map<const Lanes<T>>(from);
}

template <class T>
void store(T* to, const Lanes<T>& lanes) {
  Eigen::Map<Lanes<T>>{to} = lanes;
}

#if defined(__AVX2__)
inline __m256i first_lanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

/// Loads the first `count` lanes, fewer than all, and fills the others with `padding`.
template <class T>
Lanes<T> load_first(const T* from, int count, T padding = 0) {
  Lanes<T> lanes = Lanes<T>::Constant(padding);
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) {
    const __mmask16 mask = (1U << count) - 1;
    _mm512_storeu_ps(lanes.data(), _mm512_mask_loadu_ps(_mm512_set1_ps(padding), mask, from));
    return lanes;
  }
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<T, float>) {
    const __m256i mask = first_lanes(count);
    _mm256_storeu_ps(lanes.data(),
                     _mm256_blendv_ps(_mm256_set1_ps(padding), _mm256_maskload_ps(from, mask),
                                      _mm256_castsi256_ps(mask)));
    return lanes;
  }
#endif
  for (int i = 0; i < kLanes<T> - 1; ++i) {
    if (i < count) lanes[i] = from[i];
  }
  return lanes;
}

template <class T>
void store_first(T* to, const Lanes<T>& lanes, int count) {
  // A masked store is slow on AMD's CPUs and delays the next load of its memory on all. A loop
  // would become a call of memcpy.
  const T* from = lanes.data();
#pragma GCC unroll 4
  for (int piece = kLanes<T> / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(to, from, piece * sizeof(T));
    to += piece;
    from += piece;
  }
}

}  // namespace RUNNEL_SIMD_LEVEL
}  // namespace runnel::kernels
