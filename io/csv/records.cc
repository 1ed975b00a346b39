#include "runnel/io/csv/records.h"

#include <algorithm>
#include <utility>

#include "runnel/core/error.h"
#include "runnel/io/text.h"

namespace runnel::internal {
namespace {

using namespace std::string_view_literals;

// The last three are what fixed-width exports, DOS and joined files leave behind.
constexpr std::string_view kPadding[] = {" ",      "\t",   "\n",   "\u00a0", "\u3000",
                                         "\u200b", "\0"sv, "\x1a", "\ufeff"};

bool may_be_padding(char byte) { return static_cast<signed char>(byte) <= ' '; }

int64_t count_lines(std::string_view text) { return std::count(text.begin(), text.end(), '\n'); }

// Walks along one record. At the end of the text, `position` stays there.
struct Scanner {
  bool is_at_end() const { return position == text.size(); }
  bool is_at(char wanted) const { return !is_at_end() && text[position] == wanted; }

  void skip_spaces() {
    while (is_at(' ') || (is_at('\t') && separator != '\t')) ++position;
  }

  std::string_view take_plain() {
    const size_t start = position;
    size_t end = start;
    while (end < text.size() && text[end] != separator && text[end] != '\n') ++end;
    position = end;
    return trimmed({text.data() + start, end - start});
  }

  // Returns whether the field ends at its closing quote.
  bool take_quoted(std::string& field) {
    const size_t start = position;
    field.clear();
    while (true) {
      const size_t first = position + 1;
      position = std::min(text.find('"', first), text.size());
      field += text.substr(first, position - first);
      if (is_at_end()) break;
      ++position;
      if (!is_at('"')) break;
      field += '"';
    }
    inner_lines += count_lines(field);
    const bool is_closed = !is_at_end();
    if (is_closed && take_plain().empty()) return true;
    field = text.substr(start, position - start);
    return false;
  }

  std::string_view text;
  char separator;
  size_t position = 0;
  int64_t inner_lines = 0;
};

}  // namespace

bool Record::is_blank() const {
  return std::all_of(fields.begin(), fields.end(), [](const auto& text) { return text.empty(); });
}

int64_t Record::line_of(size_t field) const {
  int64_t result = line;
  for (size_t i = 0; i < field && i < fields.size(); ++i) result += count_lines(fields[i]);
  return result;
}

std::string_view trimmed(std::string_view text) {
  size_t before = 0;
  while (!text.empty() && text.size() != before &&
         (may_be_padding(text.front()) || may_be_padding(text.back()))) {
    before = text.size();
    for (const std::string_view padding : kPadding) {
      while (text.starts_with(padding)) text.remove_prefix(padding.size());
      while (text.ends_with(padding)) text.remove_suffix(padding.size());
    }
  }
  return text;
}

std::string in_quotes(std::string_view text) { return '"' + printable(text) + '"'; }

bool take_record(std::string_view& text, int64_t& line, Syntax syntax, Record& record) {
  Scanner scanner = {text, syntax.separator};
  record.line = line;
  record.misquoted.reset();
  size_t count = 0;
  scanner.skip_spaces();
  while (true) {
    if (count <= kMostColumns) ++count;
    // The strings of the last record are used again.
    if (count > record.fields.size()) record.fields.emplace_back();
    std::string& field = record.fields[count - 1];
    if (!syntax.has_quotes || !scanner.is_at('"')) {
      field = scanner.take_plain();
    } else if (!scanner.take_quoted(field) && !record.misquoted) {
      record.misquoted = count - 1;
    }
    if (scanner.is_at_end() || scanner.is_at('\n')) break;
    ++scanner.position;
    scanner.skip_spaces();
    if (syntax.separator == ' ' && scanner.is_at('\n')) break;
  }
  record.fields.resize(count);
  if (scanner.is_at_end()) return false;
  text.remove_prefix(scanner.position + 1);
  line += scanner.inner_lines + 1;
  return true;
}

std::string_view RecordStream::peek(const Device& device, size_t bytes) {
  if (unread().size() >= bytes) return unread();
  text_.erase(0, std::exchange(position_, 0));
  do {
    device.stop_if_interrupted();
  } while (decoder_.append_to(text_, device) && text_.size() < bytes);
  if (!decoder_.fault().empty()) refuse_encoding();
  return text_;
}

void RecordStream::refuse_encoding() const {
  if (line_ == 1 && text_.empty()) fail(name_, ": ", decoder_.fault());
  const std::string_view before = std::string_view(text_).substr(text_.rfind('\n') + 1);
  const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
  fail(name_, ", line ", line_ + count_lines(text_), ", character ",
       1 + std::count_if(before.begin(), before.end(), starts_character), ": ", decoder_.fault());
}

void RecordStream::skip_to_line(const Device& device, int64_t line) {
  Record skipped;
  while (line_ < line) {
    if (!next(device, {kNoSeparator, /*has_quotes=*/false}, skipped)) return;
  }
}

bool RecordStream::next(const Device& device, Syntax syntax, Record& record) {
  for (std::string_view text = peek(device, 1); !text.empty();) {
    std::string_view rest = text.substr(0, kMostRecordBytes);
    const size_t size = rest.size();
    if (take_record(rest, line_, syntax, record)) {
      position_ += size - rest.size();
      return true;
    }
    if (size < kMostRecordBytes) {
      text = peek(device, 2 * size);
      if (text.size() > size) continue;
    }
    const std::string limit = to_string("the limit of ", kMostRecordBytes >> 20, " MiB for a row");
    if (!record.misquoted) {
      fail(name_, ", line ", line_, ": The line that starts with ", in_quotes(rest),
           " is longer than ", limit, ".");
    }
    const size_t field = *record.misquoted;
    fail(name_, ", line ", record.line_of(field), ", column ", field + 1, ": The quote that opens ",
         printable(record.fields[field]), " is not closed",
         size < kMostRecordBytes ? "" : " within " + limit,
         ". If quotes are ordinary characters in this file, set CsvFormat::literal_quotes.");
  }
  return false;
}

}  // namespace runnel::internal
