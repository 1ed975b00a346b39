#include "runnel/io/csv/dialect.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "absl/strings/ascii.h"
#include "runnel/io/csv/layout.h"
#include "runnel/io/text.h"

namespace runnel::internal {
namespace {

using RecordSpan = std::span<const Record>;

std::string quote_row(const Record& row, char separator) {
  std::string text;
  for (const std::string& field : row.fields) text += field + separator;
  text.erase(text.find_last_not_of(separator) + 1);
  return in_quotes(text);
}

// Excel's line "sep=;", which may have been saved again with more separators after it.
std::optional<char> take_separator_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  const std::string_view hint = line.starts_with('"') ? line.substr(1, 5) : line;
  if (hint.size() < 5 || line.size() == text.size() || folded(hint.substr(0, 4)) != "sep=") {
    return {};
  }
  if (hint[4] == '"' || hint.find_first_not_of(hint[4], 4) != std::string_view::npos) return {};
  text.remove_prefix(line.size() + 1);
  return hint[4];
}

struct Reading {
  Sample sample;
  Layout layout;
};

// How well a separator explains the text. A header counts most: commas split every row of
// "a;b", "1,5;2,5", "3,5;4,5" but the first.
auto rank(const Reading& reading) {
  const Sample& sample = reading.sample;
  const auto fits = [&](const Record& row) {
    return row.fields.size() == sample.width && !row.misquoted;
  };
  return std::tuple(reading.layout.evidence, sample.width > 1,
                    std::count_if(sample.rows.begin(), sample.rows.end(), fits),
                    sample.numeric_share);
}

// Whether the separator splits at least half of the rows, from the first that it does split.
bool splits_a_table(const Sample& sample) {
  const auto is_split = [](const Record& row) { return row.fields.size() > 1; };
  const auto first = std::find_if(sample.rows.begin(), sample.rows.end(), is_split);
  return sample.width > 1 &&
         2 * std::count_if(first, sample.rows.end(), is_split) >= sample.rows.end() - first;
}

std::optional<Reading> best_reading(const std::string& name, std::string_view text, int64_t line,
                                    const CsvFormat& format,
                                    const std::vector<std::string>& expected) {
  const std::string candidates = format.separator
                                     ? std::string{*format.separator}
                                     : std::string{',', ';', '\t', '|', ' ', kNoSeparator};
  std::vector<Reading> readings;
  for (const char separator : candidates) {
    const bool is_sure = format.separator || separator == kNoSeparator;
    if (!is_sure && text.find(separator) == std::string_view::npos) continue;
    // Spaces are in all kinds of text, so they come last, and must show a header or numbers.
    const bool is_last_resort = !is_sure && separator == ' ';
    if (is_last_resort && !readings.empty()) continue;
    Sample sample(text, line, {separator, !format.literal_quotes});
    if (sample.rows.empty() || !(is_sure || splits_a_table(sample))) continue;
    const Layout layout = find_layout(sample, format.header, expected);
    const bool is_numbers = sample.width > 2 && sample.numeric_share > 0.5;
    if (is_last_resort && layout.evidence == Layout::Evidence::none && !is_numbers) continue;
    readings.push_back({std::move(sample), layout});
  }
  if (readings.empty()) return {};
  const auto best =
      std::max_element(readings.begin(), readings.end(),
                       [](const Reading& a, const Reading& b) { return rank(a) < rank(b); });
  for (auto other = best + 1; other != readings.end(); ++other) {
    if (rank(*other) != rank(*best)) continue;
    const Sample& sample = best->sample;
    fail(name, ", line ", sample.rows[0].line, ": The columns of ",
         quote_row(sample.rows[0], sample.syntax.separator), " could be separated by ",
         plural_of_separator(sample.syntax.separator), " or by ",
         plural_of_separator(other->sample.syntax.separator), ". Set CsvFormat::separator.");
  }
  return std::move(*best);
}

// What a column's numbers show of how they are written.
struct Habits {
  int64_t points = 0;  // Numbers that only make sense with a decimal point.
  int64_t commas = 0;
  bool has_whole = false;
  const std::string* ambiguous = nullptr;
  std::string_view symbol;
};

// Counts such numbers as 12 and -0.5, which most are, and returns whether this was one.
bool count_plain(const std::string& text, Habits& habits) {
  const auto first = text.begin() + (text.starts_with('-') ? 1 : 0);
  const auto mark = std::find_if_not(first, text.end(), absl::ascii_isdigit);
  if (mark == first) return false;
  if (mark == text.end()) {
    habits.has_whole = true;
  } else if ((*mark != '.' && *mark != ',') ||
             !std::all_of(mark + 1, text.end(), absl::ascii_isdigit)) {
    return false;
  } else if (*first == '0' || mark - first > 3 || text.end() - mark != 4) {
    ++(*mark == '.' ? habits.points : habits.commas);
  } else if (habits.ambiguous == nullptr) {
    habits.ambiguous = &text;
  }
  return true;
}

Habits habits_of(RecordSpan rows, size_t column) {
  Habits habits;
  for (const Record& row : rows) {
    if (column >= row.fields.size() || row.fields[column].empty()) continue;
    const std::string& text = row.fields[column];
    if (count_plain(text, habits)) continue;
    const std::optional<Numeral> by_point = read_numeral(text, '.');
    const std::optional<Numeral> by_comma = read_numeral(text, ',');
    if (!by_point && !by_comma) continue;
    if (habits.symbol.empty()) habits.symbol = (by_point ? by_point : by_comma)->symbol;
    if (!by_point || !by_comma) {
      ++(by_point ? habits.points : habits.commas);
    } else if (by_point->plain == by_comma->plain) {
      habits.has_whole = true;
    } else if (habits.ambiguous == nullptr) {
      habits.ambiguous = &text;
    }
  }
  return habits;
}

// A column's decimal mark is the one that its own numbers show, or else the one that all the other
// columns agree on. Failing that, 1.234 is a fraction between commas. Between other separators it
// is only if its column has no whole numbers, such as 987, to suggest thousands.
void find_styles(const Sample& sample, RecordSpan rows, const CsvFormat& format, Dialect& dialect) {
  std::vector<Habits> columns;
  bool has_points = false;
  bool has_commas = false;
  for (size_t i = 0; i < dialect.styles.size(); ++i) {
    columns.push_back(habits_of(rows, i));
    if (i >= sample.width || !sample.is_numeric[i]) continue;
    has_points = has_points || columns[i].points > columns[i].commas;
    has_commas = has_commas || columns[i].commas > columns[i].points;
  }
  const char separator = sample.syntax.separator;
  const std::string* assumed = nullptr;
  for (size_t i = 0; i < columns.size(); ++i) {
    const Habits& habits = columns[i];
    NumberStyle& style = dialect.styles[i];
    style.symbol = habits.symbol;
    if (format.decimal_mark) {
      style.decimal_mark = format.decimal_mark;
    } else if (habits.points + habits.commas > 0) {
      style.decimal_mark = habits.points >= habits.commas ? '.' : ',';
    } else if (has_points != has_commas) {
      style.decimal_mark = has_points ? '.' : ',';
    } else if (separator == ',') {
      style.likely_mark = '.';
    } else if (habits.ambiguous != nullptr && !habits.has_whole) {
      const bool is_point = habits.ambiguous->find('.') != std::string::npos;
      if (!is_point && separator != ';') continue;
      style.likely_mark = is_point ? '.' : ',';
      assumed = habits.ambiguous;
    }
  }
  if (assumed == nullptr) return;
  dialect.notes.push_back(to_string("Numbers such as ", in_quotes(*assumed),
                                    " are read as fractions. If they are thousands, set "
                                    "CsvFormat::decimal_mark."));
}

void count_columns(const Sample& sample, RecordSpan rows, Dialect& dialect) {
  const std::vector<std::string>& names = dialect.header.fields;
  const auto is_empty_in = [](size_t column) {
    return [column](const Record& row) {
      return column >= row.fields.size() || row.fields[column].empty();
    };
  };
  size_t count = names.empty() ? sample.width : names.size();
  dialect.most_fields = count;
  while (count > 1 && (names.empty() || names[count - 1].empty()) &&
         std::all_of(rows.begin(), rows.end(), is_empty_in(count - 1))) {
    --count;
  }
  dialect.styles.resize(count);
  // If the last column can be empty, a stray separator could push only an empty field off the end.
  dialect.most_fields = std::none_of(rows.begin(), rows.end(), is_empty_in(count - 1))
                            ? kMostColumns
                            : std::max(dialect.most_fields, sample.width);
}

void note_layout(const Reading& reading, const CsvFormat& format, Dialect& dialect) {
  const auto& [sample, layout] = reading;
  const size_t top = layout.header.value_or(layout.first);
  const char separator = sample.syntax.separator;
  if (top > 0) {
    dialect.notes.push_back(to_string("The table starts on line ", sample.rows[top].line,
                                      ". Left out what is above it, from ",
                                      quote_row(sample.rows[0], separator), " on."));
  }
  if (layout.header && layout.evidence == Layout::Evidence::none && !format.header) {
    dialect.notes.push_back(
        to_string("Line ", sample.rows[top].line,
                  " is taken as the header. If it is data, set CsvFormat::header."));
  }
  if (layout.first == top + 2) {
    dialect.notes.push_back(to_string("Left out line ", sample.rows[top + 1].line, ", ",
                                      quote_row(sample.rows[top + 1], separator),
                                      ", as a row of units."));
  }
}

}  // namespace

