// From text to records, which are lists of fields.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/io/text_decoder.h"

namespace runnel::internal {

inline constexpr size_t kMostRecordBytes = 8 << 20;
inline constexpr size_t kMostColumns = 100'000;
/// The separator of a table with one column.
inline constexpr char kNoSeparator = '\n';

struct Syntax {
  char separator = ',';
  bool has_quotes = true;
};

struct Record {
  bool is_blank() const;
  /// The line on which a field starts.
  int64_t line_of(size_t field) const;

  /// At most one more than `kMostColumns`.
  std::vector<std::string> fields;
  int64_t line = 0;
  /// The first field that goes on after its closing quote. Its text is as in the file.
  std::optional<size_t> misquoted;
};

/// Moves the first record of `text` to `record`, and counts its lines. If the record does not end
/// within the text, this returns false, and `record` only has the start of it.
bool take_record(std::string_view& text, int64_t& line, Syntax syntax, Record& record);

/// Without spaces of any kind at its ends, or the zeros and marks that some programs leave there.
std::string_view trimmed(std::string_view text);

/// `printable`, in double quotes.
std::string in_quotes(std::string_view text);

/// A file's records, read as they are needed. Errors are thrown, and say where.
class RecordStream {
 public:
  RecordStream(std::string name, TextDecoder decoder)
      : name_(std::move(name)), decoder_(std::move(decoder)) {}

  /// The line that comes next.
  int64_t line() const { return line_; }
  /// The text that comes next: at least `bytes` of it, unless the file ends first.
  std::string_view peek(const Device& device, size_t bytes);
  void skip_to_line(const Device& device, int64_t line);
  /// Returns false at the end of the file.
  bool next(const Device& device, Syntax syntax, Record& record);

 private:
  std::string_view unread() const { return std::string_view(text_).substr(position_); }
  [[noreturn]] void refuse_encoding() const;

  std::string name_;
  TextDecoder decoder_;
  std::string text_;
  size_t position_ = 0;
  int64_t line_ = 1;
};

}  // namespace runnel::internal
