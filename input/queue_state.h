// A queue as kernels and runners see it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <span>

#include "runnel/core/resources.h"
#include "runnel/input/element_table.h"

namespace runnel::internal {

/// Notes that `start_queue_runners` was called in a session, for the error of a runner made later.
void note_runners_started(Resources& resources, SourceLine line);

/// A queue's content in one session. Safe to share between threads.
class QueueState {
 public:
  struct Dequeued {
    ElementTable table;
    int64_t count;
  };

  static QueueState& of(const QueueSpec& spec, Resources& resources);
  QueueState(const QueueSpec& spec, Resources& resources);

  const QueueSpec& spec() const { return spec_; }

  /// Adds one element or, unless it is `unknown`, `count` of them. The tensors must fit the spec.
  void enqueue(const Device& device, std::span<const Tensor* const> tensors, int64_t count);
  /// Takes `count` elements or, if `up_to` and the queue is closed, at least one.
  Dequeued dequeue(const Device& device, int64_t count, bool up_to);
  void close(bool cancel_pending_enqueues);
  int64_t size();
  bool is_closed();

  // For runners.

  /// Counts the threads that are about to fill the queue.
  void add_fillers(int64_t threads);
  /// One of them has come to the end of its data, as `cause` says. The last one closes the queue.
  void remove_filler(const absl::Status& cause);
  /// Closes the queue, if it is open. A dequeue that would have waited fails with `reason`.
  void abort(const absl::Status& reason);
  /// A runner that used the queue is gone. A stuck enqueue of the user's fails with `reason`.
  void abandon(const absl::Status& reason);

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Side { enqueue, dequeue };

  int64_t stored() const { return std::ssize(order_); }
  /// The capacity, which stretches to what the next dequeue needs.
  int64_t room() const;
  /// Whether nothing more can arrive.
  bool has_ended() const { return is_closed_ && pending_enqueues_ == 0; }
  void push(std::span<const Tensor* const> tensors, int64_t index);
  void pop(int64_t count, ElementTable& to);
  void shut(bool cancel_pending_enqueues);

  Lock acquire();
  void wake_dequeues();
  void spin_until_woken(Lock& lock);
  void wait(Lock& lock, const Device& device, Side side, absl::FunctionRef<bool()> is_ready);
  void require_hope(Side side) const;
  std::string describe_wait(Side side) const;
  [[noreturn]] void fail_at_end(int64_t requested) const;

  const QueueSpec& spec_;
  Resources& resources_;

  std::mutex mutex_;
  std::condition_variable for_room_;
  std::condition_variable for_elements_;
  int spins_to_skip_ = 0;

  ElementTable table_;
  std::deque<int64_t> order_;  // The rows in use, oldest first.
  std::vector<int64_t> free_rows_;
  int64_t pushed_ = 0;
  int64_t popped_ = 0;

  /// How many elements each dequeue needs to find, in the order in which they will be served.
  std::vector<const int64_t*> demands_;
  int64_t pending_enqueues_ = 0;
  bool is_closed_ = false;
  bool cancels_enqueues_ = false;
  bool has_warned_ = false;

  bool has_had_fillers_ = false;
  int64_t fillers_ = 0;
  absl::Status end_of_data_;
  absl::Status aborted_;
  absl::Status abandoned_;

  /// What a spinning dequeue watches, on a cache line that enqueues otherwise leave alone.
  alignas(64) std::atomic<uint64_t> wakes_ = 0;
};

}  // namespace runnel::internal
