// Numbers as people and spreadsheets write them: 1,234.5, 1 234,5, (12), $5, 7%.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace runnel::internal {

/// Whether the text is empty, or one of the usual words for a missing number.
bool is_missing(std::string_view text);

struct Numeral {
  std::string plain;        // As `from_chars` reads it.
  std::string_view symbol;  // A currency's or the percent sign, or empty.
};

/// The text as a numeral with this decimal mark, if it is one.
std::optional<Numeral> read_numeral(std::string_view text, char decimal_mark);
/// Whether it is one with either mark.
bool is_numeral(std::string_view text);

/// How one column writes its numbers.
struct NumberStyle {
  /// If it is not known, each number must show it.
  std::optional<char> decimal_mark = {};
  /// Except that, in a number such as 1.234, this mark is taken to be a decimal one.
  std::optional<char> likely_mark = {};
  std::string_view symbol = {};
};

/// A numeral that is ambiguous gives FAILED_PRECONDITION. The messages do not say where.
absl::StatusOr<double> parse_real(std::string_view text, const NumberStyle& style);
/// This is exact, and takes "12.0" too.
absl::StatusOr<int64_t> parse_integer(std::string_view text, const NumberStyle& style);

}  // namespace runnel::internal
