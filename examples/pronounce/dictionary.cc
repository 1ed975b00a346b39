#include "dictionary.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace pronounce {
namespace {

// Longer than any word. It keeps a file of another kind from being learnt as one huge word.
constexpr size_t kLongestWord = 200;

/// Splits UTF-8 into characters, in lower case.
std::vector<std::string> letters_of(const std::string& word) {
  std::vector<std::string> letters;
  for (const char byte : word) {
    const bool continues = (byte & 0xC0) == 0x80 && !letters.empty();
    if (!continues) letters.emplace_back();
    letters.back() += byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
  }
  if (letters.empty()) throw std::runtime_error("a word is empty");
  if (letters.size() > kLongestWord) {
    throw std::runtime_error("a word has more than " + std::to_string(kLongestWord) + " letters");
  }
  return letters;
}

/// "read(2)" is a further pronunciation of "read".
std::string without_variant(const std::string& word) {
  const size_t open = word.rfind('(');
  const bool is_variant = open != std::string::npos && word.size() - open > 2 &&
                          word.back() == ')' &&
                          word.find_first_not_of("0123456789", open + 1) == word.size() - 1;
  return is_variant ? word.substr(0, open) : word;
}

/// The word and then its phonemes; nothing for a blank line or a comment.
std::vector<std::string> fields_of(const std::string& line) {
  const auto is_control = [](unsigned char byte) { return byte < ' ' && byte != '\t'; };
  if (std::any_of(line.begin(), line.end(), is_control)) {
    throw std::runtime_error("found a control character, but expected lines of UTF-8 text");
  }
  std::vector<std::string> fields;
  std::istringstream stream(line);
  for (std::string field; stream >> field && !field.starts_with('#') && !field.starts_with(";;");) {
    fields.push_back(field);
  }
  if (fields.size() == 1) {
    throw std::runtime_error("\"" + fields[0].substr(0, kLongestWord) +
                             "\" has no phonemes; expected a line such as \"read R EH D\"");
  }
  return fields;
}

void add_line(const std::string& line, Dictionary& dictionary, std::map<Ids, size_t>& places) {
  const std::vector<std::string> fields = fields_of(line);
  if (fields.empty()) return;
  Ids letters;
  for (const std::string& letter : letters_of(without_variant(fields[0]))) {
    letters.push_back(dictionary.letters.add(letter));
  }
  Ids phonemes;
  for (size_t i = 1; i < fields.size(); ++i) phonemes.push_back(dictionary.phonemes.add(fields[i]));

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
      std::ostringstream message;
      message << "cannot pronounce \"" << word << "\": no word in the dictionary has the letter \""
              << letter << "\"";
      throw std::runtime_error(message.str());
    }
  }
  return ids;
}

Dictionary read_dictionary(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  Dictionary dictionary;
  std::map<Ids, size_t> places;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    if (number == 1 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);  // A byte order mark.
    if (line.ends_with('\r')) line.pop_back();
    try {
      add_line(line, dictionary, places);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(path + ", line " + std::to_string(number) + ": " + error.what());
    }
  }
  if (!file.eof()) throw std::runtime_error("cannot read " + path + ": " + std::strerror(errno));
  if (dictionary.words.empty()) throw std::runtime_error(path + " has no words");
  return dictionary;
}

}  // namespace pronounce
