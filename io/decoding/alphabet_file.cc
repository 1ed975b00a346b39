#include "absl/strings/str_cat.h"
#include "runnel/decode/labels.h"
#include "runnel/io/decoding.h"
#include "runnel/io/decoding/fields.h"
#include "runnel/io/files.h"
#include "runnel/io/text.h"

namespace runnel::decoding {
namespace internal {
namespace {

using Tokens = std::vector<std::string>;

/// Normalising could join or reorder combining marks that are classes, so the line is normalised
/// only if its code points as written are not the right number.
Tokens split_characters(const std::string& line, int64_t classes) {
  Tokens written;
  for (const char byte : line) {
    if (written.empty() || (byte & 0xC0) != 0x80) written.emplace_back();
    written.back() += byte;
  }
  if (std::ssize(written) == classes - 1) return written;
  Tokens composed = characters(line);
  return std::ssize(composed) == classes - 1 ? composed : written;
}

/// A line has a token, and perhaps the number of its class. White space alone is a space.
std::string token_of(const std::string& line, int64_t index, bool is_blank) {
  std::vector<std::string_view> fields;
  split_fields(line, fields);
  if (line.empty() && !is_blank) {
    fail("It is empty. Write <space> for a space, or <blank> for the blank.");
  }
  if (fields.size() > 2 || (fields.size() == 2 && fields[1] != absl::StrCat(index))) {
    fail("Expected one token, and perhaps its class, ", index, ", but got ", in_quotes(line), ".");
  }
  return fields.empty() ? " " : std::string(fields[0]);
}

}  // namespace
}  // namespace internal

absl::StatusOr<Alphabet> read_alphabet(const std::string& path, int64_t classes,
                                       std::optional<int64_t> blank) {
  namespace io = runnel::internal;
  return io::catching<absl::StatusOr<Alphabet>>([&] {
    constexpr size_t kMostBytes = 32 << 20;
    internal::Tokens lines;
    size_t bytes = 0;
    io::or_throw(read_lines(path, [&](std::string_view line) {
      bytes += line.size();
      if (std::ssize(lines) == internal::kMostClasses || bytes > kMostBytes) {
        fail("An alphabet may have ", internal::kMostClasses, " lines and ", kMostBytes, " bytes.");
      }
      lines.emplace_back(line);
    }));
    // A last line of one space is a token, unless it follows a line of characters.
    while (!lines.empty() && lines.back().find_first_not_of(" \t") == std::string::npos &&
           (lines.back() != " " || (lines.size() == 2 && classes > 3))) {
      lines.pop_back();
    }

    internal::Tokens tokens;
    if (lines.size() == 1 && classes > 2) {
      tokens = internal::split_characters(lines[0], classes);
    } else {
      for (int64_t i = 0; i < std::ssize(lines); ++i) {
        const bool is_blank = std::ssize(lines) == classes && (blank == i || blank == i - classes);
        tokens.push_back(io::concerning(absl::StrCat(path, ", line ", i + 1),
                                        [&] { return internal::token_of(lines[i], i, is_blank); }));
      }
    }
    return io::concerning(path, [&] { return Alphabet(std::move(tokens), classes, blank); });
  });
}

}  // namespace runnel::decoding
