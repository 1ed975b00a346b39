// Comparing and showing UTF-8 text that came from a file.
#pragma once

#include <string>
#include <string_view>

namespace runnel {

/// A form that is equal for texts that differ only in case, in spacing, or in how their accents and
/// wide letters are encoded.
std::string folded(std::string_view text);

/// The text made safe for one line of a terminal: control characters and stray bytes become
/// escapes, and what is past `most` characters becomes "...".
std::string printable(std::string_view text, size_t most = 60);

/// How many cells of a terminal a printable text fills.
int display_width(std::string_view text);

}  // namespace runnel
