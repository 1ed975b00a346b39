#include "runnel/platform/heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <new>
#include <utility>

#include "runnel/platform/machine.h"
#include "runnel/platform/poison.h"

namespace runnel::internal {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr size_t kHugePage = 2 * kMiB;
// A small run never pays for merging: any heap may keep this much besides its share of the peak.
constexpr size_t kSlack = 12 * kMiB;
// A heap grows by a quarter at a time, within these bounds, unless one block needs more.
constexpr size_t kLeastGrowth = 256 * kKiB;
constexpr size_t kMostGrowth = 4 * kMiB;
// A process can have only so many mappings, and each hole makes one more.
constexpr size_t kSmallestHole = 64 * kKiB;
constexpr size_t kKeptInRetirement = kMiB;

std::atomic<size_t> mapped_by_all = 0;

size_t page_size() {
  static const size_t size = sysconf(_SC_PAGESIZE);
  return size;
}

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Random rows of a large table would otherwise miss the TLB on every read.
void use_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
  madvise(start, size, MADV_HUGEPAGE);
#endif
}

}  // namespace

void* take_from_malloc(size_t bytes) {
  const size_t size = sizeof(Buffer) + bytes;
  const bool is_huge = size >= 2 * kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, is_huge ? kHugePage : alignof(Buffer), size) != 0) return nullptr;
  if (is_huge) use_huge_pages(block, size);
  return block;
}

size_t Heap::total_mapped() { return mapped_by_all.load(std::memory_order_relaxed); }

size_t Heap::allowance(size_t peak) const {
  const size_t by_runs = peak - std::min(peak, used_before_run_);
  return std::min<size_t>(peak + by_runs / 4 + kSlack, available_bytes());
}

void* Heap::take_new(size_t bytes) {
  const size_t size = fit_for(bytes).size;
  if (void* block = cut_from_spare(size)) return block;

  const size_t allowed = allowance(std::max(recent_peak(), used_ + size));
  size_t growth = std::clamp(mapped_ / 4, kLeastGrowth, kMostGrowth);
  if (mapped_ + size > allowed) {
    // Merging takes time for each free block, so it waits until there is enough to gain.
    if (listed_bytes() >= mapped_ / 16) merge_free_blocks();
    if (void* block = cut_from_spare(size)) return block;
    // One range replaces the scattered ones, so that the next run of these shapes maps nothing.
    const size_t before = mapped_;
    unmap_spares();
    growth = std::min(std::max(growth, before - mapped_), allowed - std::min(allowed, mapped_));
  }
  size_t wanted = std::max({size, growth, kLeastGrowth});
  if (wanted >= kHugePage) wanted = round_up(wanted, kHugePage);
  return map(wanted) || map(size) ? cut_from_spare(size) : nullptr;
}

void Heap::age() {
  const size_t peak = recent_peak();
  const bool is_idle = peak == used_;
  if (is_idle || mapped_ > allowance(peak) + kMostGrowth) shrink();
  peaks_ = {used_, peaks_[0], peaks_[1]};
}

void Heap::shrink() {
  if (listed_bytes() > 0) merge_free_blocks();
  unmap_spares();
  sorted_ = std::vector<Range>();
}

void Heap::retire() {
  peaks_.fill(used_);
  if (listed_bytes() > std::max(kKeptInRetirement, mapped_ / 16)) return shrink();
  if (spare_bytes_ > kKeptInRetirement) unmap_spares();
}

void Heap::add_spare(Range range) {
  if (range.size == 0) return;
  ASAN_UNPOISON_MEMORY_REGION(range.start, sizeof(Buffer));
  auto* spare = new (range.start) Buffer;
  spare->bytes = range.size;
  spare->next_free = std::exchange(spares_[class_of(range.size)], spare);
  spare_bytes_ += range.size;
}

// Takes from one of the smallest spares that are large enough.
void* Heap::cut_from_spare(size_t size) {
  auto* const list = std::find_if(spares_.data() + class_of(size), spares_.data() + kClasses,
                                  [](const Buffer* first) { return first != nullptr; });
  if (list == spares_.data() + kClasses) return nullptr;
  Buffer* spare = std::exchange(*list, (*list)->next_free);
  spare_bytes_ -= spare->bytes;
  add_spare({reinterpret_cast<std::byte*>(spare) + size, spare->bytes - size});
  use(size);
  return spare;
}

void Heap::merge_free_blocks() {
  sorted_.clear();
  try {
    for (const Lists* lists : {&listed_, &spares_}) {
      for (Buffer* block : *lists) {
        for (; block != nullptr; block = block->next_free) {
          sorted_.push_back({reinterpret_cast<std::byte*>(block), block->bytes});
        }
      }
    }
  } catch (const std::bad_alloc&) {
    return;  // The lists are as they were.
  }
  listed_ = spares_ = {};
  spare_bytes_ = 0;
  std::sort(sorted_.begin(), sorted_.end(),
            [](const Range& a, const Range& b) { return std::less()(a.start, b.start); });
  Range merged = {nullptr, 0};
  for (const Range& range : sorted_) {
    if (merged.start + merged.size == range.start) {
      merged.size += range.size;
    } else {
      add_spare(std::exchange(merged, range));
    }
  }
  add_spare(merged);
}

bool Heap::map(size_t size) {
  size = round_up(size, page_size());
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return false;
  if (size >= kHugePage) use_huge_pages(start, size);
  mapped_ += size;
  mapped_by_all += size;
  ASAN_POISON_MEMORY_REGION(start, size);
  add_spare({static_cast<std::byte*>(start), size});
  return true;
}

// Unmaps the whole pages inside each spare. Its two ends stay, as smaller spares.
void Heap::unmap_spares() {
  for (size_t index = class_of(kSmallestHole); index < kClasses; ++index) {
    for (Buffer* spare = std::exchange(spares_[index], nullptr); spare != nullptr;) {
      const Range range = {reinterpret_cast<std::byte*>(spare), spare->bytes};
      spare = spare->next_free;
      spare_bytes_ -= range.size;
      const auto address = reinterpret_cast<uintptr_t>(range.start);
      const size_t head = round_up(address, page_size()) - address;
      const size_t hole = (range.size - head) / page_size() * page_size();
      ASAN_UNPOISON_MEMORY_REGION(range.start + head, hole);
      if (munmap(range.start + head, hole) != 0) {
        add_spare(range);
        continue;
      }
      mapped_ -= hole;
      mapped_by_all -= hole;
      add_spare({range.start, head});
      add_spare({range.start + head + hole, range.size - head - hole});
    }
  }
}

}  // namespace runnel::internal
