#include "runnel/input/input_file.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "runnel/core/error.h"

namespace runnel::internal {

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  if (path_.find('\0') != path_.npos) fail("The name of a file cannot hold a zero byte.");
  // Opening a pipe would otherwise wait for its writer.
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) fail_from_errno();
}

InputFile::~InputFile() { close(descriptor_); }

size_t InputFile::read(const Device& device, std::span<char> buffer) {
  constexpr int kPollMilliseconds = 4;
  while (true) {
    device.stop_if_interrupted();
    pollfd wanted = {.fd = descriptor_, .events = POLLIN, .revents = 0};
    const int ready = poll(&wanted, 1, kPollMilliseconds);
    if (ready == 0) continue;
    const ssize_t count = ready > 0 ? ::read(descriptor_, buffer.data(), buffer.size()) : -1;
    if (count >= 0) return count;
    if (errno != EINTR && errno != EAGAIN) fail_from_errno();
  }
}

void InputFile::fail_from_errno() const {
  const int number = errno;
  const absl::StatusCode code = absl::ErrnoToStatusCode(number);
  // OUT_OF_RANGE would pass for the end of the data.
  fail_with(code == absl::StatusCode::kOutOfRange ? absl::StatusCode::kUnknown : code,
            "Cannot read ", path_, ": ", std::generic_category().message(number), ".");
}

}  // namespace runnel::internal
