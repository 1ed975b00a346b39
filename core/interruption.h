#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>

namespace runnel::internal {

/// Tells a run's threads when to give up. They may all call `check`, and often.
class Interruption {
 public:
  using Seconds = std::chrono::duration<double>;

  /// The timeout counts from now. `is_cancelled` may be empty, and must outlive this.
  Interruption(std::optional<Seconds> timeout, const std::function<bool()>& is_cancelled);

  /// Throws DEADLINE_EXCEEDED or CANCELLED. It notices either within a few milliseconds.
  void check() const;

 private:
  std::chrono::steady_clock::time_point start_;
  std::optional<Seconds> timeout_;
  const std::function<bool()>& is_cancelled_;
  mutable std::atomic<int64_t> last_good_tick_ = -1;
};

}  // namespace runnel::internal
