// Every collective starts with the ranks telling each other what they have come for. Data moves
// only if they agree, so a mistake is an error on every rank, where plain MPI would hang or mix up
// buffers.
#pragma once

#include <array>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

#include "runnel/mpi/channel.h"

namespace runnel::mpi {

/// An all-reduce has a fused buffer for each of these.
inline constexpr std::array kSummedTypes = {float32, float64, int32, int64};

/// What a rank has come for. It is sent as bytes.
struct Header {
  enum class Purpose : int64_t { all_reduce, broadcast, join, leave };

  Purpose purpose;
  /// Equal on ranks whose descriptions are.
  uint64_t fingerprint = 0;

  // For an all-reduce: all that a rank in a join needs, to take part with no data.
  double weight = 0;
  std::array<int64_t, kSummedTypes.size()> elements = {};
  int64_t slice_bytes = 0;

  /// For a join: how many all-reduces this rank has missed.
  int64_t missed = 0;
};

/// One rank's part in one collective: `open`, transfers on the channel, and `finish`. If anything
/// else throws in between, the rank stays out of step, and its later rendezvous throw.
class Rendezvous {
 public:
  /// `label` names the collective in messages, and must outlive this.
  Rendezvous(Channel& channel, const Device& device, std::string_view label);

  /// Waits for every rank, and returns their headers. Throws, on all ranks alike, if one has left
  /// or they disagree; a join agrees with any all-reduce. `describe` gives a line for the
  /// collective and one for each of its values, and is called only to explain a disagreement.
  std::vector<Header> open(const Header& mine, absl::FunctionRef<std::string()> describe);
  void finish() { channel_.is_out_of_step = false; }

  Channel& channel() const { return channel_; }
  const Waiter& waiter() const { return waiter_; }

 private:
  [[noreturn]] void explain_difference(const std::string& description, int a, int b);

  Channel& channel_;
  Waiter waiter_;
  std::unique_lock<std::mutex> turn_;
};

/// Every rank's object, sent as its bytes. See `Channel::all_gather`.
template <class T>
std::vector<T> gather_objects(Channel& channel, const Waiter& waiter, const T& mine,
                              bool is_arrival = false) {
  Tensor bytes = waiter.device.allocate(uint8, {sizeof(T)});
  std::memcpy(bytes.mutable_data(), &mine, sizeof(T));
  const std::vector<int64_t> sizes(channel.size(), sizeof(T));
  std::vector<T> all;
  for (const Tensor& theirs : channel.all_gather(waiter, std::move(bytes), sizes, is_arrival)) {
    std::memcpy(&all.emplace_back(), theirs.data(), sizeof(T));
  }
  return all;
}

/// Such as `AllReduce "scope/AllReduce" (train.cc:12)`.
std::string label_of(const Node& node);

}  // namespace runnel::mpi
