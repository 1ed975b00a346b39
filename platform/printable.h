// Text from a file or a client, made safe to show.
#pragma once

#include <string>
#include <string_view>

namespace runnel::internal {

/// Valid UTF-8 on one line: stray bytes, and characters that steer a terminal or are invisible,
/// become escapes such as `\n` and `\x1b`. What is past `most` characters becomes "...".
std::string printable(std::string_view text, size_t most = std::string_view::npos);

/// The same for a message, whose line breaks and tabs stay.
std::string printable_lines(std::string_view text);

/// In quotes, with JSON's escapes for those characters, and U+FFFD for each stray byte.
std::string json_string(std::string_view text);

}  // namespace runnel::internal
