// What a decoder knows besides the logits.
#pragma once

#include <string_view>

#include "runnel/decode/alphabet.h"
#include "runnel/decode/ngram_model.h"

namespace runnel::decoding {

/// Adds to the score of a text as it grows. Scores are natural logs, and minus infinity forbids.
///
/// All that a scorer remembers of a text is in a `State`, whose meaning is its own. The same
/// arguments must give the same result, and threads call one scorer at the same time.
class Scorer {
 public:
  using State = uint64_t;

  struct Step {
    State state;
    double score;
  };

  virtual ~Scorer() = default;

  /// The state of the empty text.
  virtual State start() const { return 0; }
  /// A word starts or goes on with this class. A score here lets the search look ahead, and
  /// `end_word` can take it back.
  virtual Step add_label(State state, int /*label*/) const { return {state, 0}; }
  /// The highest score that `add_label` gives. A label that would be pruned even with it is not
  /// tried.
  virtual double max_label_score() const { return 0; }
  virtual Step end_word(State state, std::string_view word) const = 0;
  /// The text ends, after its last word.
  virtual double end_text(State /*state*/) const { return 0; }
};

/// A word may have several entries, and several words may have one spelling.
struct LexiconEntry {
  std::string word;
  /// Classes, with no separator. If there are none, any that write the word will do.
  std::vector<int> spelling = {};
};

using Lexicon = std::vector<LexiconEntry>;

struct LexiconOptions {
  /// Is added for each word.
  double word_bonus = 1;
  /// Admits words that the lexicon lacks, and is subtracted for each.
  std::optional<double> unknown_penalty = {};
  /// Join the lexicon, as the words of boosted phrases should. An entry may be a whole phrase.
  std::vector<std::string> extra_words = {};
};

/// Allows only these words. It passes over those that the alphabet cannot write, but throws if that
/// leaves none, or if one is an extra word.
std::shared_ptr<const Scorer> lexicon_scorer(const Alphabet& alphabet, const Lexicon& lexicon,
                                             const LexiconOptions& options = {});

struct NgramOptions {
  /// Multiplies the model's natural log.
  double weight = 0.5;
  /// By default, the model's own words.
  std::optional<Lexicon> lexicon = {};
  LexiconOptions words = {};
};

/// A lexicon whose words the model scores. Inside a word, it looks ahead with the best unigram that
/// the word can still become.
std::shared_ptr<const Scorer> ngram_scorer(const Alphabet& alphabet, const NgramModel& model,
                                           const NgramOptions& options = {});

/// Wherever a phrase stands as whole words, adds `boost` for each of its characters but spaces.
std::shared_ptr<const Scorer> phrase_scorer(const Alphabet& alphabet,
                                            const std::vector<std::string>& phrases,
                                            double boost = 2);

}  // namespace runnel::decoding
