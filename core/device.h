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

 private:
  friend class internal::Access;

  Device(internal::Allocator* allocator, internal::ThreadPool* threads,
         const internal::Interruption* interruption)
      : allocator_(allocator), threads_(threads), interruption_(interruption) {}

  void check_interruption() const;

  internal::Allocator* allocator_ = nullptr;
  internal::ThreadPool* threads_ = nullptr;
  const internal::Interruption* interruption_ = nullptr;
};

}  // namespace runnel
