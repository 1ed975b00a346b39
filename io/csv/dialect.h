// How a file is written, as far as its start shows: the separator, the header and the numbers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runnel/io/csv.h"
#include "runnel/io/csv/numbers.h"
#include "runnel/io/csv/records.h"

namespace runnel::internal {

struct Dialect {
  Syntax syntax;
  /// It has no fields if there is none.
  Record header;
  /// The data starts on this line or, after blank ones, below it.
  int64_t first_line = 1;
  /// One for each column. Those that separators at the ends of lines would make do not count.
  std::vector<NumberStyle> styles;
  /// How many fields a row may have, if those past the last column are empty.
  size_t most_fields = 0;
  /// What was left out or assumed.
  std::vector<std::string> notes;
};

/// `text` starts on line `line` of the file called `name`. Gives nothing if the text holds no whole
/// row, and throws if it can be read in two ways.
std::optional<Dialect> detect_dialect(const std::string& name, std::string_view text, int64_t line,
                                      const CsvFormat& format,
                                      const std::vector<std::string>& expected);

/// Such as "commas".
std::string plural_of_separator(char separator);

}  // namespace runnel::internal
