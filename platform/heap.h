#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <utility>
#include <vector>

#include "runnel/platform/buffer.h"

namespace runnel::internal {

/// Room for a `Buffer` and `bytes` after it, to be given to `free`. Null if the system has no more.
void* take_from_malloc(size_t bytes);

/// The memory behind one `Allocator`, which locks it. It maps pages itself, as malloc neither
/// bounds what it keeps nor gives it back on request.
///
/// A block that is returned waits in the free list of its size, where a run of the same shapes
/// finds it. Other sizes are cut from spare ranges. The heap may grow a quarter past its recent
/// peak use; beyond that, it first merges neighbouring free blocks into spares, and unmaps those
/// too small.
class Heap {
 public:
  /// Room for a `Buffer` and `bytes` after it, from a free list, or null.
  void* take_listed(size_t bytes) {
    const Fit fit = fit_for(bytes);
    Buffer*& first = listed_[fit.size_class];
    Buffer* block = first;
    if (block == nullptr) return nullptr;
    first = block->next_free;
    __builtin_prefetch(first, 1);  // A long loop's blocks have left the cache.
    use(fit.size);
    return block;
  }
  /// The same from anywhere else. Null if the system has no more.
  void* take_new(size_t bytes);
  /// `bytes` is what the block was taken for.
  void give_back(Buffer* block, size_t bytes) {
    const Fit fit = fit_for(bytes);
    block->bytes = fit.size;
    block->next_free = std::exchange(listed_[fit.size_class], block);
    used_ -= fit.size;
  }

  /// What is in use now, such as variables, earns the heap no room to grow.
  void begin_run() { used_before_run_ = used_; }
  /// Starts a new period, forgets the peak of the oldest, and unmaps what the rest do not justify.
  void age();
  /// Unmaps what is free.
  void shrink();
  /// The same if it is worth the time, for a heap that no run will use soon.
  void retire();

  /// The bytes that all heaps have mapped.
  static size_t total_mapped();

 private:
  static constexpr size_t kLine = sizeof(Buffer);
  static constexpr size_t kClasses = 256;

  struct Fit {
    size_t size_class;
    size_t size;  // Of the block, with its header.
  };
  struct Range {
    std::byte* start;
    size_t size;
  };
  // A free block starts with a `Buffer`, whose `bytes` is then the size of the whole block.
  using Lists = std::array<Buffer*, kClasses>;

  // There are eight classes for each power of two, so a block wastes at most a ninth of itself.
  static int step_bits(size_t lines) {
    return std::max(static_cast<int>(std::bit_width(lines)) - 4, 0);
  }
  // The smallest class that holds `bytes`.
  static Fit fit_for(size_t bytes) {
    const size_t last_line = (std::max<size_t>(bytes, 1) - 1) / kLine;
    const size_t bits = step_bits(last_line);
    const size_t steps = (last_line >> bits) + 1;
    return {bits * 8 + steps, sizeof(Buffer) + (steps << bits) * kLine};
  }
  // The largest class that a block of this size can serve.
  static size_t class_of(size_t size) {
    const size_t lines = (size - sizeof(Buffer)) / kLine;
    const size_t bits = step_bits(lines);
    return std::min(bits * 8 + (lines >> bits), kClasses - 1);
  }

  void use(size_t size) {
    used_ += size;
    peaks_[0] = std::max(peaks_[0], used_);
  }
  size_t listed_bytes() const { return mapped_ - used_ - spare_bytes_; }
  size_t recent_peak() const { return *std::max_element(peaks_.begin(), peaks_.end()); }
  size_t allowance(size_t peak) const;

  void add_spare(Range range);
  void* cut_from_spare(size_t size);
  void merge_free_blocks();
  bool map(size_t size);
  void unmap_spares();

  Lists listed_ = {};
  Lists spares_ = {};
  size_t mapped_ = 0;
  size_t used_ = 0;
  size_t spare_bytes_ = 0;
  size_t used_before_run_ = 0;
  std::array<size_t, 3> peaks_ = {};  // Of `used_`, in this period and the two before.
  std::vector<Range> sorted_;         // Kept, so that merging need not call malloc.
};

}  // namespace runnel::internal
