#include "runnel/decode/lexicon_scorer.h"

#include <array>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "runnel/decode/frames.h"

namespace runnel::decoding {
namespace internal {
namespace {

constexpr size_t kMostHomophones = 1000;

void check_entry(const LexiconEntry& entry, const Labels& labels) {
  if (entry.word.empty()) fail("A word of the lexicon is empty.");
  for (size_t i = 0; i < entry.spelling.size(); ++i) {
    const int label = entry.spelling[i];
    if (label < 0 || label >= std::ssize(labels.texts) || labels.texts[label].empty() ||
        (i > 0 && labels.roles[label] == Labels::Role::starts_word)) {
      fail("The spelling of ", in_quotes(entry.word), " has class ", label,
           ", which cannot stand there in a word.");
    }
  }
}

}  // namespace

LexiconScorer::LexiconScorer(Alphabet alphabet, const Lexicon* lexicon, NgramModel model,
                             double weight, const LexiconOptions& options)
    : alphabet_(std::move(alphabet)),
      labels_(Labels::of(alphabet_)),
      model_(std::move(model)),
      table_(NgramTable::of(model_)),
      weight_(weight),
      options_(options) {
  require_within("The model's weight", weight, 0, kMostScore);
  require_within("word_bonus", options.word_bonus, -kMostScore, kMostScore);
  require_within("unknown_penalty", options.unknown_penalty.value_or(0), 0, kMostScore);
  trie_ = Trie(collect_words(lexicon));
  if (words_.empty()) {
    fail("The alphabet can write no word of the ", lexicon ? "lexicon." : "language model.");
  }
  compute_look_ahead();
}

Trie::Keys LexiconScorer::collect_words(const Lexicon* lexicon) {
  std::array<bool, 256> is_written = {};
  for (const std::string& text : labels_.texts) {
    for (const unsigned char byte : text) is_written[byte] = true;
  }

  Trie::Keys keys;
  const auto add = [&](Word word, const std::vector<int>& spelling) {
    if (is_spelled_) {
      if (spelling.empty()) return;
      keys.add(spelling);
    } else {
      const std::string key = labels_.in_own_case(word.text);
      if (!absl::c_all_of(key, [&](unsigned char byte) { return is_written[byte]; })) return;
      keys.add(key);
    }
    words_.push_back(word);
  };

  if (lexicon == nullptr) {
    for (NgramTable::Id word = 1; word <= table_.word_count(); ++word) {
      if (!table_.is_marker(word)) add({table_.text(word), word}, {});
    }
  } else {
    is_spelled_ = absl::c_any_of(*lexicon, [](const auto& each) { return !each.spelling.empty(); });
    own_texts_.reserve(lexicon->size());  // So that views of them stay valid.
    absl::flat_hash_set<std::pair<std::string_view, std::vector<int>>> seen(lexicon->size());
    for (const LexiconEntry& entry : *lexicon) {
      check_entry(entry, labels_);
      const std::vector<int> spelling =
          is_spelled_ && entry.spelling.empty() ? labels_.spell(entry.word) : entry.spelling;
      if (!seen.emplace(entry.word, spelling).second) continue;
      add({own_texts_.emplace_back(entry.word), table_.word_or_unknown(entry.word)}, spelling);
    }
  }

  if (options_.extra_words.empty()) return keys;
  std::vector<std::string_view> extra_words;
  for (const std::string& phrase : options_.extra_words) {
    absl::c_copy(split_words(phrase), std::back_inserter(extra_words));
  }
  absl::flat_hash_set<std::string> missing;
  for (const std::string_view word : extra_words) missing.insert(labels_.in_own_case(word));
  for (const Word& word : words_) missing.erase(labels_.in_own_case(word.text));
  for (const std::string_view word : extra_words) {
    if (missing.erase(labels_.in_own_case(word)) == 0) continue;
    if (labels_.spell(word).empty()) fail("The alphabet cannot write ", in_quotes(word), ".");
    add({word, table_.word_or_unknown(word)}, labels_.spell(word));
  }
  return keys;
}

void LexiconScorer::compute_look_ahead() {
  const auto unigram = [&](NgramTable::Id word) {
    return static_cast<float>(weight_ * std::min(table_.unigram(word), 0.0));
  };
  const double penalty = options_.unknown_penalty.value_or(-kLogZero);
  unknown_ahead_ = static_cast<float>(unigram(table_.unknown()) - penalty);
  ahead_.assign(trie_.size(), unknown_ahead_);
  for (int32_t node = trie_.size() - 1; node > 0; --node) {
    if (const auto words = trie_.keys_at(node); words.size() > kMostHomophones) {
      fail("More than ", kMostHomophones, " words are spelled as ", in_quotes(text(words[0])),
           " is.");
    }
    for (const int32_t word : trie_.keys_at(node)) {
      ahead_[node] = std::max(ahead_[node], unigram(words_[word].in_model));
    }
    for (int32_t child = trie_.first_child(node); child < trie_.first_child(node + 1); ++child) {
      ahead_[node] = std::max(ahead_[node], ahead_[child]);
    }
  }
  ahead_[0] = 0;
}

Scorer::Step LexiconScorer::add_label(State state, int label) const {
  if (label >= std::ssize(labels_.texts)) fail("The scorer was made for another alphabet.");
  const int32_t from = node_of(state);
  int32_t to = from;
  if (!is_spelled_) {
    for (const char byte : labels_.texts[label]) to = to != kNone ? trie_.child(to, byte) : kNone;
  } else if (from != kNone) {
    to = trie_.child(from, label);
  }
  if (to == kNone && !admits_unknown_words()) return {state, kLogZero};
  return {state_of(context_of(state), to), look_ahead(to) - look_ahead(from)};
}

Scorer::Step LexiconScorer::end_word(State state, std::string_view word) const {
  const std::span<const int32_t> known = words_at(state);
  const auto found = absl::c_find_if(known, [&](int32_t each) { return text(each) == word; });
  if (known.empty() && !admits_unknown_words()) return {state, kLogZero};
  const double score = max_word_score(state) - (known.empty() ? *options_.unknown_penalty : 0);
  const auto id = found != known.end() ? words_[*found].in_model : table_.word_or_unknown(word);
  const auto [log_probability, context] = table_.predict(context_of(state), id);
  return {state_of(context, 0), score + weight_ * log_probability};
}

double LexiconScorer::end_text(State state) const {
  return weight_ * table_.predict_end(context_of(state));
}

}  // namespace internal

std::shared_ptr<const Scorer> lexicon_scorer(const Alphabet& alphabet, const Lexicon& lexicon,
                                             const LexiconOptions& options) {
  internal::NgramTable no_words({0});
  no_words.add_word("<unk>", 0, 0);
  no_words.set_markers(0, 0, no_words.find_word("<unk>"));
  const NgramModel model = std::move(no_words).finish();
  return std::make_shared<internal::LexiconScorer>(alphabet, &lexicon, model, 0, options);
}

std::shared_ptr<const Scorer> ngram_scorer(const Alphabet& alphabet, const NgramModel& model,
                                           const NgramOptions& options) {
  const Lexicon* const lexicon = options.lexicon ? &*options.lexicon : nullptr;
  return std::make_shared<internal::LexiconScorer>(alphabet, lexicon, model, options.weight,
                                                   options.words);
}

}  // namespace runnel::decoding
