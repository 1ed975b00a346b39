#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace examples {

/// Shows progress on standard error. On a terminal it redraws one line, and erases it at the end.
/// In a file or a pipe it writes a plain line now and then.
class ProgressBar {
 public:
  ProgressBar(std::string title, int64_t total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(int64_t done, double loss);

 private:
  using Clock = std::chrono::steady_clock;

  std::string title_;
  int64_t total_;
  bool is_terminal_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

}  // namespace examples
