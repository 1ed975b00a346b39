#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "runnel/core/buffer.h"
#include "runnel/core/spin.h"

namespace runnel::internal {

/// Serves one run at a time from free lists, so that a warm run does not call malloc, and measures
/// the run's memory. Blocks may be returned from any thread, and may outlive the owner's handle.
class Allocator {
 public:
  struct Usage {
    int64_t peak_bytes = 0;
    int64_t allocated_bytes = 0;
  };

  struct Closer {
    void operator()(Allocator* allocator) const { allocator->close(); }
  };
  using Handle = std::unique_ptr<Allocator, Closer>;
  static Handle create() { return Handle(new Allocator); }

  Buffer* allocate(size_t bytes);
  void recycle(Buffer* buffer);
  /// Whether the run could hold this much more.
  bool has_room(int64_t bytes);
  /// Throws unless it could.
  void require_room(double bytes);
  /// Counts the text of a block's strings as the run's, until the block is recycled.
  void count_text(Buffer& buffer, int64_t bytes);

  /// An allocator for work that runs beside this one's, so that two threads do not fight over one
  /// lock. Its peak is added to this one's. Call it from the run's own thread. A run with a limit
  /// of its own has just one allocator, which keeps the limit exact.
  Allocator& lane(size_t index);

  /// The run may hold `max_bytes` at once or, if that is 0, as much as the machine has.
  void begin_run(int64_t max_bytes = 0);
  /// What was used since `begin_run`.
  Usage usage();
  /// Frees the sizes that no recent run has asked for.
  void end_run();

 private:
  struct SizeClass {
    Buffer* free = nullptr;
    int64_t last_run = 0;
  };

  Allocator();
  void close();
  void free_classes_unused_since(int64_t run);
  // The caller of these two holds the lock.
  void check_limit(int64_t bytes) const;
  void count(int64_t bytes);

  SpinLock lock_;
  std::array<SizeClass, 256> classes_;
  int64_t run_ = 0;
  int64_t live_blocks_ = 0;
  int64_t live_bytes_ = 0;  // Relative to the start of the run.
  int64_t max_bytes_;
  Usage usage_;
  bool closed_ = false;
  std::vector<Handle> lanes_;
};

/// Lets a standard container draw on an `Allocator`, or on the heap if that is null.
template <class T>
struct Pooled {
  using value_type = T;

  explicit Pooled(Allocator* from) : allocator(from) {}
  template <class U>
  Pooled(const Pooled<U>& other) : allocator(other.allocator) {}

  T* allocate(size_t count) {
    return reinterpret_cast<T*>(Buffer::create(allocator, count * sizeof(T))->data());
  }
  void deallocate(T* memory, size_t /*count*/) {
    (reinterpret_cast<Buffer*>(memory) - 1)->release();
  }
  // Any block can be released through any instance.
  friend bool operator==(const Pooled& /*a*/, const Pooled& /*b*/) { return true; }

  Allocator* allocator;
};

}  // namespace runnel::internal
