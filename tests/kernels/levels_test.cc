#include "runnel/kernels/levels.h"

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "runnel/kernels/simd/gemm_blocks.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

// The level is chosen once, so each of these tests asks in a new process.
void exit_with_level(const char* name) {
  setenv("RUNNEL_SIMD", name, 1);
  try {
    std::_Exit(static_cast<int>(kernels::simd_level()));
  } catch (const Error& error) {
    std::fputs(error.what(), stderr);
    std::_Exit(9);
  }
}

// What Linux says of the CPU.
int level_of_machine() {
  std::ostringstream text;
  text << std::ifstream("/proc/cpuinfo").rdbuf();
  if (mentions(text.str(), {" avx512f", " avx512vl", " avx512dq", " avx512bw"})) return 2;
  return mentions(text.str(), {" avx2", " fma"}) ? 1 : 0;
}

TEST(LevelsDeathTest, TheVariableLowersTheLevelAndNeverRaisesIt) {
  if (!std::ifstream("/proc/cpuinfo")) GTEST_SKIP();
  using ::testing::ExitedWithCode;
  const int highest = level_of_machine();
  EXPECT_EXIT(exit_with_level(""), ExitedWithCode(highest), "");
  EXPECT_EXIT(exit_with_level("avx512"), ExitedWithCode(highest), "");
  EXPECT_EXIT(exit_with_level("avx2"), ExitedWithCode(std::min(highest, 1)), "");
  EXPECT_EXIT(exit_with_level("baseline"), ExitedWithCode(0), "");
  EXPECT_EXIT(exit_with_level("sse9"), ExitedWithCode(9), "RUNNEL_SIMD must be baseline, .*sse9");
}

TEST(Levels, TheTableIsTheLevels) {
  const int least_lanes[] = {1, 8, 16};
  EXPECT_GE(kernels::simd_kernels<kernels::GemmKernels<float>>().lanes,
            least_lanes[static_cast<int>(kernels::simd_level())]);
}

}  // namespace
}  // namespace runnel::testing
