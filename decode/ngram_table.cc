#include "runnel/decode/ngram_table.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "absl/hash/hash.h"
#include "absl/strings/string_view.h"
#include "runnel/core/error.h"

namespace runnel::decoding {
namespace internal {
namespace {

uint64_t hash_of(std::string_view text) {
  return absl::HashOf(absl::string_view(text.data(), text.size()));
}
uint64_t hash_of(uint32_t context, uint32_t word) {
  return absl::HashOf(uint64_t{context} << 32 | word);
}

/// Ends at `expected` exactly if that is true, but does not claim much on its word alone.
uint32_t next_capacity(int64_t size, int64_t expected) {
  if (size >= expected) return size + size / 4 + 1;
  return std::min(expected, std::max<int64_t>(8 * size, 1 << 20));
}

}  // namespace

template <class Predicate>
uint32_t HashIndex::find(uint64_t hash, Predicate is_wanted) const {
  for (size_t slot = first_slot(hash); slots_[slot] != 0; slot = next_slot(slot)) {
    const uint32_t number = slots_[slot] ^ (static_cast<uint32_t>(hash) & ~number_mask_);
    if (number <= number_mask_ && is_wanted(number)) return number;
  }
  return 0;
}

void HashIndex::add(uint64_t hash) {
  size_t slot = first_slot(hash);
  while (slots_[slot] != 0) slot = next_slot(slot);
  slots_[slot] = (static_cast<uint32_t>(hash) & ~number_mask_) | ++size_;
}

void HashIndex::set_capacity(uint32_t capacity, absl::FunctionRef<uint64_t(uint32_t)> hash_of) {
  slots_ = std::vector<uint32_t>(size_t{capacity} * 3 / 2 + 1);
  capacity_ = capacity;
  number_mask_ = std::bit_ceil(capacity + 1) - 1;
  for (const uint32_t count = std::exchange(size_, 0); size_ < count;) add(hash_of(size_ + 1));
}

NgramTable::NgramTable(const std::vector<int64_t>& counts)
    : order_(static_cast<int>(counts.size())),
      expected_words_(counts[0] + 1),  // "<unk>" may be missing.
      expected_longer_(std::accumulate(counts.begin() + 1, counts.end(), int64_t{0})) {}

bool NgramTable::add_word(std::string_view text, float log_probability, float back_off) {
  if (words_.size() == words_.capacity()) {
    constexpr size_t kUsualWordBytes = 10;
    const size_t capacity = next_capacity(words_.size(), expected_words_);
    words_.set_capacity(capacity, [&](Id word) { return hash_of(this->text(word)); });
    ngrams_.reserve(1 + capacity + next_capacity(0, expected_longer_));
    texts_.reserve(capacity * kUsualWordBytes);
    text_ends_.reserve(1 + capacity);
  }
  const uint64_t hash = hash_of(text);
  if (words_.find(hash, [&](Id word) { return this->text(word) == text; }) != 0) return false;
  words_.add(hash);
  texts_ += text;
  text_ends_.push_back(texts_.size());
  ngrams_.push_back({0, words_.size(), log_probability, back_off});
  return true;
}

void NgramTable::set_markers(Id start, Id end, Id unknown) {
  start_ = start;
  end_ = end;
  unknown_ = unknown;
}

void NgramTable::prefetch(std::string_view text) const { words_.prefetch(hash_of(text)); }

void NgramTable::prefetch(Id context, Id word) const { longer_.prefetch(hash_of(context, word)); }

NgramTable::Id NgramTable::add_context(Id context, Id word) {
  if (const Id found = find(context, word); found != 0) return found;
  if (longer_.size() == longer_.capacity()) {
    if (longer_.size() > kMostNgrams) fail("There are more than ", kMostNgrams, " n-grams.");
    make_room_for_longer(next_capacity(longer_.size(), expected_longer_));
  }
  longer_.add(hash_of(context, word));
  ngrams_.push_back({context, word, std::nanf(""), 0});
  return word_count() + longer_.size();
}

bool NgramTable::add_ngram(Id context, Id word, float log_probability, float back_off) {
  const Id ngram = add_context(context, word);
  if (!std::isnan(ngrams_[ngram].log_probability)) return false;
  ngrams_[ngram] = {context, word, log_probability, back_off};
  return true;
}

void NgramTable::make_room_for_longer(uint32_t capacity) {
  ngrams_.reserve(size_t{1} + word_count() + capacity);
  longer_.set_capacity(capacity, [&](uint32_t number) {
    const Ngram& ngram = ngrams_[word_count() + number];
    return hash_of(ngram.context, ngram.word);
  });
}

NgramModel NgramTable::finish() && {
  if (longer_.size() < longer_.capacity()) {
    make_room_for_longer(longer_.size());
    ngrams_.shrink_to_fit();
  }
  NgramModel model;
  model.table_ = std::make_shared<const NgramTable>(std::move(*this));
  return model;
}

NgramTable::Id NgramTable::find_word(std::string_view text) const {
  return words_.find(hash_of(text), [&](Id word) { return this->text(word) == text; });
}

NgramTable::Id NgramTable::word_or_unknown(std::string_view text) const {
  const Id word = find_word(text);
  return word != 0 ? word : unknown_;
}

NgramTable::Id NgramTable::find(Id context, Id word) const {
  if (context == 0) return word;
  const uint32_t number = longer_.find(hash_of(context, word), [&](uint32_t candidate) {
    const Ngram& ngram = ngrams_[word_count() + candidate];
    return ngram.context == context && ngram.word == word;
  });
  return number != 0 ? word_count() + number : 0;
}

NgramTable::Prediction NgramTable::predict(Id context, Id word) const {
  absl::InlinedVector<Id, 8> history;  // The latest word first.
  for (Id at = context; at != 0; at = ngrams_[at].context) history.push_back(ngrams_[at].word);

  Prediction result = {0, 0};
  bool is_scored = false;
  for (int length = static_cast<int>(history.size()); length >= 0; --length) {
    if (length < std::ssize(history)) {
      context = length > 0 ? history[length - 1] : 0;
      for (int i = length - 2; i >= 0 && context != 0; --i) context = find(context, history[i]);
      if (context == 0 && length > 0) continue;
    }
    const Id ngram = find(context, word);
    if (result.context == 0 && length + 1 < order_) result.context = ngram;
    if (!is_scored) {
      is_scored = ngram != 0 && !std::isnan(ngrams_[ngram].log_probability);
      result.log_probability +=
          is_scored ? ngrams_[ngram].log_probability : ngrams_[context].back_off;
    }
    if (is_scored && result.context != 0) break;
  }
  return result;
}

double NgramTable::predict_end(Id context) const {
  return end_ != 0 ? predict(context, end_).log_probability : 0;
}

}  // namespace internal

int NgramModel::order() const { return table_->order(); }

double NgramModel::log_probability(const std::vector<std::string>& words) const {
  double sum = 0;
  uint32_t context = table_->first_context();
  for (const std::string& word : words) {
    const auto prediction = table_->predict(context, table_->word_or_unknown(word));
    sum += prediction.log_probability;
    context = prediction.context;
  }
  return sum + table_->predict_end(context);
}

}  // namespace runnel::decoding
