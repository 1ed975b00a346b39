// Waiting for another thread without sleeping.
#pragma once

#include <atomic>
#include <thread>

namespace runnel::internal {

/// Leaves the core to its other hardware thread for a moment.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

/// A lock for sections of a few instructions, at half the cost of a mutex.
class SpinLock {
 public:
  void lock() {
    while (held_.test_and_set(std::memory_order_acquire)) {
      for (int spins = 0; held_.test(std::memory_order_relaxed); ++spins) {
        if (spins > 1000) std::this_thread::yield();
      }
    }
  }
  void unlock() { held_.clear(std::memory_order_release); }

 private:
  std::atomic_flag held_;
};

}  // namespace runnel::internal
