#include "runnel/io/csv/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "runnel/core/error.h"
#include "runnel/io/csv/records.h"
#include "runnel/io/text.h"

namespace runnel::internal {
namespace {

constexpr std::string_view kMissing[] = {"",     "na",   "n/a", "#n/a", "nan", "-nan", "null",
                                         "none", "<na>", "\\n", "?",    "-",   "."};
constexpr std::string_view kSymbols[] = {"%", "$", "€", "£", "¥", "₹"};
constexpr char kDigits[] = "0123456789";

template <class Number>
std::errc read_all(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return end == text.data() + text.size() ? error : std::errc::invalid_argument;
}

// Reads such a number as 12,5, and returns whether it was one.
bool read_with_comma(std::string_view text, double& number) {
  const size_t comma = text.find(',');
  if (comma == std::string_view::npos) return false;
  std::string plain(text);
  plain[comma] = '.';
  return read_all(plain, number) == std::errc();
}

// Removes `affix` from one end of the text, if it is there.
bool take_affix(std::string_view& text, std::string_view affix) {
  const bool is_prefix = text.starts_with(affix);
  if (!is_prefix && !text.ends_with(affix)) return false;
  text = trimmed(text.substr(is_prefix ? affix.size() : 0, text.size() - affix.size()));
  return true;
}

// Moves a sign, in any of its spellings, to `plain`. Returns whether there was one.
bool take_sign(std::string_view& text, std::string& plain) {
  if (text.starts_with('+')) return take_affix(text, "+");
  if (text.starts_with('(') && text.ends_with(')')) {
    text = trimmed(text.substr(1, text.size() - 2));
  } else if (!take_affix(text, "-")) {
    return false;
  }
  plain = '-';
  return true;
}

std::string_view take_symbol(std::string_view& text) {
  for (const std::string_view symbol : kSymbols) {
    if (take_affix(text, symbol)) return symbol;
  }
  return {};
}

// Appends the digits of a whole number, which may be in groups. Returns whether it is one.
bool append_digits(std::string_view whole, std::string& plain) {
  size_t end = whole.find_first_not_of(kDigits);
  plain += whole.substr(0, end);
  if (end == std::string_view::npos) return true;
  const char gap = whole[end];
  if (end == 0 || end > 3 || whole[0] == '0') return false;
  if (gap != ',' && gap != '.' && gap != ' ' && gap != '\'') return false;
  while (end < whole.size()) {
    if (whole[end] != gap) return false;
    whole.remove_prefix(end + 1);
    end = std::min(whole.find_first_not_of(kDigits), whole.size());
    const bool is_indian = end == 2 && gap == ',' && end < whole.size();  // As in 1,23,456.
    if (end != 3 && !is_indian) return false;
    plain += whole.substr(0, end);
  }
  return true;
}

absl::Status unexpected(const std::string& expected, std::string_view text, const char* fix = "") {
  return absl::InvalidArgumentError("Expected " + expected + ", but found " + in_quotes(text) +
                                    "." + fix);
}

absl::StatusOr<Numeral> choose_mark(std::string_view text, const NumberStyle& style) {
  const std::optional<Numeral> by_point = read_numeral(text, '.');
  const std::optional<Numeral> by_comma = read_numeral(text, ',');
  if (!by_point && !by_comma) return unexpected("a number", text);
  if (style.decimal_mark) {
    const bool is_point = style.decimal_mark == '.';
    if (const std::optional<Numeral>& numeral = is_point ? by_point : by_comma) return *numeral;
    return unexpected(is_point ? "a number with a decimal point" : "a number with a decimal comma",
                      text, " If the whole file is written so, set CsvFormat::decimal_mark.");
  }
  if (!by_point) return *by_comma;
  if (!by_comma || by_point->plain == by_comma->plain) return *by_point;
  if (style.likely_mark && text.find(*style.likely_mark) != std::string_view::npos) {
    return style.likely_mark == '.' ? *by_point : *by_comma;
  }
  return absl::FailedPreconditionError(
      to_string("Found ", in_quotes(text), ", which is ", by_point->plain,
                " if the decimal mark is a point, and ", by_comma->plain,
                " if it is a comma. Set CsvFormat::decimal_mark."));
}

absl::StatusOr<Numeral> numeral_in_style(std::string_view text, const NumberStyle& style) {
  absl::StatusOr<Numeral> numeral = choose_mark(text, style);
  if (!numeral.ok() || numeral->symbol == style.symbol) return numeral;
  // A currency may go without saying, but 5 among percentages could be 5% or 500%.
  if (numeral->symbol.empty() && (style.symbol != "%" || numeral->plain == "0")) return numeral;
  return unexpected(style.symbol.empty()
                        ? "a number with no unit, like the column's first"
                        : to_string("a number in ", style.symbol, ", like others in the column"),
                    text);
}

}  // namespace

bool is_missing(std::string_view text) {
  if (!text.empty() && absl::ascii_isdigit(text.back())) return false;
  text = trimmed(text);
  return text.size() <= 4 &&
         std::find(std::begin(kMissing), std::end(kMissing), folded(text)) != std::end(kMissing);
}

std::optional<Numeral> read_numeral(std::string_view text, char decimal_mark) {
  // This refuses words and whole rows quickly. The f is that of "inf".
  constexpr size_t kLongest = 400;
  if (text.size() > kLongest || text.find_first_of("0123456789fF") == std::string_view::npos) {
    return {};
  }
  std::string respelled(trimmed(text));
  if (!std::all_of(text.begin(), text.end(), absl::ascii_isascii)) {
    absl::StrReplaceAll(
        {{"\u2212", "-"}, {"\u00a0", " "}, {"\u2009", " "}, {"\u202f", " "}, {"\u2019", "'"}},
        &respelled);
  }
  text = respelled;

  Numeral numeral;
  const bool has_sign = take_sign(text, numeral.plain);
  numeral.symbol = take_symbol(text);
  if (!has_sign) take_sign(text, numeral.plain);

  if (text.size() <= 8 && !text.empty() && absl::ascii_tolower(text[0]) == 'i') {
    numeral.plain += text;  // Perhaps "inf".
  } else {
    const char ends[] = {decimal_mark, 'e', 'E', '\0'};
    const size_t end = std::min(text.find_first_of(ends), text.size());
    if (!append_digits(text.substr(0, end), numeral.plain)) return {};
    const size_t mark = numeral.plain.size();
    const bool is_grouped = text.find_first_not_of(kDigits) < end;
    if (is_grouped && text.find_first_of("eE") != std::string_view::npos) return {};
    numeral.plain += text.substr(end);
    if (end < text.size() && text[end] == decimal_mark) numeral.plain[mark] = '.';
  }
  if (double number = 0; read_all(numeral.plain, number) == std::errc::invalid_argument) return {};
  return numeral;
}

bool is_numeral(std::string_view text) {
  double number = 0;
  return (read_all(text, number) == std::errc() && !std::isnan(number)) ||
         read_with_comma(text, number) || read_numeral(text, '.') || read_numeral(text, ',');
}

absl::StatusOr<double> parse_real(std::string_view text, const NumberStyle& style) {
  double number = 0;
  if (style.symbol.empty()) {
    if (int64_t whole = 0; read_all(text, whole) == std::errc()) return static_cast<double>(whole);
    const std::optional<char> mark = style.decimal_mark ? style.decimal_mark : style.likely_mark;
    if (mark == '.' && read_all(text, number) == std::errc()) return number;
    if (mark == ',' && read_with_comma(text, number)) return number;
  }
  const absl::StatusOr<Numeral> numeral = numeral_in_style(text, style);
  if (!numeral.ok()) return numeral.status();
  if (read_all(numeral->plain, number) != std::errc()) {
    return unexpected("a number that fits float64", text);
  }
  return numeral->symbol == "%" ? number / 100 : number;
}

absl::StatusOr<int64_t> parse_integer(std::string_view text, const NumberStyle& style) {
  int64_t whole = 0;
  if (style.symbol.empty() && read_all(text, whole) == std::errc()) return whole;
  const absl::StatusOr<Numeral> numeral = numeral_in_style(text, style);
  if (!numeral.ok()) return numeral.status();
  if (numeral->symbol != "%" && read_all(numeral->plain, whole) == std::errc()) return whole;

  constexpr double kFirstInexact = 0x1p53;
  const absl::StatusOr<double> number = parse_real(text, style);
  if (!number.ok() || std::abs(*number) >= kFirstInexact) {
    return unexpected("a whole number in plain digits that fits int64", text);
  }
  if (*number != std::floor(*number)) return unexpected("a whole number", text);
  return static_cast<int64_t>(*number);
}

}  // namespace runnel::internal
