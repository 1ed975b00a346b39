#include "runnel/io/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace runnel {
namespace {

constexpr int32_t kStrayByte = -1;

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

struct Character {
  int32_t code;
  std::string_view bytes;
};

Character take_character(std::string_view& text) {
  int32_t code = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
  const Character first = {size > 0 ? code : kStrayByte, text.substr(0, size > 0 ? size : 1)};
  text.remove_prefix(first.bytes.size());
  return first;
}

bool is_control(int32_t code) {
  if (code == 0x200c || code == 0x200d) return false;  // Persian and emoji are spelled with these.
  const utf8proc_category_t kind = utf8proc_category(code);
  return kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF ||
         kind == UTF8PROC_CATEGORY_ZL || kind == UTF8PROC_CATEGORY_ZP;
}

}  // namespace

std::string folded(std::string_view text) {
  std::string result(text);
  if (!std::all_of(text.begin(), text.end(), absl::ascii_isascii)) {
    const auto steps = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_COMPAT |
                                                      UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
    utf8proc_uint8_t* mapped = nullptr;
    const utf8proc_ssize_t size = utf8proc_map(bytes_of(text), std::ssize(text), &mapped, steps);
    const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
    if (size >= 0) result.assign(mapped, mapped + size);
  }
  absl::AsciiStrToLower(&result);
  std::replace_if(result.begin(), result.end(), absl::ascii_isspace, ' ');
  absl::RemoveExtraAsciiWhitespace(&result);
  return result;
}

std::string printable(std::string_view text, size_t most) {
  std::string result;
  for (size_t shown = 0; !text.empty(); ++shown) {
    if (shown == most) return result + "...";
    const auto [code, bytes] = take_character(text);
    if (code == '\n' || code == '\t') {
      result += code == '\n' ? "\\n" : "\\t";
    } else if (code != kStrayByte && !is_control(code)) {
      result += bytes;
    } else if (bytes.size() == 1) {
      absl::StrAppendFormat(&result, "\\x%02x", *bytes_of(bytes));
    } else {
      absl::StrAppendFormat(&result, "\\u%04x", code);
    }
  }
  return result;
}

int display_width(std::string_view text) {
  int width = 0;
  while (!text.empty()) {
    const int32_t code = take_character(text).code;
    width += code == kStrayByte ? 1 : utf8proc_charwidth(code);
  }
  return width;
}

}  // namespace runnel
