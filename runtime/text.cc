#include "runnel/runtime/text.h"

#include <bit>

#include "absl/strings/str_format.h"

namespace runnel::internal {
namespace {

// The bytes of the character that `text` starts with, or 0 if that is invalid or not printable.
size_t printable_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  const size_t length = std::countl_one(first);
  if (length == 0) return first >= ' ' && first != 0x7f ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = first & (0x7f >> length);
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xc0) != 0x80) return 0;
    code = code << 6 | (c & 0x3f);
  }
  constexpr char32_t kLeastOfLength[] = {0, 0, 0xa0, 0x800, 0x10000};
  const bool is_reserved = (code >= 0xd800 && code <= 0xdfff) || code == 0xfffe || code == 0xffff;
  return code >= kLeastOfLength[length] && code <= 0x10ffff && !is_reserved ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    if (const size_t length = printable_length(text); length > 0) {
      result += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      absl::StrAppendFormat(&result, "\\x%02x", static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
    }
  }
  return result;
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1024; size /= 1024) ++prefix;
  return absl::StrFormat("%.1f %ciB", size, *prefix);
}

}  // namespace runnel::internal
