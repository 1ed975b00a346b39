#pragma once

#include <span>
#include <string>

#include "runnel/core/device.h"

namespace runnel::internal {

/// A file or a pipe that a kernel reads from start to end. Errors are thrown, and name the path.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::string& path() const { return path_; }
  /// Fills the start of `buffer`, and returns how much of it: 0 at the end of the file. While a
  /// pipe has nothing to give, the run can still be interrupted.
  size_t read(const Device& device, std::span<char> buffer);

 private:
  [[noreturn]] void fail_from_errno() const;

  std::string path_;
  int descriptor_;
};

}  // namespace runnel::internal
