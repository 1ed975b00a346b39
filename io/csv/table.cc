#include "runnel/io/csv/table.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "runnel/io/csv/layout.h"
#include "runnel/io/suggestions.h"
#include "runnel/io/text.h"

namespace runnel::internal {
namespace {

constexpr size_t kSampleBytes = 256 << 10;
constexpr int64_t kFewestSampledLines = 16;

constexpr absl::string_view kTotals[] = {
    "total",  "totals",         "grand total", "sum",    "summe",
    "gesamt", "gesamtergebnis", "totaal",      "totale", "total général",
    "Итого",  "合計",           "合计",        "总计",   "합계"};

constexpr char kJson[] = "JSON, not CSV. Convert it first.";
constexpr char kMarkup[] = "a web page or XML, not CSV. If you downloaded it, get the raw file.";
constexpr OtherFormat kOtherFormats[] = {
    {"PK\3\4", "a workbook or a zip archive, not CSV. Save the sheet as CSV, or unpack it."},
    {"\xd0\xcf\x11\xe0", "an Excel workbook, not CSV. Save the sheet as CSV."},
    {"PAR1\x15", "Parquet, not CSV. Convert it first."},
    {"{\"", kJson},
    {"[{", kJson},
    {"{\n", kJson},
    {"[\n", kJson},
    {"<!DOCTYPE", kMarkup},
    {"<!doctype", kMarkup},
    {"<html", kMarkup},
    {"<?xml", kMarkup},
};

bool says_total(const std::string& field) {
  if (field.empty() || absl::ascii_isdigit(field[0])) return false;
  const absl::string_view word(field.data(), field.size() - (field.ends_with(':') ? 1 : 0));
  return std::any_of(std::begin(kTotals), std::end(kTotals), [&](absl::string_view total) {
    return total.size() == word.size() && absl::EqualsIgnoreCase(total, word);
  });
}

}  // namespace

void check_options(const CsvReadOptions& options) {
  const CsvFormat& format = options.format;
  if (const char c = format.separator.value_or(',');
      !absl::ascii_isascii(c) || c == '\0' || c == '"' || c == '\n' || c == '\r') {
    fail("CsvFormat::separator cannot be ", in_quotes({&c, 1}), ".");
  }
  if (const char c = format.decimal_mark.value_or('.'); c != '.' && c != ',') {
    fail("CsvFormat::decimal_mark must be a point or a comma, but is ", in_quotes({&c, 1}), ".");
  }
  if (format.skip_lines < 0) fail("CsvFormat::skip_lines is negative: ", format.skip_lines, ".");
  if (options.shard_index < 0 || options.shard_index >= options.shard_count) {
    fail("There is no shard ", options.shard_index, " among ", options.shard_count,
         ". Shards are counted from 0.");
  }
}

void report_note(const CsvReadOptions& options, const std::string& note) {
  if (options.on_note) {
    options.on_note(note);
  } else {
    std::cerr << "runnel: note: " + note + "\n";
  }
}

CsvTable::CsvTable(const std::string& name, ByteSource source, CsvReadOptions options)
    : name_(printable(name, name.size())),
      options_(std::move(options)),
      records_(name_, TextDecoder(std::move(source),
                                  {.encoding = options_.format.encoding,
                                   .advice = "set CsvFormat::encoding",
                                   .refused = kOtherFormats,
                                   .note = [this](const std::string& text) { note(text); }})) {
  check_options(options_);
}

void CsvTable::start(const Device& device, const std::vector<std::string>& expected) {
  const int64_t skipped = std::min<int64_t>(options_.format.skip_lines, INT64_MAX - 1);
  records_.skip_to_line(device, skipped + 1);
  // Cut to size, so that what is detected does not depend on how the bytes arrived.
  std::string_view sample;
  for (size_t size = kSampleBytes; size <= 2 * kMostRecordBytes; size *= 2) {
    sample = records_.peek(device, size).substr(0, size);
    if (std::count(sample.begin(), sample.end(), '\n') >= kFewestSampledLines) break;
  }
  std::optional<Dialect> dialect =
      detect_dialect(name_, sample, records_.line(), options_.format, expected);
  if (!dialect) refuse_as_empty(device);
  dialect_ = *std::move(dialect);
  check_syntax(dialect_.header);
  records_.skip_to_line(device, dialect_.first_line);
  for (const std::string& text : dialect_.notes) note(text);

  names_.assign(dialect_.styles.size(), "");
  for (size_t i = 0; i < std::min(names_.size(), dialect_.header.fields.size()); ++i) {
    std::string_view name = dialect_.header.fields[i];
    if (i == 0 && name.starts_with("# ") && dialect_.header.fields.size() > 1) {
      name.remove_prefix(2);  // As NumPy writes a header.
    }
    names_[i] = trimmed(name);
    if (names_[i].empty()) continue;
    by_name_[names_[i]].push_back(i);
    by_key_[name_key(names_[i])].push_back(i);
  }
}

void CsvTable::refuse_as_empty(const Device& device) {
  const Syntax syntax = {options_.format.separator.value_or(','), !options_.format.literal_quotes};
  while (records_.next(device, syntax, row_)) {
    if (row_.is_blank() || folded(row_.fields[0]).starts_with("sep=")) continue;
    fail(name_, ", line ", row_.line,
         ": The first row is too far down. Set CsvFormat::skip_lines.");
  }
  fail(name_, " is empty", options_.format.skip_lines > 0 ? " below the lines to skip." : ".");
}

int CsvTable::find(const std::string& name) const {
  const std::string key = name_key(name);
  for (const auto& [index, text] : {std::pair(&by_name_, &name), std::pair(&by_key_, &key)}) {
    const auto found = index->find(*text);
    if (found == index->end()) continue;
    const std::vector<int>& columns = found->second;
    if (columns.size() == 1) return columns[0];
    fail(name_, ", line ", dialect_.header.line, ": ", in_quotes(name), " could be column ",
         columns[0] + 1, " or column ", columns[1] + 1, ". Ask for \"column ", columns[0] + 1,
         "\" or \"column ", columns[1] + 1, "\".");
  }
  // Where numbers are names, one that is absent must not pass for a position.
  const bool is_bare = !key.starts_with("column");
  int position = 0;
  if (!absl::SimpleAtoi(is_bare ? key : key.substr(6), &position) || position < 1 ||
      position > std::ssize(names_) ||
      (is_bare && std::any_of(names_.begin(), names_.end(), is_numeral))) {
    refuse_name(name);
  }
  return position - 1;
}

void CsvTable::refuse_name(const std::string& name) const {
  std::string advice;
  if (by_name_.empty()) {
    advice = to_string(" It has no header, so ask for a column by its number, from 1 to ",
                       names_.size(), ". If it does have one, set CsvFormat::header.");
  } else {
    std::vector<std::string> shown;
    for (const std::string& known : names_) {
      if (!known.empty()) shown.push_back(printable(known));
    }
    advice = suggest(name, shown);
  }
  if (names_.size() == 1) advice += " If it has more than one column, set CsvFormat::separator.";
  fail_with(absl::StatusCode::kNotFound, name_, " has no column ", in_quotes(name), ".", advice);
}

std::string CsvTable::place_in(const Record& record, size_t column) const {
  const bool has_name = column < names_.size() && !names_[column].empty();
  return to_string(name_, ", line ", record.line_of(column), ", column ", column + 1,
                   has_name ? " (" + in_quotes(names_[column]) + ")" : "");
}

void CsvTable::check_syntax(const Record& record) const {
  if (record.fields.size() > kMostColumns) {
    fail(name_, ", line ", record.line, ": This row has more than the limit of ", kMostColumns,
         " columns.");
  }
  if (!record.misquoted) return;
  fail(place_in(record, *record.misquoted), ": Found text after a closing quote, in ",
       printable(record.fields[*record.misquoted]),
       ". A quote inside quotes must be doubled. If quotes are ordinary characters in this file, "
       "set CsvFormat::literal_quotes.");
}

void CsvTable::check_width() const {
  const std::vector<std::string>& fields = row_.fields;
  const size_t width = names_.size();
  size_t used = fields.size();
  while (used > width && fields[used - 1].empty()) --used;
  if (used == width && fields.size() <= dialect_.most_fields) return;

  const size_t last = (used == width ? fields.size() : used) - 1;
  const std::string problem =
      to_string(place(last), ": The row ends here, with ", in_quotes(fields[last]),
                ", but the table has ", width, width == 1 ? " column" : " columns");
  if (used < width) fail(problem, ". Complete the row, or remove it.");
  const bool may_have_row_names =
      rows_read_ == 0 && used == width + 1 && !dialect_.header.fields.empty();
  fail(problem, ". Put quotes around a field that holds ",
       plural_of_separator(dialect_.syntax.separator), ".",
       may_have_row_names ? " If rows start with their names, as R writes them, put a separator "
                            "before the header."
                          : "");
}

// A comment, or the header again where files were joined.
bool CsvTable::is_aside(const Record& record) {
  const bool is_comment = record.fields.size() < names_.size() && record.fields[0].starts_with('#');
  if (!is_comment && (names_.size() == 1 || record.fields != dialect_.header.fields)) return false;
  if (!std::exchange(is_comment ? has_seen_comment_ : has_seen_header_again_, true)) {
    note(to_string("Left out line ", record.line, ", and any others like it, as ",
                   is_comment ? "a comment." : "a repeat of the header."));
  }
  return true;
}

bool CsvTable::next_record(const Device& device, Record& record) {
  if (ahead_) {
    record = *std::exchange(ahead_, std::nullopt);
    return true;
  }
  while (records_.next(device, dialect_.syntax, record)) {
    if (!record.is_blank() && !is_aside(record)) return true;
  }
  return false;
}

// The last row, if it is not also the first, and no other row says "Total".
bool CsvTable::is_totals_row(const Device& device) {
  if (options_.format.keep_totals || has_seen_total_) return false;
  const auto word = std::find_if(row_.fields.begin(), row_.fields.end(), says_total);
  if (word == row_.fields.end()) return false;
  has_seen_total_ = true;
  if (rows_read_ == 0 || names_.size() == 1) return false;
  if (Record following; next_record(device, following)) {
    ahead_ = std::move(following);
    return false;
  }
  note(to_string("Left out the last row, on line ", row_.line, ", as it says ", in_quotes(*word),
                 ". If it is data, set CsvFormat::keep_totals."));
  return true;
}

bool CsvTable::next(const Device& device) {
  has_row_ = false;
  while (next_record(device, row_) && !is_totals_row(device)) {
    check_syntax(row_);
    check_width();
    const int64_t row = rows_read_++;
    has_row_ = row % options_.shard_count == options_.shard_index &&
               (!options_.keep_row || options_.keep_row(row));
    if (has_row_) break;
  }
  return has_row_;
}

}  // namespace runnel::internal
