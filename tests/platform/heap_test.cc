#include "runnel/platform/heap.h"

#include <cmath>
#include <random>

#include "runnel/core/allocator.h"
#include "tests/testing.h"

namespace runnel::internal {
namespace {

constexpr size_t kMiB = 1 << 20;

TEST(Heap, BlocksOfRandomSizesNeverOverlapAndAllGoBack) {
  Allocator::shrink_all();
  const size_t before = Heap::total_mapped();
  const Allocator::Handle allocator = Allocator::create();
  std::mt19937 random(1);
  std::vector<Buffer*> blocks(300);
  const auto release = [&](size_t i) {
    if (blocks[i] == nullptr) return;
    for (size_t at = 0; at < blocks[i]->bytes; at += 1021)
      ASSERT_EQ(blocks[i]->data()[at], std::byte(i));
    std::exchange(blocks[i], nullptr)->release();
  };
  for (int step = 0; step < 6000; ++step) {
    const size_t i = random() % blocks.size();
    release(i);
    // The sizes drift upwards, so that old free blocks serve no new request.
    const double bits = std::uniform_real_distribution(0.0, 4.0)(random) + step % 2000 / 125.0;
    blocks[i] = allocator->allocate(static_cast<size_t>(std::exp2(bits)));
    ASSERT_EQ(reinterpret_cast<uintptr_t>(blocks[i]->data()) % 64, 0);
    std::fill_n(blocks[i]->data(), blocks[i]->bytes, std::byte(i));
    ASSERT_LE(Heap::total_mapped(), before + allocator->usage().peak_bytes * 3 / 2 + 30 * kMiB);
    if (step % 2500 == 0) Allocator::shrink_all();
  }
  for (size_t i = 0; i < blocks.size(); ++i) release(i);
  Allocator::shrink_all();
  EXPECT_LE(Heap::total_mapped(), before + kMiB);
}

TEST(Heap, RepeatedPhasesOfDifferentSizesShareOneMapping) {
  const size_t before = Heap::total_mapped();
  const Allocator::Handle allocator = Allocator::create();
  size_t settled = 0;
  for (int run = 0; run < 4; ++run) {
    allocator->begin_run();
    for (const size_t size : {40 * kMiB, 50 * kMiB, 60 * kMiB}) {
      allocator->allocate(size)->release();
      if (run > 1) {
        EXPECT_EQ(Heap::total_mapped(), settled);
      }
      settled = Heap::total_mapped();
    }
  }
  EXPECT_LE(settled, before + 100 * kMiB);
}

TEST(Allocator, SaysWhetherARunHasRoom) {
  const Allocator::Handle allocator = Allocator::create();
  allocator->begin_run(1000);
  Buffer* block = allocator->allocate(600);
  EXPECT_TRUE(allocator->has_room(400));
  EXPECT_FALSE(allocator->has_room(401));
  block->release();
  EXPECT_TRUE(allocator->has_room(1000));
}

}  // namespace
}  // namespace runnel::internal
