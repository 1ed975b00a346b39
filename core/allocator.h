#pragma once

#include <memory>
#include <vector>

#include "runnel/platform/buffer.h"
#include "runnel/platform/spin.h"

namespace runnel::internal {

class Heap;

/// Serves one run at a time from a `Heap`, so that a warm run does not call malloc, and measures
/// the run's memory. Blocks may be returned from any thread, and may outlive the owner's handle.
/// What recent runs have not needed goes back to the system within ten seconds.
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
  static Handle create();
  /// Gives what every allocator has free back to the system, as when that has refused a request.
  static void shrink_all();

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

  /// The run may hold `max_bytes` at once or, if that is 0, `available_bytes()`.
  void begin_run(int64_t max_bytes = 0);
  /// What was used since `begin_run`.
  Usage usage();

 private:
  class Registry;

  Allocator();
  ~Allocator();
  void close();
  // The caller of these two holds the lock.
  void check_limit(int64_t bytes) const;
  void count(int64_t bytes);

  SpinLock lock_;
  std::unique_ptr<Heap> heap_;
  int64_t live_bytes_ = 0;  // Relative to the start of the run.
  int64_t max_bytes_ = 0;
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
