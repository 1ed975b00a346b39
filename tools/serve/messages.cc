#include "runnel/tools/serve/messages.h"

#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "runnel/core/error.h"
#include "runnel/tools/json_values.h"

namespace runnel::tools {
namespace {

// Clients accept 8 KB of headers, in which one bad byte of a message may take nine.
constexpr size_t kLongestMessage = 800;

}  // namespace

void log_line(std::string_view text) {
  std::string line = absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  for (const absl::string_view part : absl::StrSplit(std::string(text), '\n')) {
    line += ' ' + internal::printable(std::string(absl::StripLeadingAsciiWhitespace(part)));
  }
  line += '\n';
  std::fputs(line.c_str(), stderr);
}

std::string with_code(const absl::Status& status) {
  return to_string(absl::StatusCodeToString(status.code()), ": ", status.message());
}

std::string message_for_client(const absl::Status& status) {
  const std::string message(status.message());
  if (message.size() <= kLongestMessage) return as_utf8(message);
  const size_t half = kLongestMessage / 2;
  return as_utf8(message.substr(0, half) + " ... " + message.substr(message.size() - half));
}

}  // namespace runnel::tools
