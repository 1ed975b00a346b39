#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "runnel/input/queue_runner.h"

namespace runnel::internal {

struct QueueSpec;
struct Plan;
class QueueState;
class ThreadGroup;

/// The threads of one session's queue runners. Safe to share between threads.
class RunnerThreads {
 public:
  /// A queue, and a position in its list of runners.
  using RunnerId = std::pair<const QueueSpec*, size_t>;

  explicit RunnerThreads(Session::State& session) : session_(session) {}
  RunnerThreads(const RunnerThreads&) = delete;
  RunnerThreads& operator=(const RunnerThreads&) = delete;
  /// Stops and joins them, but leaves their coordinators running.
  ~RunnerThreads();

  /// Starts those of the runners that have not been started. Any error goes to the coordinator and
  /// to the queue. With no coordinator, the runners get one of their own.
  void start(const std::vector<RunnerId>& runners, Coordinator* coordinator);

 private:
  // What one thread does.
  struct Task {
    std::shared_ptr<Coordinator::State> coordinator;
    QueueState* queue;
    std::vector<QueueState*> others;
    std::shared_ptr<const Plan> plan = {};
  };

  std::vector<Task> prepare(RunnerId id, const std::shared_ptr<Coordinator::State>& coordinator);
  void work(const Task& task);
  static void give_up(const Task& task, const absl::Status& error);

  Session::State& session_;
  std::atomic<bool> is_ending_ = false;
  std::mutex mutex_;
  std::set<RunnerId> started_;
  std::vector<std::shared_ptr<ThreadGroup>> groups_;
};

}  // namespace runnel::internal
