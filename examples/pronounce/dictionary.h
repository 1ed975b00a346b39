// Reading a pronouncing dictionary, and numbering its letters and phonemes.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace pronounce {

/// A sequence of letters or of phonemes, by their numbers.
using Ids = std::vector<int>;

/// Numbers symbols in the order in which they first appear.
class Alphabet {
 public:
  int add(const std::string& symbol);
  /// The symbol's number, or -1.
  int find(const std::string& symbol) const;
  int size() const { return static_cast<int>(symbols_.size()); }
  const std::vector<std::string>& symbols() const { return symbols_; }
  /// The symbols, with spaces between them.
  std::string join(const Ids& ids) const;

 private:
  std::vector<std::string> symbols_;
  std::map<std::string, int> ids_;
};

struct Word {
  Ids letters;
  std::vector<Ids> pronunciations;
};

struct Dictionary {
  /// The letters of a word. Throws if it is empty, or has a letter that the dictionary lacks.
  Ids spell(const std::string& word) const;

  Alphabet letters;
  Alphabet phonemes;
  std::vector<Word> words;  // Each once, in the order of the file.
};

/// Reads lines such as "read R EH D". A to Z count as a to z, and accents are composed with their
/// letters. Throws on a bad line, giving its number.
Dictionary read_dictionary(const std::string& path);

}  // namespace pronounce
