// A file as named columns and rows of data. `CsvReader` and `csv_source` both stand on this.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runnel/io/csv.h"
#include "runnel/io/csv/dialect.h"

namespace runnel::internal {

/// Throws if the options make no sense.
void check_options(const CsvReadOptions& options);
/// Passes a note to the options' handler, or else to standard error.
void report_note(const CsvReadOptions& options, const std::string& note);

/// Errors are thrown, and say where.
class CsvTable {
 public:
  CsvTable(const std::string& name, ByteSource source, CsvReadOptions options);
  CsvTable(const CsvTable&) = delete;
  CsvTable& operator=(const CsvTable&) = delete;

  /// Reads as far as the first row. This comes first, and may be tried again if it is interrupted.
  void start(const Device& device, const std::vector<std::string>& expected);

  const std::vector<std::string>& names() const { return names_; }
  /// As `CsvReader::find`.
  int find(const std::string& name) const;

  /// Moves to the next row that the options select, or returns false.
  bool next(const Device& device);
  bool has_row() const { return has_row_; }
  const std::string& text(size_t column) const { return row_.fields[column]; }
  const NumberStyle& style(size_t column) const { return dialect_.styles[column]; }
  std::string place(size_t column) const { return place_in(row_, column); }

 private:
  using Index = absl::flat_hash_map<std::string, std::vector<int>>;

  void note(const std::string& text) const { report_note(options_, name_ + ": " + text); }
  std::string place_in(const Record& record, size_t column) const;
  [[noreturn]] void refuse_as_empty(const Device& device);
  [[noreturn]] void refuse_name(const std::string& name) const;
  void check_syntax(const Record& record) const;
  void check_width() const;
  bool is_aside(const Record& record);
  bool next_record(const Device& device, Record& record);
  bool is_totals_row(const Device& device);

  std::string name_;
  CsvReadOptions options_;
  RecordStream records_;
  Dialect dialect_;
  std::vector<std::string> names_;
  Index by_name_;
  Index by_key_;

  Record row_;
  bool has_row_ = false;
  std::optional<Record> ahead_;  // Read to see whether `row_` is the last.
  int64_t rows_read_ = 0;
  bool has_seen_total_ = false;
  bool has_seen_comment_ = false;
  bool has_seen_header_again_ = false;
};

}  // namespace runnel::internal
