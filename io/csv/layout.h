// Where the header and the data are among a file's first rows.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runnel/io/csv/records.h"

namespace runnel::internal {

/// The first rows that are not blank, as one separator splits them.
struct Sample {
  /// `text` starts on line `line`, and may end in the middle of a record.
  Sample(std::string_view text, int64_t line, Syntax syntax);

  Syntax syntax;
  std::vector<Record> rows;
  /// The commonest number of fields, not counting rows that the separator does not split.
  size_t width = 1;
  /// How many fields of a typical row are not empty.
  size_t filled = 0;
  /// For each column, whether it holds mostly numbers.
  std::vector<bool> is_numeric;
  /// The share of all fields that are numbers.
  double numeric_share = 0;
};

struct Layout {
  /// What the choice of a header rests on, from the weakest reason to the strongest.
  enum class Evidence { none, text_above_numbers, expected_names };

  std::optional<size_t> header = {};
  /// The first row of data. A row between the header and this one holds units.
  size_t first = 0;
  Evidence evidence = Evidence::none;
  /// Whether the top row of the table could as well be a header as data.
  bool is_ambiguous = false;
};

/// The sample must have a row. `expected` holds names that the header may have.
Layout find_layout(const Sample& sample, std::optional<bool> has_header,
                   const std::vector<std::string>& expected);

/// What is left of a column's name without its case, spaces, underscores and a comment's mark.
std::string name_key(std::string_view name);

}  // namespace runnel::internal
