#include "runnel/platform/cpu_check.h"

#include <cstdio>
#include <cstdlib>

namespace runnel::internal {

#if defined(__x86_64__)

// The compiler defines a macro such as __AVX2__, as 1, for each extension that it may use. Any
// other stays a name, and is spelt with an underscore first.
#define RUNNEL_SPELLING(macro) #macro
#define RUNNEL_REQUIRE(macro, extension) \
  if (RUNNEL_SPELLING(macro)[0] == '1' && !__builtin_cpu_supports(extension)) refuse(extension)

// These two functions keep to the first x86-64, and so must call nothing that is inline, as
// fprintf may be.
#define RUNNEL_ANY_CPU gnu::target("arch=x86-64,no-sse3,no-popcnt,no-bmi,no-bmi2,no-lzcnt,no-movbe")

[[noreturn, RUNNEL_ANY_CPU]] static void refuse(const char* extension) {
  std::fputs("runnel: This build of Runnel needs a CPU with ", stderr);
  std::fputs(extension, stderr);
  std::fputs(
      ", which this one lacks. Build Runnel on this machine, or for any CPU with "
      "-DRUNNEL_ARCH=x86-64.\n",
      stderr);
  std::_Exit(EXIT_FAILURE);
}

// 101 is the earliest priority that a program may ask for.
[[gnu::constructor(101), RUNNEL_ANY_CPU]] void check_cpu() {
  __builtin_cpu_init();
  RUNNEL_REQUIRE(__SSE3__, "sse3");
  RUNNEL_REQUIRE(__SSSE3__, "ssse3");
  RUNNEL_REQUIRE(__SSE4_2__, "sse4.2");
  RUNNEL_REQUIRE(__POPCNT__, "popcnt");
  RUNNEL_REQUIRE(__AVX__, "avx");
  RUNNEL_REQUIRE(__AVX2__, "avx2");
  RUNNEL_REQUIRE(__FMA__, "fma");
  RUNNEL_REQUIRE(__BMI2__, "bmi2");
  RUNNEL_REQUIRE(__AVX512F__, "avx512f");
  RUNNEL_REQUIRE(__AVX512VL__, "avx512vl");
  RUNNEL_REQUIRE(__AVX512VNNI__, "avx512vnni");
  RUNNEL_REQUIRE(__AVX512VBMI2__, "avx512vbmi2");
#if defined(__AVX512FP16__) && !defined(__clang__)  // Clang 14 cannot ask for it.
  RUNNEL_REQUIRE(__AVX512FP16__, "avx512fp16");
#endif
}

#else

void check_cpu() {}

#endif

}  // namespace runnel::internal
