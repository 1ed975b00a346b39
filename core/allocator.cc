#include "runnel/core/allocator.h"

#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <new>
#include <thread>

#include "runnel/core/error.h"
#include "runnel/platform/heap.h"
#include "runnel/platform/machine.h"
#include "runnel/platform/poison.h"

namespace runnel::internal {
namespace {

constexpr size_t kMaxBytes = size_t{1} << 39;
// A heap remembers three periods, so memory goes back six to eight seconds after its last use.
constexpr std::chrono::seconds kPeriod(2);
// Less than this, in all heaps together, is not worth a thread.
constexpr size_t kLeastWatched = size_t{16} << 20;

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr size_t kRedZone = sizeof(Buffer);  // Poisoned, between a block and the next one's header.
#else
constexpr size_t kRedZone = 0;
#endif

[[noreturn]] void refuse(size_t bytes) {
  fail_with(absl::StatusCode::kResourceExhausted, "Out of memory: cannot allocate ", bytes,
            " bytes.");
}

void* malloc_block(size_t bytes) {
  if (bytes > static_cast<size_t>(available_bytes())) refuse(bytes);
  if (void* block = take_from_malloc(bytes)) return block;
  Allocator::shrink_all();
  if (void* block = take_from_malloc(bytes)) return block;
  refuse(bytes);
}

}  // namespace

// Every allocator of the process. None is ever destroyed, as its blocks may outlive its handle: a
// closed one waits to be opened again. The mutex is taken before any allocator's lock.
class Allocator::Registry {
 public:
  static Registry& get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  Allocator* open() {
    const std::lock_guard guard(mutex_);
    if (closed_.empty()) {
      closed_.reserve(all_.size() + 1);  // So that closing cannot fail.
      return all_.emplace_back(new Allocator);
    }
    Allocator* allocator = closed_.back();
    closed_.pop_back();
    return allocator;
  }

  void close(Allocator* allocator) {
    const std::lock_guard guard(mutex_);
    closed_.push_back(allocator);
  }

  void on_every_heap(void (Heap::*action)()) {
    const std::lock_guard guard(mutex_);
    for (Allocator* allocator : all_) {
      const std::lock_guard heap_guard(allocator->lock_);
      (*allocator->heap_.*action)();
    }
  }

  // An idle program calls nothing, so it takes a thread to give its memory back.
  void watch_if_large() {
    if (Heap::total_mapped() < kLeastWatched || is_watching_ || is_watching_.exchange(true)) return;
    try {
      std::thread([this] { watch(); }).detach();
    } catch (const std::exception&) {
      is_watching_ = false;  // The next growth tries again.
    }
  }

 private:
  // The locks are held across a fork, so that the child finds them free and the heaps whole.
  Registry() {
    pthread_atfork([] { get().lock_all(); }, [] { get().unlock_all(); },
                   [] {
                     get().is_watching_ = false;
                     get().unlock_all();
                   });
  }

  void lock_all() {
    mutex_.lock();
    for (Allocator* allocator : all_) allocator->lock_.lock();
  }

  void unlock_all() {
    for (Allocator* allocator : all_) allocator->lock_.unlock();
    mutex_.unlock();
  }

  void watch() {
    while (Heap::total_mapped() >= kLeastWatched) {
      std::this_thread::sleep_for(kPeriod);
      [[maybe_unused]] const size_t before = Heap::total_mapped();
      on_every_heap(&Heap::age);
#ifdef __GLIBC__
      // The runs that needed that memory also had feeds and strings, which malloc still keeps.
      if (before >= Heap::total_mapped() + kLeastWatched) malloc_trim(0);
#endif
    }
    is_watching_ = false;
    watch_if_large();  // In case a heap grew just now.
  }

  std::mutex mutex_;
  std::vector<Allocator*> all_;
  std::vector<Allocator*> closed_;
  std::atomic<bool> is_watching_ = false;
};

Buffer* Buffer::create(Allocator* allocator, size_t bytes) {
  if (allocator != nullptr && bytes <= kMaxBytes) return allocator->allocate(bytes);
  auto* buffer = new (malloc_block(bytes)) Buffer;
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

Allocator::Allocator() : heap_(std::make_unique<Heap>()) {}

Allocator::~Allocator() = default;

Allocator::Handle Allocator::create() {
  Handle allocator(Registry::get().open());
  allocator->begin_run();
  return allocator;
}

void Allocator::close() {
  lanes_.clear();
  {
    const std::lock_guard guard(lock_);
    closed_ = true;
    heap_->retire();
  }
  Registry::get().close(this);
}

void Allocator::shrink_all() { Registry::get().on_every_heap(&Heap::shrink); }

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
  std::unique_lock guard(lock_);
  check_limit(static_cast<int64_t>(bytes));
  void* block = heap_->take_listed(bytes + kRedZone);
  const bool is_new = block == nullptr;
  if (is_new) [[unlikely]] {
    if (bytes > static_cast<size_t>(available_bytes())) refuse(bytes);
    block = heap_->take_new(bytes + kRedZone);
    if (block == nullptr) {
      guard.unlock();
      shrink_all();
      guard.lock();
      block = heap_->take_new(bytes + kRedZone);
      if (block == nullptr) refuse(bytes);
    }
  }
  count(static_cast<int64_t>(bytes));
  guard.unlock();
  if (is_new) Registry::get().watch_if_large();

  auto* buffer = new (block) Buffer;
  buffer->bytes = bytes;
  buffer->allocator = this;
  ASAN_POISON_MEMORY_REGION(buffer->data() + bytes, kRedZone);
  ASAN_UNPOISON_MEMORY_REGION(buffer->data(), bytes);
  return buffer;
}

void Allocator::recycle(Buffer* buffer) {
  ASAN_POISON_MEMORY_REGION(buffer->data(), buffer->bytes + kRedZone);
  const std::lock_guard guard(lock_);
  live_bytes_ -= static_cast<int64_t>(buffer->bytes) + std::max<int64_t>(buffer->text_bytes, 0);
  heap_->give_back(buffer, buffer->bytes + kRedZone);
  if (closed_) heap_->retire();
}

Allocator& Allocator::lane(size_t index) {
  if (max_bytes_ < available_bytes()) return *this;
  while (lanes_.size() <= index) lanes_.push_back(create());
  return *lanes_[index];
}

void Allocator::begin_run(int64_t max_bytes) {
  for (const Handle& lane : lanes_) lane->begin_run();
  const std::lock_guard guard(lock_);
  max_bytes_ = max_bytes > 0 ? max_bytes : available_bytes();
  live_bytes_ = 0;
  usage_ = {};
  closed_ = false;
  heap_->begin_run();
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

}  // namespace runnel::internal
