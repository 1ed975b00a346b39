#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

/// Lets a long loop on one thread obey a timeout or a cancellation, for the price of a subtraction.
class Pacer {
 public:
  explicit Pacer(const Device& device) : device_(device) {}

  /// Counts work on about this many elements. Now and then, throws if the run is interrupted.
  void advance(int64_t elements = 1) {
    left_ -= elements;
    if (left_ > 0) [[likely]]
      return;
    left_ = kElementsBetweenChecks;
    device_.stop_if_interrupted();
  }

 private:
  static constexpr int64_t kElementsBetweenChecks = 4096;

  const Device& device_;
  int64_t left_ = kElementsBetweenChecks;
};

/// Calls `work(first, last)` on short ranges that cover [0, count), in order and on this thread.
/// Between them, throws if the run is interrupted. Unlike a `Pacer`, it lets a loop be vectorised.
template <class Work>
void serial_for(const Device& device, int64_t count, Work work) {
  constexpr int64_t kRange = 4096;
  for (int64_t first = 0; first < count; first += kRange) {
    if (first > 0) device.stop_if_interrupted();
    work(first, std::min(first + kRange, count));
  }
}

}  // namespace runnel::kernels
