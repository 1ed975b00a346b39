#include "runnel/core/allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <new>

#include "absl/base/config.h"
#include "runnel/core/error.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)(address), (void)(size))
#endif

namespace runnel::internal {
namespace {

constexpr size_t kLine = sizeof(Buffer);
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kMaxBytes = size_t{1} << 39;
constexpr int64_t kRunsBetweenTrims = 1024;

struct Fit {
  size_t index;
  size_t capacity;
};

// Four classes for each power of two, so a block wastes at most a fifth of itself.
Fit size_class_of(size_t bytes) {
  const size_t last_line = (std::max<size_t>(bytes, 1) - 1) / kLine;
  const int shift = std::max(static_cast<int>(std::bit_width(last_line)) - 3, 0);
  const size_t step = last_line >> shift;
  return {static_cast<size_t>(shift) * 4 + step, ((step + 1) << shift) * kLine};
}

int64_t machine_bytes() {
  static const int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return bytes;
}

void* system_block(size_t bytes) {
  const size_t total = sizeof(Buffer) + bytes;
  const bool huge = total >= 2 * kHugePage;
  void* block = nullptr;
  if (bytes > static_cast<size_t>(machine_bytes()) ||
      posix_memalign(&block, huge ? kHugePage : kLine, total) != 0) {
    fail_with(absl::StatusCode::kResourceExhausted, "Out of memory: cannot allocate ", bytes,
              " bytes.");
  }
#ifdef MADV_HUGEPAGE
  // Random rows of a large table would otherwise miss the TLB on every read.
  if (huge) madvise(block, total, MADV_HUGEPAGE);
#endif
  return block;
}

}  // namespace

Buffer* Buffer::create(Allocator* allocator, size_t bytes) {
  if (allocator != nullptr && bytes <= kMaxBytes) return allocator->allocate(bytes);
  auto* buffer = new (system_block(bytes)) Buffer;
  buffer->bytes = bytes;
  return buffer;
}

void Buffer::destroy() {
  if (finalize != nullptr) finalize(*this);
  if (allocator != nullptr) {
    allocator->recycle(this);
  } else {
    std::free(this);
  }
}

Allocator::Allocator() : max_bytes_(machine_bytes()) {}

void Allocator::check_limit(int64_t bytes) const {
  if (live_bytes_ + bytes <= max_bytes_) return;
  fail_with(absl::StatusCode::kResourceExhausted, "Out of memory: cannot allocate ", bytes,
            " bytes, as the run holds ", std::max<int64_t>(live_bytes_, 0), " and its limit is ",
            max_bytes_, ".");
}

void Allocator::count(int64_t bytes) {
  live_bytes_ += bytes;
  usage_.allocated_bytes += bytes;
  usage_.peak_bytes = std::max(usage_.peak_bytes, live_bytes_);
}

bool Allocator::has_room(int64_t bytes) {
  const std::lock_guard guard(lock_);
  return bytes <= max_bytes_ - std::max<int64_t>(live_bytes_, 0);
}

void Allocator::require_room(double bytes) {
  const std::lock_guard guard(lock_);
  check_limit(static_cast<int64_t>(std::min(bytes, 0x1p62)));
}

void Allocator::count_text(Buffer& buffer, int64_t bytes) {
  const std::lock_guard guard(lock_);
  check_limit(bytes);
  count(bytes);
  buffer.text_bytes = bytes;
}

Buffer* Allocator::allocate(size_t bytes) {
  const Fit fit = size_class_of(bytes);
  std::unique_lock guard(lock_);
  check_limit(static_cast<int64_t>(bytes));
  SizeClass& size_class = classes_[fit.index];
  size_class.last_run = run_;
  void* block = size_class.free;
  if (block != nullptr) {
    size_class.free = size_class.free->next_free;
    __builtin_prefetch(size_class.free, 1);  // A long loop's blocks have left the cache.
  } else {
    guard.unlock();
    block = system_block(fit.capacity);
    guard.lock();
  }
  ++live_blocks_;
  count(static_cast<int64_t>(bytes));
  guard.unlock();

  auto* buffer = new (block) Buffer;
  buffer->bytes = bytes;
  buffer->allocator = this;
  ASAN_POISON_MEMORY_REGION(buffer->data(), fit.capacity);
  ASAN_UNPOISON_MEMORY_REGION(buffer->data(), bytes);
  return buffer;
}

void Allocator::recycle(Buffer* buffer) {
  ASAN_POISON_MEMORY_REGION(buffer->data(), buffer->bytes);
  std::unique_lock guard(lock_);
  --live_blocks_;
  live_bytes_ -= static_cast<int64_t>(buffer->bytes) + std::max<int64_t>(buffer->text_bytes, 0);
  if (!closed_) {
    SizeClass& size_class = classes_[size_class_of(buffer->bytes).index];
    buffer->next_free = size_class.free;
    size_class.free = buffer;
    return;
  }
  const bool last = live_blocks_ == 0;
  guard.unlock();
  std::free(buffer);
  if (last) delete this;
}

Allocator& Allocator::lane(size_t index) {
  if (max_bytes_ < machine_bytes()) return *this;
  while (lanes_.size() <= index) lanes_.push_back(create());
  return *lanes_[index];
}

void Allocator::begin_run(int64_t max_bytes) {
  for (const Handle& lane : lanes_) lane->begin_run();
  const std::lock_guard guard(lock_);
  max_bytes_ = max_bytes > 0 ? max_bytes : machine_bytes();
  ++run_;
  live_bytes_ = 0;
  usage_ = {};
}

Allocator::Usage Allocator::usage() {
  Usage beside;
  for (const Handle& lane : lanes_) {
    const Usage usage = lane->usage();
    beside.peak_bytes += usage.peak_bytes;
    beside.allocated_bytes += usage.allocated_bytes;
  }
  const std::lock_guard guard(lock_);
  return {usage_.peak_bytes + beside.peak_bytes, usage_.allocated_bytes + beside.allocated_bytes};
}

void Allocator::end_run() {
  for (const Handle& lane : lanes_) lane->end_run();
  const std::lock_guard guard(lock_);
  if (run_ % kRunsBetweenTrims == 0) free_classes_unused_since(run_ - kRunsBetweenTrims + 2);
}

void Allocator::close() {
  lanes_.clear();
  std::unique_lock guard(lock_);
  free_classes_unused_since(std::numeric_limits<int64_t>::max());
  closed_ = true;
  const bool unused = live_blocks_ == 0;
  guard.unlock();
  if (unused) delete this;
}

void Allocator::free_classes_unused_since(int64_t run) {
  for (SizeClass& size_class : classes_) {
    while (size_class.last_run < run && size_class.free != nullptr) {
      Buffer* buffer = size_class.free;
      size_class.free = buffer->next_free;
      std::free(buffer);
    }
  }
}

}  // namespace runnel::internal
