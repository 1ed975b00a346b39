#include "runnel/tools/serve/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

namespace runnel::tools {
namespace {

constexpr std::chrono::seconds kIdleTime(60);
constexpr std::chrono::seconds kLingerTime(2);
// How soon a wait notices `finish_by`.
constexpr int kPollMilliseconds = 100;

bool is_ready(int socket, short events, int milliseconds) {
  pollfd wanted = {.fd = socket, .events = events, .revents = 0};
  return poll(&wanted, 1, milliseconds) > 0;
}

bool should_retry(ssize_t result) { return result < 0 && (errno == EAGAIN || errno == EINTR); }

}  // namespace

Connection::Connection(int socket) : socket_(socket) {
  const int yes = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
}

Connection::~Connection() { close(socket_); }

bool Connection::await_request() {
  const Clock::time_point start = Clock::now();
  waiting_since_ = start;
  while (unread_.empty() && !is_ready(socket_, POLLIN, kPollMilliseconds)) {
    if (cutoff() != kNever || Clock::now() > start + kIdleTime) return false;
  }
  return true;
}

void Connection::allow(Clock::time_point deadline, int64_t bytes_to_read) {
  deadline_ = deadline;
  bytes_left_ = bytes_to_read;
}

bool Connection::wait_for(short events) const {
  while (Clock::now() < std::min(deadline_, cutoff())) {
    if (is_ready(socket_, events, kPollMilliseconds)) return true;
  }
  return false;
}

bool Connection::fill_buffer() {
  while (wait_for(POLLIN)) {
    const ssize_t count = recv(socket_, buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (should_retry(count)) continue;
    unread_ = std::string_view(buffer_.data(), std::max<ssize_t>(count, 0));
    return count > 0;
  }
  fault_ = Fault::too_slow;
  return false;
}

size_t Connection::read(char* data, size_t most) {
  if (bytes_left_ <= 0) fault_ = Fault::too_long;
  if (fault_ != Fault::none || (unread_.empty() && !fill_buffer())) return 0;
  const size_t count = unread_.copy(data, most);
  unread_.remove_prefix(count);
  bytes_left_ -= static_cast<int64_t>(count);
  return count;
}

bool Connection::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (!should_retry(count) || !wait_for(POLLOUT)) {
      fault_ = Fault::too_slow;
      return false;
    }
  }
  return true;
}

bool Connection::has_hung_up() const { return is_ready(socket_, POLLRDHUP, 0); }

void Connection::linger() {
  shutdown(socket_, SHUT_WR);
  deadline_ = Clock::now() + kLingerTime;
  while (fill_buffer()) {
  }
}

}  // namespace runnel::tools
