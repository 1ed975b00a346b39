#include "runnel/input/queue_runner.h"

#include <algorithm>
#include <thread>

#include "runnel/core/access.h"
#include "runnel/core/catching.h"
#include "runnel/input/queue_state.h"
#include "runnel/input/runner_threads.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/platform/fork.h"
#include "runnel/runtime/liveness.h"
#include "runnel/runtime/session_state.h"

namespace runnel {

// Threads that their session and their coordinator both hold, so that either can join them.
class internal::ThreadGroup {
 public:
  void add(std::function<void()> work) {
    const std::lock_guard guard(mutex_);
    threads_.emplace_back(std::move(work));
  }

  void join() {
    if (fork_generation_ != fork_generation()) {
      // Only the parent has these threads, so their handles are overwritten without being
      // destroyed.
      for (std::thread& thread : threads_) std::construct_at(&thread);
      return;
    }
    const std::lock_guard guard(mutex_);
    for (std::thread& thread : threads_) thread.join();
    threads_.clear();
  }

 private:
  const int fork_generation_ = fork_generation();
  std::mutex mutex_;
  std::vector<std::thread> threads_;
};

struct Coordinator::State {
  // Returns the reason that is kept.
  absl::Status stop(const absl::Status& given) {
    const std::lock_guard guard(mutex);
    if (!is_stopped && !absl::IsOutOfRange(given)) reason = given;
    is_stopped = true;
    return reason;
  }

