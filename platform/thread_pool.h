#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runnel/platform/spin.h"

namespace runnel::internal {

/// Threads that help callers with their tiles. Any thread may call `run`, also from inside a tile.
class ThreadPool {
 public:
  /// `threads` counts the caller. Helpers start when the first job arrives.
  explicit ThreadPool(int threads) : helper_count_(threads - 1), idle_(threads - 1) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Calls `work` on every tile in [0, tiles), and waits. Rethrows the lowest tile's exception.
  void run(int64_t tiles, absl::FunctionRef<void(int64_t)> work);

  int size() const { return helper_count_ + 1; }

 private:
  struct Job;

  void help();
  Job* join_a_job();
  void publish(Job& job);
  void withdraw(Job& job);
  void wait_for_jobs();

  const int helper_count_;
  std::once_flag started_;
  std::vector<std::thread> helpers_;

  SpinLock jobs_lock_;
  std::atomic<Job*> jobs_ = nullptr;  // Those that may have tiles left, newest first.
  std::atomic<int> idle_;

  std::mutex sleep_mutex_;
  std::condition_variable wake_;
  std::atomic<int> sleeping_ = 0;
  std::atomic<bool> stopping_ = false;
};

}  // namespace runnel::internal
