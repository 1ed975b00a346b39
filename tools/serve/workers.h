#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "runnel/tools/serve/metrics.h"

namespace runnel::tools {

/// The threads that compute both protocols' predictions, and the bounded queue before them. Any
/// thread may submit and withdraw.
class Workers {
 public:
  class Job {
   public:
    virtual void compute() = 0;
    /// Called next, when the job no longer counts against the limit: a client that has its reply
    /// can send another request. The job is not touched afterwards.
    virtual void reply() = 0;

   protected:
    ~Job() = default;
  };

  /// The jobs that are refused or withdrawn are counted in `metrics`.
  Workers(int threads, int max_queued, Metrics& metrics);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  /// Finishes the jobs that are left.
  ~Workers();

  /// UNAVAILABLE if the queue is full.
  absl::Status submit(Job& job);
  /// Takes a job out of the queue. False if it is not there, as when it has started.
  bool withdraw(Job& job, absl::StatusCode reason);

 private:
  void work();

  const size_t max_queued_;
  Metrics& metrics_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job*> queue_;
  size_t computing_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace runnel::tools
