// Prints the float32 multiply-adds that all cores can do in a second with nothing to load, counted
// as two operations each. No matmul can beat it.
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Register [[gnu::vector_size(kLanes * sizeof(float))]] = float;

constexpr int kSums = 12;  // Enough to hide the latency of each.
constexpr int kRounds = 10'000'000;
constexpr int kTrials = 15;

void multiply_and_add() {
  volatile float unknown = 0.5F;
  const Register half = Register{} + unknown;
  Register sums[kSums];
  for (Register& sum : sums) sum = Register{} + unknown;
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Register& sum : sums) sum = sum * half + half;
  }
  for (const Register& sum : sums) unknown = sum[0] + sum[kLanes - 1];
}

double operations_a_second(int cores) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> threads(cores);
  for (std::thread& thread : threads) thread = std::thread(multiply_and_add);
  for (std::thread& thread : threads) thread.join();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return 2.0 * kLanes * kSums * kRounds * cores / time.count();
}

}  // namespace

int main() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return 1;
  double best = 0;
  for (int i = 0; i < kTrials; ++i) best = std::max(best, operations_a_second(CPU_COUNT(&cores)));
  std::printf("{\"flops\": %.0f}\n", best);
}
