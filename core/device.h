#pragma once

#include "absl/functional/function_ref.h"
#include "runnel/core/tensor.h"

namespace runnel {
namespace internal {
class Interruption;
class ThreadPool;
}  // namespace internal

/// The memory and threads that a kernel works with. By default, the heap and the calling thread.
/// The one that a kernel is given may be used from any thread, until the kernel returns.
class Device {
 public:
  Device() = default;

  /// A tensor whose numbers are not initialised. Its buffer starts on a cache line.
  Tensor allocate(DType dtype, const Shape& shape) const { return {dtype, shape, allocator_}; }
  Tensor zeros(DType dtype, const Shape& shape) const;
  Tensor copy(const Tensor& tensor) const;
  /// The tensor itself if nothing else can see its elements, and otherwise a copy: safe to write.
  Tensor own(Tensor tensor) const {
    if (tensor.is_sole_owner()) return tensor;
    return copy(tensor);
  }

  /// Calls `work(first, last)` on ranges that cover [0, count), on any threads. `cost` is roughly
  /// the elements that one item touches. The ranges depend on `count` and `cost` alone, so results
  /// do not depend on the number of threads. If several ranges throw, the first one's error wins.
  void parallel_for(int64_t count, int64_t cost,
                    absl::FunctionRef<void(int64_t, int64_t)> work) const;

  /// Throws if the run is cancelled or out of time. The executor asks before each kernel, and
  /// `parallel_for` before each range; a kernel that waits, or works long in one range, asks too.
  void stop_if_interrupted() const {
    if (interruption_ != nullptr) check_interruption();
  }

  // The rest is not part of the API.

  Device(internal::Allocator* allocator, internal::ThreadPool* threads,
         const internal::Interruption* interruption = nullptr)
      : allocator_(allocator), threads_(threads), interruption_(interruption) {}

  /// Throws unless the run has room for this much more text. A kernel that may copy one string many
  /// times asks first, as the text of its outputs is counted only once it has returned.
  void require_room_for_text(double bytes) const;
  /// Counts the text of new strings as the run's memory. The executor does so for each output.
  void count_text(const Tensor& tensor) const;

  /// A tensor that stands for an object, as for a TensorArray. `construct` is given `bytes` of
  /// memory and must not throw; `finalize` runs when the last copy goes. `data()` is the object.
  Tensor hold(size_t bytes, absl::FunctionRef<void(void*)> construct,
              void (*finalize)(internal::Buffer&)) const;

  internal::Allocator* allocator() const { return allocator_; }
  Device with_allocator(internal::Allocator* other) const {
    return {other, threads_, interruption_};
  }
  /// For a write that must not stop halfway.
  Device without_interruption() const { return {allocator_, threads_}; }
  Device without_threads() const { return {allocator_, nullptr, interruption_}; }

 private:
  void check_interruption() const;

  internal::Allocator* allocator_ = nullptr;
  internal::ThreadPool* threads_ = nullptr;
  const internal::Interruption* interruption_ = nullptr;
};

}  // namespace runnel
