#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "runnel/decode/labels.h"
#include "runnel/io/decoding.h"
#include "runnel/io/decoding/fields.h"
#include "runnel/io/files.h"
#include "runnel/io/text.h"

namespace runnel::decoding {
namespace internal {
namespace {

constexpr size_t kMostEntries = 10'000'000;
constexpr size_t kMostLineBytes = 4096;

/// CMUdict lists a word's second pronunciation as "word(2)".
std::string_view without_variant_number(std::string_view word) {
  const size_t open = word.find_last_not_of("0123456789", word.size() - 2);
  const bool has_number = word.ends_with(')') && open != std::string_view::npos && open > 0 &&
                          open + 2 < word.size() && word[open] == '(';
  return has_number ? word.substr(0, open) : word;
}

class LexiconParser {
 public:
  explicit LexiconParser(const Labels& labels) : labels_(labels) {
    for (int label = 0; label < std::ssize(labels.tokens); ++label) {
      if (labels.roles[label] != Labels::Role::blank) by_token_[labels.tokens[label]] = label;
    }
    by_token_.emplace("|", labels.separator);  // Lexicons end words so, whatever the alphabet has.
  }

  void take(std::string_view line, Lexicon& lexicon) {
    if (line.size() > kMostLineBytes || lexicon.size() == kMostEntries) {
      fail("A lexicon may have ", kMostEntries, " entries of ", kMostLineBytes, " bytes each.");
    }
    split_fields(line, fields_);
    if (fields_.empty() || fields_[0].starts_with(";;;")) return;
    if (fields_.size() == 1) return lexicon.push_back({writable_form(fields_[0])});
    lexicon.push_back({std::string(without_variant_number(fields_[0])), spelling()});
  }

 private:
  /// Some systems save an accent apart from its letter, which the alphabet may have as one.
  std::string writable_form(std::string_view word) const {
    if (std::all_of(word.begin(), word.end(), absl::ascii_isascii) ||
        !labels_.spell(word).empty()) {
      return std::string(word);
    }
    return absl::StrJoin(characters(word), "");
  }

  int label_of(std::string_view token) const {
    auto found = by_token_.find(std::string(token));
    if (found == by_token_.end()) found = by_token_.find(labels_.in_own_case(token));
    if (found != by_token_.end()) return found->second;
    fail("The spelling of ", in_quotes(fields_[0]), " has ", in_quotes(token),
         ", which is no token of the alphabet. A line has one word, and perhaps its tokens.");
  }

  std::vector<int> spelling() const {
    std::vector<int> labels;
    for (size_t i = 1; i < fields_.size(); ++i) {
      const int label = label_of(fields_[i]);
      if (label == labels_.separator && (i == 1 || i + 1 == fields_.size())) continue;
      if (label == labels_.separator ||
          (!labels.empty() && labels_.roles[label] == Labels::Role::starts_word)) {
        fail("The spelling of ", in_quotes(fields_[0]), " starts a second word at ",
             in_quotes(fields_[i]), ".");
      }
      labels.push_back(label);
    }
    if (labels.empty()) fail("The spelling of ", in_quotes(fields_[0]), " is only a separator.");
    return labels;
  }

  const Labels& labels_;
  absl::flat_hash_map<std::string, int> by_token_;
  std::vector<std::string_view> fields_;
};

}  // namespace
}  // namespace internal

absl::StatusOr<Lexicon> read_lexicon(const std::string& path, const Alphabet& alphabet) {
  namespace io = runnel::internal;
  return io::catching<absl::StatusOr<Lexicon>>([&] {
    Lexicon lexicon;
    internal::LexiconParser parser(internal::Labels::of(alphabet));
    io::or_throw(read_lines(path, [&](std::string_view line) { parser.take(line, lexicon); }));
    if (lexicon.empty()) fail(path, " has no words.");
    for (const char mark : {',', ';'}) {
      const auto has_mark = [&](const LexiconEntry& entry) {
        return entry.word.find(mark) != std::string::npos;
      };
      if (lexicon.size() > 1 && std::all_of(lexicon.begin(), lexicon.end(), has_mark)) {
        fail(path, " has a \"", mark,
             "\" in every word. Only spaces and tabs separate a word from its tokens.");
      }
    }
    return lexicon;
  });
}

}  // namespace runnel::decoding
