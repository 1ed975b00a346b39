#include "runnel/kernels/levels.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "absl/strings/escaping.h"
#include "runnel/core/error.h"

namespace runnel::kernels {
namespace {

SimdLevel level_of_cpu() {
#if defined(__x86_64__)
  __builtin_cpu_init();  // A static initialiser may get here first.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return SimdLevel::baseline;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return has_avx512 ? SimdLevel::avx512 : SimdLevel::avx2;
#else
  return SimdLevel::baseline;
#endif
}

SimdLevel highest_allowed_level() {
  const char* variable = std::getenv("RUNNEL_SIMD");
  const std::string_view name = variable != nullptr ? variable : "";
  if (name == "baseline") return SimdLevel::baseline;
  if (name == "avx2") return SimdLevel::avx2;
  if (name == "avx512" || name.empty()) return SimdLevel::avx512;
  fail("The environment variable RUNNEL_SIMD must be baseline, avx2 or avx512, but is \"",
       absl::CHexEscape(variable), "\".");
}

}  // namespace

SimdLevel simd_level() {
  static const SimdLevel level = std::min(level_of_cpu(), highest_allowed_level());
  return level;
}

}  // namespace runnel::kernels
