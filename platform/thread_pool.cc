#include "runnel/platform/thread_pool.h"

#include <chrono>
#include <exception>

#include "runnel/platform/denormals.h"

namespace runnel::internal {
namespace {

// Waking a sleeping thread takes longer than most kernels, so helpers poll for this long first.
constexpr std::chrono::microseconds kPollTime(300);

void spin(int spins) {
  if (spins % 256 == 255) std::this_thread::yield();
  relax();
}

}  // namespace

struct ThreadPool::Job {
  Job(int64_t tiles, absl::FunctionRef<void(int64_t)> work)
      : work(work), unclaimed(tiles), back(tiles), failed_tile(tiles) {}

  bool claim() { return unclaimed.fetch_sub(1, std::memory_order_relaxed) > 0; }

  void run_tile(int64_t tile) {
    try {
      work(tile);
    } catch (...) {
      const std::lock_guard guard(failure_lock);
      if (tile < failed_tile) {
        failed_tile = tile;
        failure = std::current_exception();
      }
    }
  }

  absl::FunctionRef<void(int64_t)> work;
  std::atomic<int64_t> unclaimed;
  // The caller works from the front and helpers from the back, so that consecutive kernels tend to
  // find their rows in the same core's cache.
  std::atomic<int64_t> back;
  std::atomic<int> helpers = 0;
  Job* next = nullptr;

  SpinLock failure_lock;
  int64_t failed_tile;
  std::exception_ptr failure;
};

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard guard(sleep_mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(int64_t tiles, absl::FunctionRef<void(int64_t)> work) {
  if (tiles == 1 || idle_.load(std::memory_order_relaxed) == 0) {
    for (int64_t tile = 0; tile < tiles; ++tile) work(tile);
    return;
  }
  std::call_once(started_, [this] {
    try {
      while (std::ssize(helpers_) < helper_count_) helpers_.emplace_back([this] { help(); });
    } catch (const std::exception&) {
      // The system has no room for more threads. Results do not depend on their number.
      idle_ -= helper_count_ - static_cast<int>(helpers_.size());
    }
  });
  Job job(tiles, work);
  publish(job);
  for (int64_t tile = 0; job.claim(); ++tile) job.run_tile(tile);
  withdraw(job);
  for (int spins = 0; job.helpers.load(std::memory_order_acquire) > 0; ++spins) spin(spins);
  if (job.failure) std::rethrow_exception(job.failure);
}

void ThreadPool::publish(Job& job) {
  {
    const std::lock_guard guard(jobs_lock_);
    job.next = jobs_.load();
    jobs_ = &job;
  }
  if (sleeping_ > 0) {
    const std::lock_guard guard(sleep_mutex_);
    wake_.notify_all();
  }
}

void ThreadPool::withdraw(Job& job) {
  const std::lock_guard guard(jobs_lock_);
  if (jobs_ == &job) jobs_ = job.next;
  for (Job* other = jobs_; other != nullptr; other = other->next) {
    if (other->next == &job) other->next = job.next;
  }
}

ThreadPool::Job* ThreadPool::join_a_job() {
  const std::lock_guard guard(jobs_lock_);
  Job* job = jobs_;
  if (job != nullptr) job->helpers.fetch_add(1, std::memory_order_relaxed);
  return job;
}

void ThreadPool::wait_for_jobs() {
  const auto ready = [this] { return jobs_ != nullptr || stopping_; };
  const auto deadline = std::chrono::steady_clock::now() + kPollTime;
  for (int spins = 0; spins % 64 != 0 || std::chrono::steady_clock::now() < deadline; ++spins) {
    if (ready()) return;
    spin(spins);
  }
  std::unique_lock guard(sleep_mutex_);
  ++sleeping_;
  wake_.wait(guard, ready);
  --sleeping_;
}

void ThreadPool::help() {
  const FlushDenormals flush;
  while (!stopping_) {
    wait_for_jobs();
    Job* job = join_a_job();
    if (job == nullptr) continue;
    --idle_;
    while (job->claim()) job->run_tile(--job->back);
    withdraw(*job);
    ++idle_;
    job->helpers.fetch_sub(1, std::memory_order_release);
  }
}

}  // namespace runnel::internal
