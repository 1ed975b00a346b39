#include "dictionary.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "entries.h"
#include "runnel/core/error.h"
#include "runnel/io/text.h"

namespace pronounce {
namespace {

namespace rn = runnel;

// More than any word or language has. They keep a file of another kind from being learnt.
constexpr size_t kLongestWord = 200;
constexpr int kMostPhonemes = 2000;

std::vector<std::string> letters_of(const std::string& word) {
  std::vector<std::string> letters = rn::characters(absl::AsciiStrToLower(word));
  if (letters.empty()) rn::fail("a word is empty");
  if (letters.size() > kLongestWord) rn::fail("a word has more than ", kLongestWord, " letters");
  return letters;
}

int add_phoneme(const std::string& symbol, Alphabet& phonemes) {
  if (symbol.size() > 2 && absl::ascii_isdigit(symbol[0]) && symbol[1] == '.') {
    rn::fail("found the number ", rn::printable(symbol), " among the phonemes; remove its column");
  }
  std::string composed;
  for (const std::string& character : rn::characters(symbol)) composed += character;
  const int id = phonemes.add(composed);
  if (id == kMostPhonemes) {
    rn::fail("found more than ", kMostPhonemes, " different phonemes; put spaces between them");
  }
  return id;
}

void add_entry(const Entry& entry, Dictionary& dictionary, std::map<Ids, size_t>& places) {
  // "word,AE L" among lines that have no comma.
  if (const size_t mark = entry.word.find_last_of(",;|");
      mark != std::string::npos && mark > 0 &&
      dictionary.phonemes.find(entry.word.substr(mark + 1)) >= 0) {
    rn::fail("\"", rn::printable(entry.word),
             "\" ends in a phoneme; separate it as on other lines");
  }
  Ids letters;
  for (const std::string& letter : letters_of(entry.word)) {
    letters.push_back(dictionary.letters.add(letter));
  }
  Ids phonemes;
  for (const std::string& symbol : entry.phonemes) {
    phonemes.push_back(add_phoneme(symbol, dictionary.phonemes));
  }
  const auto [place, is_new] = places.emplace(letters, dictionary.words.size());
  if (is_new) dictionary.words.push_back({letters, {}});
  dictionary.words[place->second].pronunciations.push_back(phonemes);
}

}  // namespace

int Alphabet::add(const std::string& symbol) {
  const auto [entry, is_new] = ids_.try_emplace(symbol, size());
  if (is_new) symbols_.push_back(symbol);
  return entry->second;
}

int Alphabet::find(const std::string& symbol) const {
  const auto entry = ids_.find(symbol);
  return entry != ids_.end() ? entry->second : -1;
}

std::string Alphabet::join(const Ids& ids) const {
  std::string text;
  for (const int id : ids) text += (text.empty() ? "" : " ") + symbols_.at(id);
  return text;
}

Ids Dictionary::spell(const std::string& word) const {
  Ids ids;
  for (const std::string& letter : letters_of(word)) {
    ids.push_back(letters.find(letter));
    if (ids.back() < 0) {
      rn::fail("cannot pronounce \"", rn::printable(word),
               "\": no word in the dictionary has the letter \"", rn::printable(letter), "\"");
    }
  }
  return ids;
}

Dictionary read_dictionary(const std::string& path) {
  Dictionary dictionary;
  std::map<Ids, size_t> places;
  read_entries(path, [&](const Entry& entry) { add_entry(entry, dictionary, places); });
  if (dictionary.words.empty()) rn::fail(rn::printable(path, path.size()), " has no words");
  const int space = dictionary.letters.find(" ");
  const auto is_swapped = [&](const Word& word) {
    return word.pronunciations[0].size() == 1 &&
           std::count(word.letters.begin(), word.letters.end(), space) > 0;
  };
  if (2 * std::count_if(dictionary.words.begin(), dictionary.words.end(), is_swapped) >
      std::ssize(dictionary.words)) {
    rn::fail(rn::printable(path, path.size()), " has its phonemes first; put the word first");
  }
  return dictionary;
}

}  // namespace pronounce
