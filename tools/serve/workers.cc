#include "runnel/tools/serve/workers.h"

#include "runnel/core/error.h"

namespace runnel::tools {

Workers::Workers(int threads, int max_queued, Metrics& metrics)
    : max_queued_(max_queued), metrics_(metrics) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
}

Workers::~Workers() {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

absl::Status Workers::submit(Job& job) {
  {
    const std::lock_guard guard(mutex_);
    if (computing_ + queue_.size() >= threads_.size() + max_queued_) {
      metrics_.record({}, absl::StatusCode::kUnavailable);
      return absl::UnavailableError(
          to_string("The server is busy: its queue of ", max_queued_,
                    " requests is full (--max_queued_requests). Try again later."));
    }
    queue_.push_back(&job);
  }
  changed_.notify_one();
  return absl::OkStatus();
}

bool Workers::withdraw(Job& job, absl::StatusCode reason) {
  const std::lock_guard guard(mutex_);
  const bool was_queued = std::erase(queue_, &job) > 0;
  if (was_queued) metrics_.record({}, reason);
  return was_queued;
}

void Workers::work() {
  while (true) {
    std::unique_lock guard(mutex_);
    changed_.wait(guard, [this] { return stopping_ || !queue_.empty(); });
    if (queue_.empty()) return;
    Job& job = *queue_.front();
    queue_.pop_front();
    ++computing_;
    guard.unlock();
    job.compute();
    guard.lock();
    --computing_;
    guard.unlock();
    job.reply();
  }
}

}  // namespace runnel::tools
