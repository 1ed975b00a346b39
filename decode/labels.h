#pragma once

#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "runnel/decode/alphabet.h"

namespace runnel::decoding::internal {

inline constexpr int32_t kNone = -1;
inline constexpr int64_t kMostClasses = 1 << 20;
inline constexpr size_t kMostTokenBytes = 200;

/// All that an `Alphabet` knows.
struct Labels {
  enum class Role { blank, separator, starts_word, continues_word };

  /// A label that writes the bytes [from, to) of some text.
  struct Match {
    int32_t from, to, label;
  };

  static const Labels& of(const Alphabet& alphabet) { return *alphabet.labels_; }

  bool marks_words() const { return has_pieces || separator != kNone; }
  /// If the alphabet's ASCII letters are all of one case, the text with its own in that case.
  std::string in_own_case(std::string_view text) const;
  /// Every label that can take part in spelling a text from its start, in order of `from`. A
  /// space stands for the start of a word.
  std::vector<Match> matches(std::string_view text) const;
  /// The fewest labels that write a word, or none if it cannot be written.
  std::vector<int> spell(std::string_view word) const;

  std::vector<std::string> tokens;
  std::vector<std::string> texts;
  std::vector<Role> roles;
  absl::flat_hash_map<std::string, int> by_text;  // With a space first, if it starts a word.
  int32_t blank = kNone;
  int32_t separator = kNone;
  size_t longest_text = 0;
  bool has_pieces = false;
  bool has_lower_case = false;
  bool has_upper_case = false;
};

/// The words of a text, which white space separates.
std::vector<std::string_view> split_words(std::string_view text);

/// For messages: the text in quotes, with control characters escaped.
std::string in_quotes(std::string_view text);

}  // namespace runnel::decoding::internal
