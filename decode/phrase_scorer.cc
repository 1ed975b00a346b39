// Boosted phrases, found by the Aho-Corasick automaton of their bytes. A space stands before and
// after each word, so that only whole words match.
#include "absl/algorithm/container.h"
#include "runnel/decode/frames.h"
#include "runnel/decode/trie.h"

namespace runnel::decoding {
namespace internal {
namespace {

bool starts_character(int32_t byte) { return byte != ' ' && (byte & 0xC0) != 0x80; }

/// Its state is two nodes: the one where the present word began, and the one reached since.
class PhraseScorer final : public Scorer {
 public:
  PhraseScorer(Alphabet alphabet, const std::vector<std::string>& phrases, double boost)
      : alphabet_(std::move(alphabet)), space_(Labels::of(alphabet_).marks_words() ? " " : "") {
    require_within("boost", boost, 0, kMostScore);
    const Labels& labels = Labels::of(alphabet_);
    Trie::Keys keys;
    for (const std::string& phrase : phrases) {
      std::string key = space_;
      for (const std::string_view word : split_words(phrase)) {
        key += labels.in_own_case(word) + space_;
      }
      if (key == space_) fail("A boosted phrase is empty.");
      keys.add(key);
    }
    trie_ = Trie(keys);
    link_nodes(boost);
    for (const std::string& text : labels.texts) {
      const auto characters = static_cast<double>(absl::c_count_if(text, starts_character));
      max_label_score_ = std::max(max_label_score_, boost * characters);
    }
  }

  State start() const override { return at_word_start(space_.empty() ? 0 : next(0, ' ')); }
  double max_label_score() const override { return max_label_score_; }

  Step add_label(State state, int label) const override {
    auto node = static_cast<int32_t>(state);
    const double before = nodes_[node].ahead;
    for (const char byte : alphabet_.text(label)) node = next(node, byte);
    return {state >> 32 << 32 | node, nodes_[node].ahead - before};
  }

  // The word is read again, as a lexicon may write it otherwise than its labels do.
  Step end_word(State state, std::string_view word) const override {
    auto node = static_cast<int32_t>(state >> 32);
    double score = -nodes_[static_cast<int32_t>(state)].ahead;
    for (const char byte : Labels::of(alphabet_).in_own_case(word) + space_) {
      node = next(node, byte);
      score += nodes_[node].earned;
    }
    return {at_word_start(node), score + nodes_[node].ahead};
  }

  double end_text(State state) const override { return -nodes_[static_cast<int32_t>(state)].ahead; }

 private:
  struct Node {
    int32_t suffix = 0;  // The node of the longest proper suffix that has one.
    double matched = 0;  // The boost for the characters that lead here.
    double earned = 0;   // That of all the phrases that end here.
    double ahead = 0;    // That of the longest match which may go on.
  };

  static State at_word_start(int32_t node) { return State{1} * node << 32 | node; }

  int32_t next(int32_t node, int32_t byte) const {
    while (node != 0 && trie_.child(node, byte) == kNone) node = nodes_[node].suffix;
    return std::max(trie_.child(node, byte), 0);
  }

  void link_nodes(double boost) {
    nodes_.resize(trie_.size());
    for (int32_t parent = 0; parent < trie_.size(); ++parent) {
      for (int32_t i = trie_.first_child(parent); i < trie_.first_child(parent + 1); ++i) {
        Node& node = nodes_[i];
        node.suffix = parent != 0 ? next(nodes_[parent].suffix, trie_.symbol(i)) : 0;
        node.matched = nodes_[parent].matched + (starts_character(trie_.symbol(i)) ? boost : 0);
        node.earned = nodes_[node.suffix].earned + (trie_.keys_at(i).empty() ? 0 : node.matched);
        const bool may_go_on = trie_.first_child(i) < trie_.first_child(i + 1);
        node.ahead = may_go_on ? node.matched : nodes_[node.suffix].ahead;
      }
    }
  }

  Alphabet alphabet_;
  std::string space_;  // Empty for an alphabet that does not mark words.
  Trie trie_;
  std::vector<Node> nodes_;
  double max_label_score_ = 0;
};

}  // namespace
}  // namespace internal

std::shared_ptr<const Scorer> phrase_scorer(const Alphabet& alphabet,
                                            const std::vector<std::string>& phrases, double boost) {
  return std::make_shared<internal::PhraseScorer>(alphabet, phrases, boost);
}

}  // namespace runnel::decoding
