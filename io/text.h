// Reading, comparing and showing the text of a file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace runnel {

/// Calls `on_line` with each line of a file, as UTF-8 and without its LF, CRLF or CR. The encoding
/// is detected as for a CSV file, gzip is unpacked, and a line may have up to 8 MiB. An `Error`
/// that `on_line` throws is returned, with the path and the line's number in front.
absl::Status read_lines(const std::string& path,
                        absl::FunctionRef<void(std::string_view line)> on_line);

/// The code points of the text, once accents are composed with their letters (NFC). Throws if it is
/// not UTF-8.
std::vector<std::string> characters(std::string_view text);

/// A form that is equal for texts that differ only in case, in spacing, or in how their accents and
/// wide letters are encoded.
std::string folded(std::string_view text);

/// The text made safe for one line of a terminal: control characters and stray bytes become
/// escapes, and what is past `most` characters becomes "...".
std::string printable(std::string_view text, size_t most = 60);

/// How many cells of a terminal a printable text fills.
int display_width(std::string_view text);

}  // namespace runnel
