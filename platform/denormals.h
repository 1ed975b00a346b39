#pragma once

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace runnel::internal {

/// Makes this thread treat denormal numbers as zero for as long as it lives, as TensorFlow's
/// threads do. A gradient that vanishes over a long loop would otherwise be very slow on x86.
class FlushDenormals {
 public:
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
#ifdef __SSE2__
  FlushDenormals() : old_mode_(_mm_getcsr()) { _mm_setcsr(old_mode_ | kResultsAndOperands); }
  ~FlushDenormals() { _mm_setcsr(old_mode_); }

 private:
  static constexpr unsigned kResultsAndOperands = 0x8040;
  unsigned old_mode_;
#else
  FlushDenormals() {}
#endif
};

}  // namespace runnel::internal
