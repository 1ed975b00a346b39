#pragma once

#include "runnel/decode/ngram_table.h"
#include "runnel/decode/scorer.h"
#include "runnel/decode/trie.h"

namespace runnel::decoding::internal {

/// A lexicon whose words a model scores. Unlike other scorers, it also tells the search which words
/// some labels spell. Its state is the model's context and a node of the trie.
class LexiconScorer final : public Scorer {
 public:
  /// With no `lexicon`, the model's words are used.
  LexiconScorer(Alphabet alphabet, const Lexicon* lexicon, NgramModel model, double weight,
                const LexiconOptions& options);

  State start() const override { return state_of(table_.first_context(), 0); }
  Step add_label(State state, int label) const override;
  Step end_word(State state, std::string_view word) const override;
  double end_text(State state) const override;

  /// The numbers of the different words that the labels since the last word spell.
  std::span<const int32_t> words_at(State state) const {
    return node_of(state) != kNone ? trie_.keys_at(node_of(state)) : std::span<const int32_t>();
  }
  std::string_view text(int32_t word) const { return words_[word].text; }
  /// The most that `end_word` gives, if no probability is over 1.
  double max_word_score(State state) const {
    return options_.word_bonus - look_ahead(node_of(state));
  }
  bool admits_unknown_words() const { return options_.unknown_penalty.has_value(); }

 private:
  struct Word {
    std::string_view text;  // In `own_texts_`, in the options or in the model.
    NgramTable::Id in_model;
  };

  /// The node is kNone in a word that has left the trie.
  static State state_of(uint32_t context, int32_t node) {
    return State{context} << 32 | static_cast<uint32_t>(node);
  }
  static uint32_t context_of(State state) { return state >> 32; }
  static int32_t node_of(State state) { return static_cast<int32_t>(state); }

  Trie::Keys collect_words(const Lexicon* lexicon);
  void compute_look_ahead();
  double look_ahead(int32_t node) const { return node != kNone ? ahead_[node] : unknown_ahead_; }

  Alphabet alphabet_;
  const Labels& labels_;
  NgramModel model_;
  const NgramTable& table_;
  double weight_;
  LexiconOptions options_;

  std::vector<std::string> own_texts_;
  std::vector<Word> words_;
  bool is_spelled_ = false;  // Whether the trie's keys are labels, rather than bytes.
  Trie trie_;
  std::vector<float> ahead_;  // What the labels that lead to each node have scored.
  float unknown_ahead_ = 0;
};

}  // namespace runnel::decoding::internal
