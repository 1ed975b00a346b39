#include "runnel/io/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>

#include "absl/strings/ascii.h"
#include "runnel/core/catching.h"
#include "runnel/io/gzip.h"
#include "runnel/platform/printable.h"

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

// NFC, after utf8proc's further `steps`. Gives nothing if the text is not UTF-8.
std::optional<std::string> composed(std::string_view text, int steps = 0) {
  if (std::all_of(text.begin(), text.end(), absl::ascii_isascii)) return std::string(text);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(bytes_of(text), std::ssize(text), &mapped,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | steps));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  if (size < 0) return {};
  return std::string(mapped, mapped + size);
}

}  // namespace

absl::Status read_lines(const std::string& path,
                        absl::FunctionRef<void(std::string_view line)> on_line) {
  return internal::catching<absl::Status>([&] {
    internal::for_each_line(path, internal::gunzipped(internal::bytes_of_file(path)), {}, on_line);
    return absl::OkStatus();
  });
}

std::vector<std::string> characters(std::string_view text) {
  const std::optional<std::string> normal = composed(text);
  if (!normal) fail("\"", printable(text), "\" is not UTF-8.");
  std::vector<std::string> result;
  for (text = *normal; !text.empty();) result.emplace_back(take_character(text).bytes);
  return result;
}

std::string folded(std::string_view text) {
  std::optional<std::string> normal =
      composed(text, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
  std::string result = normal ? *std::move(normal) : std::string(text);
  absl::AsciiStrToLower(&result);
  std::replace_if(result.begin(), result.end(), absl::ascii_isspace, ' ');
  absl::RemoveExtraAsciiWhitespace(&result);
  return result;
}

std::string printable(std::string_view text, size_t most) {
  return internal::printable(text, most);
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