  std::atomic<bool> is_stopped = false;
  std::mutex mutex;
  absl::Status reason;
  std::vector<std::shared_ptr<internal::ThreadGroup>> groups;
};

Coordinator::Coordinator() : state_(std::make_shared<State>()) {}

Coordinator::~Coordinator() { join().IgnoreError(); }

bool Coordinator::should_stop() const { return state_->is_stopped; }

void Coordinator::request_stop(const absl::Status& reason) { state_->stop(reason).IgnoreError(); }

absl::Status Coordinator::join() {
  absl::Status reason = state_->stop(absl::OkStatus());
  std::unique_lock lock(state_->mutex);
  const std::vector<std::shared_ptr<internal::ThreadGroup>> groups = state_->groups;
  lock.unlock();
  for (const auto& group : groups) group->join();
  return reason;
}

namespace internal {

RunnerThreads::~RunnerThreads() {
  is_ending_ = true;
  for (const auto& group : groups_) group->join();
}

void RunnerThreads::start(const std::vector<RunnerId>& runners, Coordinator* coordinator) {
  const std::shared_ptr<Coordinator::State> shared =
      coordinator != nullptr ? coordinator->state_ : std::make_shared<Coordinator::State>();
  const std::lock_guard guard(mutex_);
  // Every queue counts all of its threads before the first one can end and close it.
  std::vector<Task> tasks;
  for (const RunnerId& id : runners) {
    if (!started_.insert(id).second) continue;
    for (Task& task : prepare(id, shared)) tasks.push_back(std::move(task));
  }
  if (tasks.empty()) return;

  const auto& group = groups_.emplace_back(std::make_shared<ThreadGroup>());
  // A join from another thread finds either all of the threads, or none and none to come.
  std::unique_lock coordinator_lock(shared->mutex);
  shared->groups.push_back(group);
  absl::Status trouble;
  size_t started = 0;
  try {
    for (; !shared->is_stopped && started < tasks.size(); ++started) {
      group->add([this, task = tasks[started]] { work(task); });
    }
  } catch (const std::exception& error) {
    trouble = absl::ResourceExhaustedError(to_string("Cannot start a thread: ", error.what()));
  }
  coordinator_lock.unlock();
  for (; started < tasks.size(); ++started) give_up(tasks[started], trouble);
}

// Plans are made here, on the thread that builds the graph.
std::vector<RunnerThreads::Task> RunnerThreads::prepare(
    RunnerId id, const std::shared_ptr<Coordinator::State>& coordinator) {
  const QueueSpec::Runner& runner = id.first->runners[id.second];
  Task task = {coordinator, &QueueState::of(*id.first, session_.resources()), {}};
  for (const QueueSpec* other : runner.others) {
    task.others.push_back(&QueueState::of(*other, session_.resources()));
  }
  task.queue->add_fillers(std::ssize(runner.operations));
  std::vector<Task> tasks;
  try {
    for (const Value& operation : runner.operations) {
      tasks.emplace_back(task).plan = session_.plan_for(operation);
    }
  } catch (const std::exception&) {
    give_up(task, current_error().status());
    return {};
  }
  return tasks;
}

void RunnerThreads::work(const Task& task) {
  absl::Status end;
  try {
    session_.repeat(*task.plan, [&] { return is_ending_ || task.coordinator->is_stopped; });
  } catch (const std::exception&) {
    end = current_error().status();
  }
  if (is_ending_) return;
  if (absl::IsOutOfRange(end) || (absl::IsCancelled(end) && task.queue->is_closed())) {
    return task.queue->remove_filler(end);
  }
  give_up(task, end);
}

// `error` counts only if it is the first cause to stop the coordinator.
void RunnerThreads::give_up(const Task& task, const absl::Status& error) {
  const std::string queue = task.queue->spec().title();
  absl::Status reason = task.coordinator->stop(
      absl::Status(error.code(), to_string(error.message(), "\n  in the runner of ", queue)));
  if (reason.ok()) {
    reason = absl::CancelledError(to_string(
        "The runner of ", queue, " was stopped before the end of its data, as its Coordinator was ",
        "stopped or destroyed. A stop is final: to read again, start the runners in a new "
        "Session, ",
        "with a new Coordinator that lasts as long as the data is needed."));
  }
  task.queue->abort(reason);
  for (QueueState* other : task.others) other->abandon(reason);
}

}  // namespace internal

namespace {

using internal::QueueSpec;
using internal::RunnerThreads;

// Adds to the runner's `others`, and throws unless the operation fills `queue`.
void survey(const Value& operation, const QueueSpec& queue, QueueSpec::Runner& runner) {
  const Graph& graph = *queue.handle->graph;
  internal::Request request;
  for (const Output part : operation.parts()) {
    if (part.node->graph != &graph || part.node->block->parent != nullptr) {
      fail("A runner's operation must be in its queue's graph, outside any while_loop or cond, ",
           "but ", part.node->label(), " is not.");
    }
    request.targets.push_back(part.node);
  }
  bool fills = false;
  const internal::Liveness live(graph, request);
  for (const Node* node : live.nodes()) {
    fills |= internal::queue_filled_by(*node) == &queue;
    QueueSpec* used = QueueSpec::of(*node);
    if (used != nullptr && used != &queue) runner.others.push_back(used);
  }
  if (!fills) fail(operation, " does not enqueue to ", queue.title(), ", so it cannot fill it.");
}

void start_all(Session& session, Coordinator* coordinator, SourceLine line) {
  std::vector<RunnerThreads::RunnerId> runners;
  for (const Node* node : Access::state(session.graph()).root->nodes) {
    const QueueSpec* queue = QueueSpec::of(*node);
    for (size_t i = 0; queue != nullptr && i < queue->runners.size(); ++i) {
      runners.emplace_back(queue, i);
    }
  }
  session.state().background<RunnerThreads>().start(runners, coordinator);
  internal::note_runners_started(session.state().resources(), line);
}

}  // namespace

QueueRunner add_queue_runner(const Queue& queue, const Values& enqueue_ops, SourceLine line) {
  internal::GraphState& state = Access::state(queue.graph());
  state.set_line(line);
  QueueSpec& spec = *QueueSpec::of(*queue.handle().node);
  QueueSpec::Runner runner = {.operations = enqueue_ops, .others = {}};
  internal::blaming("add_queue_runner", state.line, [&] {
    if (enqueue_ops.empty()) fail("A runner needs at least one operation.");
    for (const Value& operation : enqueue_ops) survey(operation, spec, runner);
  });
  spec.runners.push_back(std::move(runner));
  spec.has_runner = true;
  return {queue, spec.runners.size() - 1};
}

void QueueRunner::create_threads(Session& session, Coordinator& coordinator) const {
  const QueueSpec* spec = QueueSpec::of(*queue_.handle().node);
  if (&session.graph() != &queue_.graph()) {
    fail("The runner of ", spec->title(), " belongs to another Graph than this session.");
  }
  session.state().background<RunnerThreads>().start({{spec, index_}}, &coordinator);
}

void start_queue_runners(Session& session, Coordinator& coordinator, SourceLine line) {
  start_all(session, &coordinator, line);
}

void start_queue_runners(Session& session, SourceLine line) { start_all(session, nullptr, line); }

}  // namespace runnel
