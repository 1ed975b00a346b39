#pragma once

#include <array>
#include <atomic>
#include <string_view>

#include "runnel/tools/serve/transports.h"

namespace runnel::tools {

/// A client's socket, with limits on how long it may take and how much it may send. One thread uses
/// it, but any may call `finish_by`, `cutoff` and `waiting_since`.
class Connection {
 public:
  static constexpr Clock::time_point kNever = Clock::time_point::max();
  enum class Fault { none, too_slow, too_long };

  explicit Connection(int socket);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  int socket() const { return socket_; }

  /// No further request is awaited, and no wait lasts past `cutoff`. It can only be brought nearer.
  void finish_by(Clock::time_point cutoff) { cutoff_ = std::min(cutoff_.load(), cutoff); }
  Clock::time_point cutoff() const { return cutoff_; }
  /// Since when the client has owed a request's headers, or `kNever` if they have come.
  Clock::time_point waiting_since() const { return waiting_since_; }
  void stop_waiting() { waiting_since_ = kNever; }

  /// False if the client stays idle for long, or the server is finishing.
  bool await_request();
  /// Sets the limits on what follows.
  void allow(Clock::time_point deadline, int64_t bytes_to_read);
  /// Returns 0 at the end, after an error, and past a limit, which `fault` then names.
  size_t read(char* data, size_t most);
  Fault fault() const { return fault_; }
  bool write(std::string_view bytes);
  bool has_hung_up() const;

  /// Ends the output, and discards input for a moment. Closing a socket with unread input resets
  /// it, and the client would lose the reply that says why its request was not read.
  void linger();

 private:
  bool wait_for(short events) const;
  bool fill_buffer();

  int socket_;
  std::atomic<Clock::time_point> cutoff_ = kNever;
  std::atomic<Clock::time_point> waiting_since_ = Clock::now();
  Clock::time_point deadline_;
  int64_t bytes_left_ = 0;
  Fault fault_ = Fault::none;
  std::array<char, 1 << 14> buffer_;
  std::string_view unread_;
};

}  // namespace runnel::tools
