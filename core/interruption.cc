#include "runnel/core/interruption.h"

#include <ctime>

#include "runnel/core/error.h"

namespace runnel::internal {
namespace {

// Changes every few milliseconds. Linux's coarse clock is several times cheaper than the exact one.
int64_t tick() {
#ifdef CLOCK_MONOTONIC_COARSE
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
#else
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
#endif
}

}  // namespace

Interruption::Interruption(std::optional<Seconds> timeout,
                           const std::function<bool()>& is_cancelled)
    : timeout_(timeout), is_cancelled_(is_cancelled) {
  if (timeout) start_ = std::chrono::steady_clock::now();
}

void Interruption::check() const {
  const int64_t now = tick();
  if (now == last_good_tick_.load(std::memory_order_relaxed)) return;
  if (timeout_ && !(std::chrono::steady_clock::now() - start_ < *timeout_)) {
    fail_with(absl::StatusCode::kDeadlineExceeded, "The run did not finish within its timeout of ",
              timeout_->count(), " s.");
  }
  if (is_cancelled_ && is_cancelled_()) {
    fail_with(absl::StatusCode::kCancelled, "The run was cancelled.");
  }
  last_good_tick_.store(now, std::memory_order_relaxed);
}

}  // namespace runnel::internal
