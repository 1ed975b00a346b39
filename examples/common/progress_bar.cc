#include "common/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <sstream>

namespace examples {
namespace {

constexpr int kBarWidth = 24;
constexpr char kEraseLine[] = "\r\033[K";

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string(terminal) != "dumb");
}

size_t terminal_width() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(std::string title, int64_t total)
    : title_(std::move(title)), total_(total), is_terminal_(can_redraw()) {}

ProgressBar::~ProgressBar() {
  if (is_terminal_) std::cerr << kEraseLine;
}

void ProgressBar::update(int64_t done, double loss) {
  const Clock::time_point now = Clock::now();
  if (now - last_shown_ < std::chrono::milliseconds(is_terminal_ ? 100 : 5000)) return;
  last_shown_ = now;

  const double elapsed = std::chrono::duration<double>(now - start_).count();
  const int64_t filled = kBarWidth * done / total_;
  std::ostringstream line;
  line << title_ << " [" << std::string(filled, '#') << std::string(kBarWidth - filled, '.') << "] "
       << std::setw(3) << 100 * done / total_ << "%  loss " << std::fixed << std::setprecision(2)
       << loss << ", " << std::setprecision(0) << elapsed * (total_ - done) / done << " s left";
  // A line that wraps could not be erased.
  std::cerr << (is_terminal_ ? kEraseLine + line.str().substr(0, terminal_width() - 1)
                             : line.str() + '\n');
}

}  // namespace examples
