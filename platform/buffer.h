// Not part of the API. It is installed because `Tensor` counts references inline.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace runnel::internal {

class Allocator;

/// The reference-counted header of a block of memory, whose bytes follow it.
struct alignas(64) Buffer {
  /// A block with one reference, from `allocator` or, if that is null, from the heap.
  static Buffer* create(Allocator* allocator, size_t bytes);

  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
  bool is_unique() const { return references.load(std::memory_order_acquire) == 1; }
  void retain() { references.fetch_add(1, std::memory_order_relaxed); }
  void release() {
    if (is_unique() || references.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }

  std::atomic<int64_t> references{1};
  size_t bytes = 0;
  Allocator* allocator = nullptr;
  void (*finalize)(Buffer&) = nullptr;  // Destroys the objects that the block holds.
  Buffer* next_free = nullptr;
  int64_t text_bytes = -1;  // Of the strings that it holds, once its allocator has counted them.
  bool borrowed = false;    // Stands for the user's memory, which is never written or kept.

 private:
  void destroy();
};

}  // namespace runnel::internal
