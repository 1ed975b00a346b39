// The inside of a Session, which its queue runners share.
#pragma once

#include <atomic>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "runnel/core/allocator.h"
#include "runnel/core/resources.h"
#include "runnel/platform/thread_pool.h"
#include "runnel/runtime/plan.h"
#include "runnel/runtime/program.h"
#include "runnel/runtime/session.h"

namespace runnel {
namespace internal {

/// Things that one run uses at a time, kept for the next.
template <class T>
class Spares {
 public:
  template <class Make>
  T take(Make make) {
    std::unique_lock guard(mutex_);
    if (spares_.empty()) {
      guard.unlock();
      return make();
    }
    T spare = std::move(spares_.back());
    spares_.pop_back();
    return spare;
  }

  void give_back(T spare) {
    const std::lock_guard guard(mutex_);
    spares_.push_back(std::move(spare));
  }

 private:
  std::mutex mutex_;
  std::vector<T> spares_;
};

}  // namespace internal

/// Safe to share between threads. Errors are thrown.
class Session::State {
 public:
  State(const Graph& graph, const SessionOptions& options);

  const Graph& graph() const { return graph_; }
  Resources& resources() { return resources_; }
  const Passes& passes() const { return passes_; }
  internal::ThreadPool& threads() const { return *threads_; }

  /// The one `Threads` of this session, made from it at first. It is destroyed before all else, so
  /// the threads that it joins then may use the session until that moment.
  template <class Threads>
  Threads& background() {
    const Use use(*this);
    std::call_once(has_background_, [&] {
      background_ = std::make_shared<Threads>(*this);
      ++users_;  // For good: a forked child would have none of these threads.
    });
    return *static_cast<Threads*>(background_.get());
  }

  Results run(const Values& fetches, const std::vector<Feed>& feeds, const RunOptions& options);

  /// The plan that runs `operation` with no feeds.
  std::shared_ptr<const internal::Plan> plan_for(const Value& operation);
  /// Runs such a plan until it throws, with none of the setting up that a run has.
  [[noreturn]] void repeat(const internal::Plan& plan, const std::function<bool()>& is_cancelled);

  /// Makes the state usable in a forked child. False if it was in use at the fork: its locks may
  /// then be held and its data half written, so it can be neither run nor destroyed.
  bool adopt_after_fork();

 private:
  // Counts a user for as long as it lives. Throws if `adopt_after_fork` fails.
  class Use {
   public:
    explicit Use(State& state);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { --state_.users_; }

   private:
    State& state_;
  };

  struct CachedPlan {
    internal::Plan plan;
    internal::Spares<std::vector<Tensor>> slots;
    int64_t last_use = 0;  // Guarded by `plans_mutex_`.
  };

  // `device` has the run's threads and interruption, but not its allocator: a plan outlives the
  // run.
  std::shared_ptr<CachedPlan> plan_for(const internal::Request& request, const Device& device);
  internal::Plan make_plan(const internal::Request& request, const Device& device);

  const Graph& graph_;
  Passes passes_;
  bool stops_at_nan_;
  std::atomic<int> users_ = 0;
  std::atomic<int> fork_generation_;
  std::mutex adoption_mutex_;
  std::unique_ptr<internal::ThreadPool> threads_;
  Resources resources_;
  internal::Spares<internal::Allocator::Handle> allocators_;
  std::mutex plans_mutex_;
  absl::flat_hash_map<std::vector<int>, std::shared_ptr<CachedPlan>> plans_;
  int64_t plan_uses_ = 0;
  std::once_flag has_background_;
  std::shared_ptr<void> background_;  // Last, as its threads use all of the above.
};

}  // namespace runnel
