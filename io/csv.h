// CSV as people save it, row by row or as the source of an input pipeline. See docs/csv.md.
//
// Memory does not grow with the file. A row may have up to 8 MiB and 100,000 columns.
#pragma once

#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/input/queues.h"

namespace runnel {
namespace internal {
class CsvTable;
}

/// How a file is written. What is left unset is detected from the start of each file, and where
/// that is ambiguous, an error or a note names the member to set.
struct CsvFormat {
  /// A name that iconv knows, such as "SHIFT_JIS". A byte-order mark overrides it.
  std::string encoding = {};
  /// An ASCII character. A space stands for any run of spaces.
  std::optional<char> separator = {};
  /// A point or a comma. The other may then stand between thousands.
  std::optional<char> decimal_mark = {};
  std::optional<bool> header = {};
  /// How many lines to ignore at the start, before anything is detected.
  int64_t skip_lines = 0;
  /// Whether double quotes are ordinary characters.
  bool literal_quotes = false;
  /// Whether a last row that says "Total" is data.
  bool keep_totals = false;
};

struct CsvReadOptions {
  CsvFormat format = {};
  /// Rows are numbered from 0 in each file. Only those are read whose number leaves `shard_index`
  /// when divided by `shard_count`, and that `keep_row` accepts, if it is given.
  int64_t shard_index = 0;
  int64_t shard_count = 1;
  std::function<bool(int64_t row)> keep_row = {};
  /// Is told of lines that were left out, and of what was assumed. By default that goes to standard
  /// error. A source calls both functions on the threads that run it.
  std::function<void(const std::string& note)> on_note = {};
};

/// Reads one file, row by row. One thread may use it at a time.
class CsvReader {
 public:
  /// `expected` may hold the names of some columns, which then show which row is the header.
  static absl::StatusOr<CsvReader> open(const std::string& path, const CsvReadOptions& options = {},
                                        const std::vector<std::string>& expected = {});
  /// The same for a stream, which must outlive the reader. Messages call it `name`.
  static absl::StatusOr<CsvReader> open(std::istream& stream, const std::string& name,
                                        const CsvReadOptions& options = {},
                                        const std::vector<std::string>& expected = {});

  CsvReader(CsvReader&&) noexcept;
  CsvReader& operator=(CsvReader&&) noexcept;
  ~CsvReader();

  /// A name for each column. It is empty where there is none, as in a file with no header.
  const std::vector<std::string>& names() const;
  /// The index of a column. An exact name comes first, then one that differs in case, spaces or
  /// underscores. "3" and "column 3" are the third, unless another column is called that.
  absl::StatusOr<int> find(const std::string& name) const;

  /// Moves to the next row, or returns false after the last.
  absl::StatusOr<bool> next();

  // These are about the current row. They throw if there is none, or no such column.

  /// UTF-8, without its quotes or the spaces outside them. It lasts until `next`.
  const std::string& text(int column) const;
  /// NaN for a missing value. A number that can be read in two ways, such as "1,234", gives
  /// FAILED_PRECONDITION, and any other text INVALID_ARGUMENT.
  absl::StatusOr<double> number(int column) const;
  /// The file, the line and the column, for a message of your own.
  std::string place(int column) const;

 private:
  explicit CsvReader(std::unique_ptr<internal::CsvTable> table);

  std::unique_ptr<internal::CsvTable> table_;
};

/// One of the values that a source gives.
struct CsvColumn {
  /// A column, as in `CsvReader::find`. The value has the shape (rows).
  std::string name = {};
  /// Or several columns, side by side. The value has the shape (rows, columns).
  std::vector<std::string> names = {};
  DType dtype = float32;
  /// If given, the value is each text's index in this list, as int32 whatever `dtype` is.
  std::vector<std::string> classes = {};
  /// A scalar of the value's type, for what is missing or not among the classes. With none, that is
  /// an error, except that a string may be empty.
  Tensor default_value = {};
};

/// A value for each of `columns`, with the next rows of the files that `filenames` names: from 1 to
/// 256 rows in each run, and OUT_OF_RANGE after the last. Pass them to `batch` or `shuffle_batch`
/// with `enqueue_many`. Each file may have its own format and its own order of columns.
std::vector<Value> csv_source(const Queue& filenames, const std::vector<CsvColumn>& columns,
                              const CsvReadOptions& options = {},
                              SourceLine line = SourceLine::here());

}  // namespace runnel