std::string plural_of_separator(char separator) {
  switch (separator) {
    case ',':
      return "commas";
    case ';':
      return "semicolons";
    case '\t':
      return "tabs";
    case ' ':
      return "spaces";
    default:
      return in_quotes({&separator, 1});
  }
}

std::optional<Dialect> detect_dialect(const std::string& name, std::string_view text, int64_t line,
                                      const CsvFormat& format,
                                      const std::vector<std::string>& expected) {
  CsvFormat known = format;
  if (const std::optional<char> separator = take_separator_line(text)) {
    if (!known.separator) known.separator = separator;
    ++line;
  }
  const std::optional<Reading> reading = best_reading(name, text, line, known, expected);
  if (!reading) return {};
  const auto& [sample, layout] = *reading;
  if (layout.is_ambiguous) {
    const Record& top = sample.rows[layout.header.value_or(layout.first)];
    fail(name, ", line ", top.line, ": ", quote_row(top, sample.syntax.separator),
         " could be a header or data. Set CsvFormat::header. If it is neither, set "
         "CsvFormat::skip_lines to ",
         top.line, ".");
  }

  Dialect dialect;
  dialect.syntax = sample.syntax;
  if (layout.header) {
    dialect.header = sample.rows[*layout.header];
    const Record& above = sample.rows[layout.first - 1];
    dialect.first_line = above.line_of(above.fields.size()) + 1;
  } else {
    dialect.first_line = sample.rows[layout.first].line;
  }
  const RecordSpan data = RecordSpan(sample.rows).subspan(layout.first);
  note_layout(*reading, format, dialect);
  count_columns(sample, data, dialect);
  find_styles(sample, data, format, dialect);
  return dialect;
}

}  // namespace runnel::internal
