#include "runnel/platform/printable.h"

#include <algorithm>
#include <locale>

#include "absl/strings/str_format.h"

namespace runnel::internal {
namespace {

constexpr uint32_t kStrayByte = 0xffffffff;

// Controls, separators of lines, marks of direction, and what has no glyph. The two joiners are
// left out, as Persian and emoji are spelled with them.
constexpr std::pair<uint32_t, uint32_t> kHidden[] = {
    {0, 0x1f},        {0x7f, 0x9f},     {0xad, 0xad},      {0x61c, 0x61c},   {0x180e, 0x180e},
    {0x200b, 0x200b}, {0x200e, 0x200f}, {0x2028, 0x202e},  {0x2060, 0x206f}, {0xfeff, 0xfeff},
    {0xfff9, 0xfffb}, {0xfffe, 0xffff}, {0xe0000, 0xe007f}};

struct Character {
  bool is_shown() const {
    if (code >= ' ' && code <= '~') return true;
    const auto holds = [&](auto range) { return code >= range.first && code <= range.second; };
    return code != kStrayByte && std::none_of(std::begin(kHidden), std::end(kHidden), holds);
  }

  uint32_t code;
  std::string_view bytes;
};

Character take_character(std::string_view& text) {
  static const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* start = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* end = start + 1;
  char32_t code = static_cast<unsigned char>(text[0]);
  char32_t* written = nullptr;
  std::mbstate_t state = {};
  if (code >= 0x80) utf8.in(state, start, start + text.size(), end, &code, &code + 1, written);
  // Before GCC 13, the library lets surrogates through.
  const bool is_stray = end == start || (code >= 0xd800 && code <= 0xdfff);
  const Character first = {is_stray ? kStrayByte : code,
                           text.substr(0, is_stray ? 1 : end - start)};
  text.remove_prefix(first.bytes.size());
  return first;
}

}  // namespace

std::string printable(std::string_view text, size_t most) {
  std::string result;
  for (size_t shown = 0; !text.empty(); ++shown) {
    if (shown == most) return result + "...";
    const Character next = take_character(text);
    if (next.is_shown()) {
      result += next.bytes;
    } else if (next.code == '\n' || next.code == '\t') {
      result += next.code == '\n' ? "\\n" : "\\t";
    } else if (next.bytes.size() == 1) {
      absl::StrAppendFormat(&result, "\\x%02x", static_cast<unsigned char>(next.bytes[0]));
    } else {
      absl::StrAppendFormat(&result, "\\u%04x", next.code);
    }
  }
  return result;
}

std::string printable_lines(std::string_view text) {
  std::string result;
  for (size_t end = 0; (end = text.find_first_of("\n\t")) != text.npos;
       text.remove_prefix(end + 1)) {
    result += printable(text.substr(0, end)) + text[end];
  }
  return result + printable(text);
}

std::string json_string(std::string_view text) {
  std::string json = "\"";
  while (!text.empty()) {
    const Character next = take_character(text);
    if (next.code == '"' || next.code == '\\') json += '\\';
    if (next.code == kStrayByte) {
      json += "\ufffd";
    } else if (next.is_shown() || next.code > 0xffff) {
      json += next.bytes;
    } else if (next.code == '\n' || next.code == '\t') {
      json += printable(next.bytes);
    } else {
      absl::StrAppendFormat(&json, "\\u%04x", next.code);
    }
  }
  return json += '"';
}

}  // namespace runnel::internal
