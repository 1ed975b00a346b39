#pragma once

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "runnel/decode/ngram_model.h"

namespace runnel::decoding::internal {

/// A hash table of the numbers 1, 2, 3 and so on, whose keys are kept elsewhere. It takes 6 bytes a
/// number. The bits of a slot that the number leaves free hold a part of its hash.
class HashIndex {
 public:
  uint32_t size() const { return size_; }
  uint32_t capacity() const { return capacity_; }
  size_t bytes() const { return slots_.capacity() * sizeof(uint32_t); }

  /// The number with this hash that `is_wanted`, or 0.
  template <class Predicate>
  uint32_t find(uint64_t hash, Predicate is_wanted) const;
  void prefetch(uint64_t hash) const { __builtin_prefetch(&slots_[first_slot(hash)]); }
  /// Adds the next number. There must be room.
  void add(uint64_t hash);
  void set_capacity(uint32_t capacity, absl::FunctionRef<uint64_t(uint32_t)> hash_of);

 private:
  size_t first_slot(uint64_t hash) const { return (hash >> 32) * slots_.size() >> 32; }
  size_t next_slot(size_t slot) const { return slot + 1 == slots_.size() ? 0 : slot + 1; }

  std::vector<uint32_t> slots_ = {0};
  uint32_t number_mask_ = 0;
  uint32_t size_ = 0;
  uint32_t capacity_ = 0;
};

/// The content of an `NgramModel`, with natural logs. N-grams have numbers: 0 is the empty one,
/// then come the words, and then the longer ones, each as a shorter one and a word.
class NgramTable {
 public:
  using Id = uint32_t;
  static constexpr int64_t kMostNgrams = 1'000'000'000;

  struct Prediction {
    double log_probability;
    Id context;  // The longest n-gram that ends with the word, and that a longer one may extend.
  };

  static const NgramTable& of(const NgramModel& model) { return *model.table_; }

  /// The counts of each order are hints: memory is claimed only as n-grams arrive.
  explicit NgramTable(const std::vector<int64_t>& counts);

  // To build one, call these in this order, with shorter n-grams before longer ones. Both `add`
  // functions return false for a repeat.

  bool add_word(std::string_view text, float log_probability, float back_off);
  /// The words that stand for a sentence's start, its end and an unknown word. The first two may be
  /// 0.
  void set_markers(Id start, Id end, Id unknown);
  /// Finds this n-gram. If it is missing, it is added with no probability of its own.
  Id add_context(Id context, Id word);
  bool add_ngram(Id context, Id word, float log_probability, float back_off);
  NgramModel finish() &&;
  /// These speed up a later call with the same word or n-gram.
  void prefetch(std::string_view text) const;
  void prefetch(Id context, Id word) const;

  int order() const { return order_; }
  Id word_count() const { return words_.size(); }
  std::string_view text(Id word) const {
    return {texts_.data() + text_ends_[word - 1], text_ends_[word] - text_ends_[word - 1]};
  }
  /// Returns 0 if there is no such word.
  Id find_word(std::string_view text) const;
  Id word_or_unknown(std::string_view text) const;
  Id unknown() const { return unknown_; }
  /// Whether it is "<s>", "</s>" or "<unk>".
  bool is_marker(Id word) const { return word == start_ || word == end_ || word == unknown_; }

  Id first_context() const { return order_ > 1 ? start_ : 0; }
  double unigram(Id word) const { return ngrams_[word].log_probability; }
  Prediction predict(Id context, Id word) const;
  double predict_end(Id context) const;

  /// Leaves out the words' text and its index.
  size_t bytes() const { return ngrams_.capacity() * sizeof(Ngram) + longer_.bytes(); }

 private:
  struct Ngram {
    Id context;
    Id word;
    float log_probability;  // NaN for one that is only the context of others.
    float back_off;
  };

  /// Returns 0 if there is no such n-gram.
  Id find(Id context, Id word) const;
  void make_room_for_longer(uint32_t capacity);

  int order_;
  int64_t expected_words_;
  int64_t expected_longer_;
  std::vector<Ngram> ngrams_ = {{}};
  HashIndex words_;
  HashIndex longer_;  // Its numbers count from the last word.
  std::string texts_;
  std::vector<size_t> text_ends_ = {0};
  Id start_ = 0;
  Id end_ = 0;
  Id unknown_ = 0;
};

}  // namespace runnel::decoding::internal
