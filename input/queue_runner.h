// The threads that fill queues. See docs/input.md.
#pragma once

#include <memory>

#include "runnel/input/queues.h"
#include "runnel/runtime/session.h"

namespace runnel {
namespace internal {
class RunnerThreads;
}

/// Stops a group of threads together, and keeps the first error among them. Any thread may call it.
/// It and the session may be destroyed in either order: the first to go joins the runners' threads.
class Coordinator {
 public:
  Coordinator();
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;
  ~Coordinator();

  /// Whether a stop was requested, or a runner has failed.
  bool should_stop() const;
  /// Tells the threads to stop, for good, and does not wait. Only the first request's `reason` is
  /// kept, and OUT_OF_RANGE counts as no error. Once a queue whose runners were cut short has run
  /// dry, its dequeues fail with the reason or, if there is none, with CANCELLED.
  void request_stop(const absl::Status& reason = absl::OkStatus());
  /// Requests a stop, waits for the runners' threads, and returns the reason.
  absl::Status join();

 private:
  friend class internal::RunnerThreads;
  struct State;
  std::shared_ptr<State> state_;
};

/// A handle to operations that fill a queue, each on a thread of its own. A thread repeats its
/// operation until that fails. After OUT_OF_RANGE, the last thread to end closes the queue. Any
/// other error stops the coordinator, and reaches whoever dequeues.
class QueueRunner {
 public:
  /// Starts this runner alone, as `start_queue_runners` does.
  void create_threads(Session& session, Coordinator& coordinator) const;

 private:
  friend QueueRunner add_queue_runner(const Queue&, const Values&, SourceLine);
  QueueRunner(Queue queue, size_t index) : queue_(queue), index_(index) {}

  Queue queue_;
  size_t index_;
};

/// Adds a runner to the queue's graph. List an operation several times for several threads.
QueueRunner add_queue_runner(const Queue& queue, const Values& enqueue_ops,
                             SourceLine line = SourceLine::here());

/// Starts the runners that the graph has now, and that the session has not started before. So call
/// it after building the pipeline and initialising the variables. The threads do not look at the
/// graph, which may go on growing.
void start_queue_runners(Session& session, Coordinator& coordinator,
                         SourceLine line = SourceLine::here());
/// The same, for threads that may last as long as the session.
void start_queue_runners(Session& session, SourceLine line = SourceLine::here());

}  // namespace runnel
