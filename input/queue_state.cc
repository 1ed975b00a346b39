#include "runnel/input/queue_state.h"

#include <chrono>

#include "absl/cleanup/cleanup.h"
#include "runnel/kernels/dense/random.h"
#include "runnel/platform/spin.h"

namespace runnel::internal {
namespace {

using Clock = std::chrono::steady_clock;

// A dequeue spins for this long before it sleeps, as waking it costs its runner many rows' time.
constexpr std::chrono::microseconds kSpinTime(100);
// How often a waiting thread asks whether its run should stop.
constexpr std::chrono::milliseconds kPollTime(4);
// A queue that stands still for this long is checked for a mistake. The delay lets a thread begin
// to wait just before another starts the runners.
constexpr std::chrono::milliseconds kTimeToFail(250);
constexpr std::chrono::seconds kTimeToWarn(5);

struct RunnersStart {
  std::mutex mutex;
  std::optional<SourceLine> line;
};

std::string why_not_started(Resources& resources) {
  auto& start = resources.get<RunnersStart>("");
  const std::lock_guard guard(start.mutex);
  if (!start.line) return "This session has not started its QueueRunner.";
  return to_string("Its QueueRunner was made after start_queue_runners was called, at ",
                   *start.line, ".");
}

}  // namespace

void note_runners_started(Resources& resources, SourceLine line) {
  auto& start = resources.get<RunnersStart>("");
  const std::lock_guard guard(start.mutex);
  start.line = line;
}

QueueState& QueueState::of(const QueueSpec& spec, Resources& resources) {
  struct Holder {
    std::mutex mutex;
    std::optional<QueueState> state;
  };
  auto& holder = resources.get<Holder>(spec.handle->name);
  const std::lock_guard guard(holder.mutex);
  return holder.state ? *holder.state : holder.state.emplace(spec, resources);
}

QueueState::QueueState(const QueueSpec& spec, Resources& resources)
    : spec_(spec), resources_(resources), table_(spec, Device(), 0) {}

int64_t QueueState::room() const {
  return demands_.empty() ? spec_.capacity : std::max(spec_.capacity, *demands_.front());
}

void QueueState::push(std::span<const Tensor* const> tensors, int64_t index) {
  if (free_rows_.empty()) {
    if (stored() == table_.rows()) table_.grow(std::min(2 * stored() + 1, room()));
    free_rows_.push_back(stored());
  }
  const int64_t row = free_rows_.back();
  for (int i = 0; i < std::ssize(tensors); ++i) table_.set(row, i, *tensors[i], index);
  order_.push_back(row);
  free_rows_.pop_back();
  ++pushed_;
  if (!free_rows_.empty()) table_.prefetch(free_rows_.back());
}

void QueueState::pop(int64_t count, ElementTable& to) {
  // How much more than this a runner has delivered is a matter of timing.
  const int64_t choices =
      has_had_fillers_ ? std::min(stored(), spec_.min_after_dequeue + count) : stored();
  for (int64_t i = 0; spec_.shuffles && i < count; ++i) {
    const uint64_t draw = kernels::derive_key(spec_.random_key, popped_ + i);
    std::swap(order_[i], order_[i + draw % (choices - i)]);
    table_.prefetch(order_[i]);
  }
  for (int64_t i = 0; i < count; ++i) {
    table_.move_row(order_.front(), to, i);
    free_rows_.push_back(order_.front());
    order_.pop_front();
    ++popped_;
  }
}

void QueueState::enqueue(const Device& device, std::span<const Tensor* const> tensors,
                         int64_t count) {
  const auto refuse = [this] {
    fail_with(absl::StatusCode::kCancelled, spec_.title(), " is closed.");
  };
  Lock lock = acquire();
  if (is_closed_) refuse();
  ++pending_enqueues_;
  const absl::Cleanup leave = [this] {
    --pending_enqueues_;
    if (has_ended()) wake_dequeues();
  };
  const int64_t total = count == unknown ? 1 : count;
  for (int64_t done = 0; done < total;) {
    wait(lock, device, Side::enqueue, [this] { return stored() < room() || cancels_enqueues_; });
    if (cancels_enqueues_) refuse();
    for (; done < total && stored() < room(); ++done) {
      push(tensors, count == unknown ? unknown : done);
    }
    if (!demands_.empty() && stored() >= *demands_.front()) wake_dequeues();
  }
}

QueueState::Dequeued QueueState::dequeue(const Device& device, int64_t count, bool up_to) {
  Lock lock = acquire();
  // Made before waiting, so that a batch too large for the memory fails at once.
  ElementTable batch(spec_, device, has_ended() ? std::min(count, stored()) : count);
  if (count == 0) return {std::move(batch), 0};

  const int64_t demand = count + spec_.min_after_dequeue;
  demands_.push_back(&demand);
  const absl::Cleanup leave = [&] {
    std::erase(demands_, &demand);
    if (!demands_.empty()) wake_dequeues();
    // A runner may sleep until half of what it has prepared is gone, or until it next polls.
    const int64_t half_full = (spec_.min_after_dequeue + spec_.capacity) / 2;
    if (!has_had_fillers_ || !demands_.empty() || stored() <= std::max(half_full, demand - 1)) {
      for_room_.notify_all();
    }
  };
  if (stored() < demand) for_room_.notify_all();
  wait(lock, device, Side::dequeue,
       [&] { return demands_.front() == &demand && (stored() >= demand || has_ended()); });

  if (stored() < demand && !aborted_.ok()) throw Error(aborted_);
  if (stored() < (up_to ? 1 : count)) fail_at_end(count);
  const int64_t taken = std::min(count, stored());
  pop(taken, batch);
  return {std::move(batch), taken};
}

void QueueState::fail_at_end(int64_t requested) const {
  std::string more;
  if (pushed_ == 0 && !end_of_data_.ok()) {
    more = to_string(" Its runner ended without enqueueing anything: ", end_of_data_.message());
  } else if (stored() > 0) {
    more = " To get the rest, use dequeue_up_to or allow_smaller_final_batch.";
  }
  fail_with(absl::StatusCode::kOutOfRange, spec_.title(),
            " is closed and has insufficient elements (requested ", requested, ", current size ",
            stored(), ").", more);
}

// The lock is held for a microsecond or so, which is less than sleeping on it would cost.
QueueState::Lock QueueState::acquire() {
  for (int tries = 0; tries < 50; ++tries) {
    if (mutex_.try_lock()) return {mutex_, std::adopt_lock};
    for (int i = 0; i < 8; ++i) relax();
  }
  return Lock(mutex_);
}

void QueueState::wake_dequeues() {
  wakes_.fetch_add(1, std::memory_order_relaxed);
  for_elements_.notify_all();
}

void QueueState::spin_until_woken(Lock& lock) {
  if (spins_to_skip_ > 0) {
    --spins_to_skip_;
    return;
  }
  const auto wakes = [this] { return wakes_.load(std::memory_order_relaxed); };
  const uint64_t before = wakes();
  lock.unlock();
  const Clock::time_point end = Clock::now() + kSpinTime;
  while (wakes() == before && Clock::now() < end) relax();
  lock = acquire();
  // The producer is slow, or needs this very core.
  if (wakes() == before) spins_to_skip_ = 16;
}

void QueueState::wait(Lock& lock, const Device& device, Side side,
                      absl::FunctionRef<bool()> is_ready) {
  if (side == Side::dequeue && !is_ready()) spin_until_woken(lock);
  if (is_ready()) return;
  std::condition_variable& change = side == Side::enqueue ? for_room_ : for_elements_;
  int64_t moves = pushed_ + popped_;
  Clock::time_point last_move = Clock::now();
  while (!change.wait_for(lock, kPollTime, is_ready)) {
    if (std::exchange(moves, pushed_ + popped_) != pushed_ + popped_) last_move = Clock::now();
    const Clock::duration still = Clock::now() - last_move;
    if (still >= kTimeToFail) require_hope(side);
    // A runner is meant to wait for room.
    const bool warns = still >= kTimeToWarn && (side == Side::dequeue || !has_had_fillers_) &&
                       !std::exchange(has_warned_, true);
    const std::string warning = warns ? describe_wait(side) : "";

    // Both of these call the user's code.
    lock.unlock();
    const absl::Cleanup relock = [&] { lock.lock(); };
    device.stop_if_interrupted();
    if (warns) resources_.warn(*spec_.handle, Warning::Kind::long_wait_for_queue, warning);
  }
}

void QueueState::require_hope(Side side) const {
  if (side == Side::enqueue) {
    if (abandoned_.ok() || has_had_fillers_) return;
    fail_with(abandoned_.code(), spec_.title(), " is full, and the runner that emptied it has ",
              "ended: ", abandoned_.message());
  }
  if (has_had_fillers_ || is_closed_ || (spec_.has_enqueue_or_close && !spec_.has_runner)) return;
  fail_with(absl::StatusCode::kFailedPrecondition, "Nothing fills ", spec_.title(), ", built at ",
            spec_.handle->line, ", so this dequeue would wait for ever. ",
            spec_.has_runner
                ? why_not_started(resources_) +
                      "\n  Fix: build the whole pipeline first, then run the initializers, and "
                      "then call start_queue_runners."
                : "The graph has no op that enqueues to it.\n  Fix: build one, and run it "
                  "yourself or give it to add_queue_runner.");
}

std::string QueueState::describe_wait(Side side) const {
  const std::string start =
      to_string(" has waited ", kTimeToWarn.count(), " s for ", spec_.title());
  if (side == Side::enqueue) {
    return to_string("An enqueue", start, ", which is full. Another thread must dequeue from it ",
                     "or close it.");
  }
  return to_string("A dequeue", start, ", which has ", stored(), " of the ", *demands_.front(),
                   " elements that it needs. ",
                   has_had_fillers_
                       ? "Its runner is slow, enqueues nothing, or waits for another queue."
                       : "It has no QueueRunner, so another thread must enqueue to it or close it. "
                         "An enqueue in the same run comes first only if it was built first.");
}

void QueueState::shut(bool cancel_pending_enqueues) {
  is_closed_ = true;
  cancels_enqueues_ |= cancel_pending_enqueues;
  for_room_.notify_all();
  wake_dequeues();
}

void QueueState::close(bool cancel_pending_enqueues) {
  const Lock lock(mutex_);
  shut(cancel_pending_enqueues);
}

int64_t QueueState::size() {
  const Lock lock(mutex_);
  return stored();
}

bool QueueState::is_closed() {
  const Lock lock(mutex_);
  return is_closed_;
}

void QueueState::add_fillers(int64_t threads) {
  const Lock lock(mutex_);
  has_had_fillers_ = true;
  fillers_ += threads;
}

void QueueState::remove_filler(const absl::Status& cause) {
  const Lock lock(mutex_);
  end_of_data_.Update(cause);
  if (--fillers_ == 0) shut(false);
}

void QueueState::abort(const absl::Status& reason) {
  const Lock lock(mutex_);
  if (!is_closed_) aborted_ = reason;
  shut(true);
}

void QueueState::abandon(const absl::Status& reason) {
  const Lock lock(mutex_);
  abandoned_.Update(reason);
}

}  // namespace runnel::internal
