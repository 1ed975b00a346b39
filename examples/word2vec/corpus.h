// A text as the numbers of its words.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace word2vec {

struct Corpus {
  /// Folded to lower case, and numbered from the most frequent.
  std::vector<std::string> words;
  std::vector<float> counts;
  std::map<std::string, int> ids;
  /// The text, without its rare words.
  std::vector<int> text;
};

/// A word is a run of letters. Those that occur fewer than `min_count` times are left out. The file
/// may be compressed with gzip. Throws if it cannot be read.
Corpus read_corpus(const std::string& path, int min_count);

}  // namespace word2vec
