#include "runnel/io/csv/layout.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "runnel/io/csv/numbers.h"
#include "runnel/io/text.h"

namespace runnel::internal {
namespace {

constexpr size_t kMostSampledRows = 1000;
constexpr size_t kMostSampledFields = 4 * kMostColumns;
constexpr size_t kMostRowsAboveHeader = 100;

size_t count_filled(const Record& row) {
  return std::count_if(row.fields.begin(), row.fields.end(),
                       [](const std::string& field) { return !field.empty(); });
}

// Whether a row is full enough to be part of the table, which a title is not.
bool is_wide(const Sample& sample, const Record& row) {
  return 2 * count_filled(row) > sample.filled;
}

// What a row has in the columns of numbers, and whether it has anything in the others.
struct Contents {
  size_t numbers = 0;
  size_t words = 0;
  bool has_other = false;
};

Contents contents_of(const Sample& sample, const Record& row) {
  Contents contents;
  for (size_t i = 0; i < row.fields.size(); ++i) {
    if (is_missing(row.fields[i])) continue;
    if (i >= sample.width || !sample.is_numeric[i]) {
      contents.has_other = true;
    } else {
      ++(is_numeral(row.fields[i]) ? contents.numbers : contents.words);
    }
  }
  return contents;
}

// The columns in which another row has the same text, as it may for a value but not for a name.
absl::flat_hash_set<size_t> recurring_fields(const Sample& sample, const Record& row) {
  absl::flat_hash_set<size_t> columns;
  for (const Record& other : sample.rows) {
    if (other.fields == row.fields || !is_wide(sample, other)) continue;
    for (size_t i = 0; i < std::min(row.fields.size(), other.fields.size()); ++i) {
      if (!row.fields[i].empty() && row.fields[i] == other.fields[i]) columns.insert(i);
    }
  }
  return columns;
}

// Whether the row's numbers are like 0, 1, 2, as pandas names columns, or 2023, 2024, 2025.
bool counts_up(const Record& row) {
  int64_t count = 0;
  int previous = 0;
  for (const std::string& field : row.fields) {
    if (!is_numeral(field)) continue;
    int number = 0;
    const char* end = field.data() + field.size();
    if (std::from_chars(field.data(), end, number).ptr != end) return false;
    if (count++ > 0 && number != int64_t{previous} + 1) return false;
    previous = number;
  }
  return count >= 3;
}

// The row, no lower than the first full row of data, that has the most of the expected names.
std::optional<size_t> row_with_names(const Sample& sample, const std::vector<std::string>& names) {
  absl::flat_hash_set<std::string> keys;
  for (const std::string& name : names) {
    if (!is_numeral(name)) keys.insert(name_key(name));
  }
  keys.erase("");
  std::optional<size_t> best;
  std::pair<size_t, size_t> best_score = {0, 0};
  for (size_t r = 0; r < std::min(sample.rows.size(), kMostRowsAboveHeader); ++r) {
    const Record& row = sample.rows[r];
    if (sample.width > 1 && row.fields.size() == 1) continue;
    absl::flat_hash_set<size_t> matches;
    for (size_t i = 0; i < row.fields.size(); ++i) {
      if (keys.contains(name_key(row.fields[i]))) matches.insert(i);
    }
    if (!matches.empty()) {
      for (const size_t column : recurring_fields(sample, row)) matches.erase(column);
    }
    const std::pair score = {matches.size(), count_filled(row)};
    if (score.first > 0 && score > best_score) {
      best = r;
      best_score = score;
    }
    if (score.second >= sample.filled && contents_of(sample, row).numbers > 0) break;
  }
  return best;
}

// Of the rows that have only words above the first numbers, the one with the most different names.
std::optional<size_t> row_of_words(const Sample& sample) {
  std::optional<size_t> best;
  std::pair<size_t, bool> best_score = {0, false};
  for (size_t r = 0; r < sample.rows.size(); ++r) {
    const Record& row = sample.rows[r];
    const Contents contents = contents_of(sample, row);
    if (contents.numbers > 0 && row.fields.size() >= sample.filled && is_wide(sample, row)) break;
    if (contents.numbers > 0 || contents.words == 0 || row.fields.size() + 1 < sample.filled) {
      continue;
    }
    // Here a number with a decimal comma is more likely two columns.
    if (sample.syntax.separator == kNoSeparator && row.fields[0].find(',') != std::string::npos) {
      continue;
    }
    absl::flat_hash_set<std::string> names(row.fields.begin(), row.fields.end());
    names.erase("");
    const std::pair score = {names.size(), !row.fields[0].starts_with('#')};
    const bool is_title = names.size() == 1 && sample.width > 1 && !row.fields[0].empty();
    if (!is_title && score > best_score) {
      best = r;
      best_score = score;
    }
  }
  return best;
}

Layout with_header(const Sample& sample, size_t header, Layout::Evidence evidence) {
  Layout layout = {.header = header, .first = header + 1, .evidence = evidence};
  if (sample.width > 1 && layout.first < sample.rows.size()) {
    const Record& row = sample.rows[layout.first];
    const Contents below = contents_of(sample, row);
    const bool has_units =
        below.words > 0 || std::count(row.fields.begin(), row.fields.end(), "-") > 0;
    if (has_units && below.numbers == 0 && !below.has_other) ++layout.first;
  }
  return layout;
}

}  // namespace

std::string name_key(std::string_view name) {
  std::string key = folded(name.starts_with("# ") ? name.substr(2) : name);
  std::erase_if(key, [](char c) { return c == ' ' || c == '_'; });
  return key;
}

Sample::Sample(std::string_view text, int64_t line, Syntax syntax) : syntax(syntax) {
  size_t fields = 0;
  std::map<size_t, size_t> widths;
  for (Record row; rows.size() < kMostSampledRows && fields < kMostSampledFields &&
                   take_record(text, line, syntax, row);) {
    if (row.is_blank()) continue;
    fields += row.fields.size();
    const size_t times = ++widths[row.fields.size()];
    if (row.fields.size() > 1 && (width == 1 || times >= widths[width])) width = row.fields.size();
    rows.push_back(row);
  }

  std::vector<size_t> counts;
  for (const Record& row : rows) {
    if (row.fields.size() == width) counts.push_back(count_filled(row));
  }
  std::sort(counts.begin(), counts.end());
  if (!counts.empty()) filled = counts[counts.size() / 2];

  std::vector<size_t> numbers(width);
  std::vector<size_t> words(width);
  for (const Record& row : rows) {
    if (!is_wide(*this, row)) continue;
    for (size_t i = 0; i < std::min(row.fields.size(), width); ++i) {
      if (!is_missing(row.fields[i])) ++(is_numeral(row.fields[i]) ? numbers : words)[i];
    }
  }
  for (size_t i = 0; i < width; ++i) {
    is_numeric.push_back(numbers[i] > 0 && numbers[i] >= words[i]);
    numeric_share += static_cast<double>(numbers[i]) / std::max<size_t>(fields, 1);
  }
}

Layout find_layout(const Sample& sample, std::optional<bool> has_header,
                   const std::vector<std::string>& expected) {
  using Evidence = Layout::Evidence;
  if (has_header.value_or(true)) {
    if (const std::optional<size_t> row = row_with_names(sample, expected)) {
      return with_header(sample, *row, Evidence::expected_names);
    }
    if (const std::optional<size_t> row = row_of_words(sample)) {
      Layout layout = with_header(sample, *row, Evidence::text_above_numbers);
      layout.is_ambiguous = !has_header && !recurring_fields(sample, sample.rows[*row]).empty();
      return layout;
    }
  }

  const auto starts_table = [&](const Record& row) {
    if (row.fields.size() < sample.width && row.fields[0].starts_with('#')) return false;
    return is_wide(sample, row) ||
           (row.fields.size() == sample.width && contents_of(sample, row).numbers > 0);
  };
  const size_t top =
      std::find_if(sample.rows.begin(), sample.rows.end(), starts_table) - sample.rows.begin();
  if (has_header)
    return *has_header ? with_header(sample, top, Evidence::none) : Layout{.first = top};

  const Record& row = sample.rows[top];
  if (std::count(sample.is_numeric.begin(), sample.is_numeric.end(), true) == 0) {
    if (!recurring_fields(sample, row).empty()) return {.first = top};
    return with_header(sample, top, Evidence::none);
  }
  const bool is_like_next = top + 1 < sample.rows.size() && counts_up(sample.rows[top + 1]);
  return {.first = top,
          .is_ambiguous = contents_of(sample, row).words > 0 || (counts_up(row) && !is_like_next)};
}

}  // namespace runnel::internal
