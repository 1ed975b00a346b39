#include "entries.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "runnel/io/text.h"

namespace pronounce {
namespace {

namespace rn = runnel;
using Texts = std::vector<std::string>;

std::string trimmed(const std::string& text) {
  return std::string(absl::StripAsciiWhitespace(text));
}

/// Without the quotes that a spreadsheet puts around a cell.
std::string unquoted(const std::string& cell) {
  if (cell.size() < 2 || cell.front() != '"' || cell.back() != '"') return cell;
  return trimmed(absl::StrReplaceAll(cell.substr(1, cell.size() - 2), {{"\"\"", "\""}}));
}

/// The line without its comment, or the invisible marks that editors and joined files leave.
std::string cleaned(std::string_view raw) {
  std::string line(1, ' ');  // So that a comment always follows a space or a tab.
  line += raw;
  absl::StrReplaceAll(
      {{"\u00a0", " "}, {"\u3000", " "}, {"\u200b", ""}, {"\ufeff", ""}, {"\x1a", ""}}, &line);
  const auto is_control = [](char byte) { return absl::ascii_iscntrl(byte) && byte != '\t'; };
  if (std::any_of(line.begin(), line.end(), is_control)) {
    rn::fail("found a control character in \"", rn::printable(raw), "\"");
  }
  for (const char* comment : {" #", "\t#", " ;;", "\t;;"})
    line = line.substr(0, line.find(comment));
  if (line.find_first_not_of(" \t,;|\"") == line.npos) return {};
  line = trimmed(line);
  return std::count(line.begin(), line.end(), '"') == 2 ? unquoted(line) : line;
}

/// The mark that most lines have after their word, or else a tab.
char separator_of(const Texts& lines) {
  const size_t blank = std::count(lines.begin(), lines.end(), "");
  for (const char mark : {'\t', ';', ',', '|'}) {
    const auto has_mark = [&](const std::string& line) { return line.find(mark, 1) != line.npos; };
    const size_t count = std::count_if(lines.begin(), lines.end(), has_mark);
    if (2 * count > lines.size() - blank) return mark;
  }
  return '\t';
}

/// "read(2)" is a further pronunciation of "read".
std::string without_variant(const std::string& word) {
  const size_t open = word.rfind('(');
  const bool is_variant = open != word.npos && word.size() - open > 2 && word.back() == ')' &&
                          word.find_first_not_of("0123456789", open + 1) == word.size() - 1;
  return is_variant ? trimmed(word.substr(0, open)) : word;
}

Entry entry_of(const std::string& line, char separator) {
  const size_t closing_quote =
      line[0] == '"' ? line.find(std::string{'"', separator}, 1) : line.npos;
  size_t end = line.find(separator, closing_quote != line.npos ? closing_quote : 1);
  if (end == line.npos) end = std::min(line.find_first_of(" \t"), line.size());
  Entry entry = {without_variant(unquoted(trimmed(line.substr(0, end)))), {}};
  const std::string rest = line.substr(std::min(end + 1, line.size()));
  const Texts cells = absl::StrSplit(rest, separator, absl::SkipWhitespace());
  for (const std::string& cell : cells) {
    const Texts phonemes =
        absl::StrSplit(unquoted(trimmed(cell)), absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (cells.size() > 1 && phonemes.size() > 1) {
      rn::fail("\"", rn::printable(line), "\" has more columns than a word and its phonemes");
    }
    entry.phonemes.insert(entry.phonemes.end(), phonemes.begin(), phonemes.end());
  }
  if (entry.phonemes.empty()) {
    rn::fail("\"", rn::printable(entry.word),
             "\" has no phonemes; expected a line such as \"read R EH D\"");
  }
  return entry;
}

bool is_header(const Entry& entry) {
  const std::set<std::string> titles = {"arpabet",        "ipa",          "phonemes",
                                        "phones",         "phonetic",     "pronunciation",
                                        "pronunciations", "transcription"};
  return titles.contains(rn::folded(entry.phonemes.back()));
}

}  // namespace

void read_entries(const std::string& path, const std::function<void(const Entry&)>& on_entry) {
  Texts lines;
  examples::or_throw(
      rn::read_lines(path, [&](std::string_view line) { lines.push_back(cleaned(line)); }));
  const char separator = separator_of(lines);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].empty() || lines[i] == std::string("sep=") + separator) continue;
    try {
      const Entry entry = entry_of(lines[i], separator);
      if (!is_header(entry)) on_entry(entry);
    } catch (const rn::Error& error) {
      rn::fail(rn::printable(path, path.size()), ", line ", i + 1, ": ", error.what());
    }
  }
}

}  // namespace pronounce
