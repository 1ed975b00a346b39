#include "runnel/decode/alphabet.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "runnel/core/error.h"
#include "runnel/decode/labels.h"
#include "runnel/platform/printable.h"

namespace runnel::decoding {
namespace internal {
namespace {

using Tokens = std::vector<std::string>;
using Role = Labels::Role;

constexpr std::string_view kStartMark = "▁";
constexpr std::string_view kContinuationMark = "##";
constexpr const char* kBlankNames[] = {"blank", "blk", "ctc_blank", "pad", "eps"};
constexpr const char* kControlNames[] = {"s", "/s", "bos", "eos", "sos/eos", "cls", "sep", "mask"};

/// For "<PAD>" or "[pad]", "pad". It is empty for a token with no such brackets.
std::string bracketed_name(const std::string& token) {
  const bool has_brackets = (token.starts_with('<') && token.ends_with('>')) ||
                            (token.starts_with('[') && token.ends_with(']'));
  return has_brackets ? absl::AsciiStrToLower(token.substr(1, token.size() - 2)) : "";
}

int64_t default_blank(const Tokens& tokens, int64_t classes) {
  if (std::ssize(tokens) < classes) return classes - 1;
  for (const char* name : kBlankNames) {
    const auto found =
        absl::c_find_if(tokens, [&](const auto& token) { return bracketed_name(token) == name; });
    if (found != tokens.end()) return found - tokens.begin();
  }
  if (tokens.back().size() == 1 && absl::ascii_isalpha(tokens.back()[0])) {
    fail("The alphabet has a token for each of the ", classes, " classes, and the last is the ",
         "letter ", in_quotes(tokens.back()), ". Say which class is the blank.");
  }
  return classes - 1;
}

/// Gives the roles by the tokens' marks, and takes those off.
void assign_roles(Labels& labels) {
  const auto continues = [](const std::string& text) {
    return text.starts_with(kContinuationMark) && text != kContinuationMark;
  };
  const auto starts = [](const std::string& text) { return text.starts_with(kStartMark); };
  const bool marks_starts = absl::c_any_of(labels.texts, starts);
  const bool marks_continuations = !marks_starts && absl::c_any_of(labels.texts, continues);
  const Tokens separators = marks_starts          ? Tokens{std::string(kStartMark), " "}
                            : marks_continuations ? Tokens{" "}
                                                  : Tokens{" ", "<space>", "<SPACE>", "|"};
  const auto separator = absl::c_find_first_of(separators, labels.texts);

  for (std::string& text : labels.texts) {
    Role role = marks_continuations ? Role::starts_word : Role::continues_word;
    if (text.empty()) {
      role = Role::blank;
    } else if (separator != separators.end() && text == *separator) {
      role = Role::separator;
      labels.separator = static_cast<int32_t>(labels.roles.size());
      text.clear();
    } else if (starts(text)) {
      role = Role::starts_word;
      text.erase(0, kStartMark.size());
    } else if (marks_continuations && continues(text)) {
      role = Role::continues_word;
      text.erase(0, kContinuationMark.size());
    }
    labels.roles.push_back(role);
    labels.has_pieces |= role == Role::starts_word;
  }
}

void index_texts(Labels& labels) {
  for (int label = 0; label < std::ssize(labels.texts); ++label) {
    if (labels.roles[label] == Role::blank) continue;
    const std::string& text = labels.texts[label];
    if (text.find_first_of(" \t\r\n") != std::string::npos) {
      fail("The token of class ", label, " has white space: ", in_quotes(labels.tokens[label]),
           ".");
    }
    const std::string key = labels.roles[label] == Role::continues_word ? text : " " + text;
    if (const auto [other, is_new] = labels.by_text.emplace(key, label); !is_new) {
      fail("Classes ", other->second, " and ", label, " have the same token, ",
           in_quotes(labels.tokens[label]), ".");
    }
    labels.longest_text = std::max(labels.longest_text, key.size());
    if (!bracketed_name(text).empty()) continue;
    labels.has_lower_case |= absl::c_any_of(text, absl::ascii_islower);
    labels.has_upper_case |= absl::c_any_of(text, absl::ascii_isupper);
  }
}

Labels make_labels(Tokens tokens, int64_t classes, std::optional<int64_t> given_blank) {
  if (classes < 2 || classes > kMostClasses) {
    fail("An alphabet must have from 2 to ", kMostClasses, " classes, but got ", classes, ".");
  }
  if (std::ssize(tokens) != classes && std::ssize(tokens) != classes - 1) {
    fail("The alphabet has ", tokens.size(), " tokens, but there are ", classes, " classes. It ",
         "needs ", classes - 1, ", or ", classes, " with the blank. A space counts as a token.");
  }
  const int64_t blank = given_blank ? *given_blank : default_blank(tokens, classes);
  if (blank < -classes || blank >= classes) {
    fail("The blank is class ", blank, ", but there are ", classes, " classes.");
  }
  Labels labels;
  labels.blank = static_cast<int32_t>(blank < 0 ? blank + classes : blank);
  if (std::ssize(tokens) < classes) tokens.emplace(tokens.begin() + labels.blank);
  for (int label = 0; label < classes; ++label) {
    const std::string& token = tokens[label];
    if (label != labels.blank && (token.empty() || token.size() > kMostTokenBytes)) {
      fail("The token of class ", label, " must have from 1 to ", kMostTokenBytes, " bytes.");
    }
    const std::string name = bracketed_name(token);
    const bool is_silent = label == labels.blank || absl::c_linear_search(kBlankNames, name) ||
                           absl::c_linear_search(kControlNames, name);
    labels.texts.push_back(is_silent ? "" : token);
  }
  labels.tokens = std::move(tokens);
  assign_roles(labels);
  index_texts(labels);
  return labels;
}

}  // namespace

std::string Labels::in_own_case(std::string_view text) const {
  std::string result(text);
  if (has_lower_case && !has_upper_case) absl::AsciiStrToLower(&result);
  if (has_upper_case && !has_lower_case) absl::AsciiStrToUpper(&result);
  return result;
}

std::vector<Labels::Match> Labels::matches(std::string_view text) const {
  const std::string own = in_own_case(text);
  std::vector<Match> found;
  std::vector<bool> is_reached(own.size() + 1);
  is_reached[0] = true;
  for (int32_t from = 0; from < std::ssize(own); ++from) {
    const size_t most = is_reached[from] ? std::min(own.size() - from, longest_text) : 0;
    for (int32_t size = 1; size <= static_cast<int32_t>(most); ++size) {
      const auto label = by_text.find(own.substr(from, size));
      if (label == by_text.end()) continue;
      found.push_back({from, from + size, label->second});
      is_reached[from + size] = true;
    }
  }
  return found;
}

std::vector<int> Labels::spell(std::string_view word) const {
  const std::string text = std::string(has_pieces ? " " : "").append(word);
  std::vector<std::vector<int>> shortest(text.size() + 1);  // For each prefix of the text.
  for (const auto [from, to, label] : matches(text)) {
    if (!shortest[to].empty() && shortest[to].size() <= shortest[from].size() + 1) continue;
    shortest[to] = shortest[from];
    shortest[to].push_back(label);
  }
  std::erase(shortest.back(), separator);
  return shortest.back();
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (const auto word : absl::StrSplit(absl::string_view(text.data(), text.size()),
                                        absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty())) {
    words.emplace_back(word.data(), word.size());
  }
  return words;
}

std::string in_quotes(std::string_view text) {
  return to_string('"', runnel::internal::printable(text, 60), '"');
}

}  // namespace internal

Alphabet::Alphabet(std::vector<std::string> tokens, int64_t classes, std::optional<int64_t> blank)
    : labels_(std::make_shared<const internal::Labels>(
          internal::make_labels(std::move(tokens), classes, blank))) {}

int Alphabet::classes() const { return static_cast<int>(labels_->texts.size()); }

int Alphabet::blank() const { return labels_->blank; }

const std::string& Alphabet::text(int label) const {
  if (label < 0 || label >= classes()) fail("The alphabet has no class ", label, ".");
  return labels_->texts[label];
}

}  // namespace runnel::decoding
