// Moving bytes between ranks. Only channel.cc includes MPI.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "runnel/core/device.h"
#include "runnel/mpi/distributed.h"

namespace runnel::mpi {

/// Who is waiting for a transfer, and for what.
struct Waiter {
  const Device& device;
  /// The collective, for the warning about a long wait. If it is empty, there is no warning.
  std::string_view label;
};

/// Every rank must make the same transfers, of the same sizes; `Rendezvous` sees to that. A
/// transfer throws if the waiter's run is interrupted, and the channel can then never be used
/// again.
class Channel {
 public:
  explicit Channel(const WorldOptions& options);
  ~Channel();

  int rank() const { return rank_; }
  int size() const { return size_; }
  int threads() const { return threads_; }
  int64_t bytes_sent() const { return bytes_sent_; }

  /// Has MPI_Finalize call `action`, whoever calls that.
  void before_finalize(std::function<void()> action);
  /// Ends the use of MPI, once the channel is closed. Every rank must call it.
  void finalize();

  // Hold `mutex` for the rest.

  /// Every rank's vector of bytes, given their sizes. With `is_arrival` the others may be far
  /// behind, so the wait sleeps. Otherwise it polls, which is what makes MPI move the data.
  std::vector<Tensor> all_gather(const Waiter& waiter, Tensor bytes,
                                 const std::vector<int64_t>& sizes, bool is_arrival = false);
  /// The sum of every rank's vector.
  Tensor sum(const Waiter& waiter, Tensor numbers);
  /// The root's tensor, which is not of strings. The others give one of its type to be overwritten.
  Tensor broadcast(const Waiter& waiter, Tensor tensor, int root);

  std::mutex mutex;
  /// Whether this rank has begun a collective and not finished it.
  bool is_out_of_step = false;
  bool is_closed = false;

 private:
  struct Link;

  void wait(const Waiter& waiter, bool is_arrival = false);

  WorldOptions options_;
  int rank_ = 0;
  int size_ = 1;
  int threads_;
  std::atomic<int64_t> bytes_sent_ = 0;
  std::unique_ptr<Link> link_;
};

}  // namespace runnel::mpi
