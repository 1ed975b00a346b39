// Prefix beam search in which scorers add to the scores.
//
// In the prefix tree, the end of a word is a prefix of its own, whose label is past the classes and
// says which word of the lexicon was meant. It is never in the beam. Its children are the separator
// and the labels that start a word. A separator at the start or after another changes no prefix.
#pragma once

#include "runnel/decode/frames.h"
#include "runnel/decode/lexicon_scorer.h"
#include "runnel/kernels/ctc/prefix_tree.h"

namespace runnel::decoding::internal {

/// word_search.cc takes in frames. word_history.cc settles words, frees memory and gives results.
class WordSearch {
 public:
  WordSearch(Alphabet alphabet, DecoderOptions options);

  const Alphabet& alphabet() const { return alphabet_; }
  const DecoderOptions& options() const { return options_; }
  int64_t frame_count() const { return frame_; }
  /// The prefixes and word ends that it holds, which is what could grow.
  size_t history_size() const { return tree_.size() + word_ends_.size(); }

  void add(const Frames& frames, int64_t item, int64_t length);
  Transcript best() const;
  std::vector<Span>& settled() { return settled_; }
  std::vector<Transcript> finish();

 private:
  /// What is known of each prefix, besides the scorers' states.
  struct Facts {
    double score = 0;    // The scorers' sum.
    int32_t length = 0;  // The labels of its unfinished word.
    bool has_tried_ends = false;
  };

  /// The likeliest of some alignments, which gives the words their frames.
  struct Trace {
    double score = kLogZero;
    Emitted word;  // The unfinished one.
    int32_t last_word_end = kNone;
  };

  /// A finished word of a trace.
  struct WordEnd {
    Emitted word;
    int32_t prefix;
    int32_t previous;
  };

  /// The log-probabilities of a prefix's alignments, by how they end.
  struct Mass {
    double in_blank;
    double in_label;
    double total;
  };

  struct Member {
    /// The part of it that `next` can follow as a new label.
    double mass_before(int32_t next) const { return next == label ? mass.in_blank : mass.total; }
    const Trace& trace_before(int32_t next) const { return next == label ? in_blank : trace(); }
    const Trace& trace() const { return in_label.score > in_blank.score ? in_label : in_blank; }

    int32_t prefix;
    int32_t label;
    Mass mass;
    Trace in_blank;
    Trace in_label;
  };

  /// Where a child can come from: a member's own prefix, or an end of its word.
  struct Source {
    double score;
    int32_t member;
    int32_t prefix;
  };

  /// A contender for the next beam: a member itself if `label` is kNone, and otherwise a child.
  struct Candidate {
    double score;
    int32_t member;
    int32_t parent;
    int32_t label;
    int32_t first_step;  // In `steps_`.
  };

  /// If neither the alphabet nor a lexicon says where words end, each label is a word.
  bool has_spaces() const { return labels_.marks_words() || lexicon_ != nullptr; }
  bool is_word_end(int32_t prefix) const { return tree_[prefix].label >= classes_; }
  double score(const Member& member) const {
    return member.mass.total + facts_[member.prefix].score;
  }
  Scorer::State state(int32_t prefix, size_t scorer) const {
    return states_[prefix * options_.scorers.size() + scorer];
  }
  /// The member that a member's prefix extends by one label, or kNone.
  int32_t parent_member(const Member& member) const;

  void update_members();
  double likeliest_word_start() const;
  void find_sources(double least);
  void try_word_ends(int32_t prefix);
  void extend_members();
  void extend(std::vector<Source>& sources, int32_t label);
  void keep_best_candidates();
  void form_next_beam();
  void replace_members();
  void follow(const Member& member, int32_t parent, int32_t label, Trace& trace);
  void emit(int32_t label, Trace& trace) const;
  int32_t add_prefix(int32_t parent, int32_t label, const Scorer::Step* steps);

  const Member& best_member() const;
  std::string unfinished_word(int32_t prefix) const;
  std::string word_at(int32_t word_end) const;
  std::vector<WordEnd> unsettled_ends(const Trace& trace) const;
  std::vector<Span> unsettled_words(const Trace& trace, std::string_view last) const;
  Transcript transcript(const std::vector<Span>& unsettled, double score) const;
  double final_score(const Member& member, int32_t prefix) const;
  bool agrees(const Trace& trace, const WordEnd& end) const;
  void settle_words();
  void forget_unused_history();

  const Alphabet alphabet_;
  const Labels& labels_;
  const DecoderOptions options_;
  const int32_t classes_;
  const LexiconScorer* lexicon_ = nullptr;  // The first among the scorers.
  size_t lexicon_index_ = 0;
  double max_label_score_ = 0;

  int64_t frame_ = 0;
  std::vector<Member> members_;
  kernels::PrefixTree tree_{nullptr, 0};
  std::vector<Facts> facts_;
  std::vector<Scorer::State> states_;
  std::vector<WordEnd> word_ends_;
  size_t history_size_kept_ = 0;

  std::vector<Span> settled_;
  int32_t settled_prefix_ = 0;  // The end of the last settled word. Every member descends from it.

  // The state of one frame.
  std::vector<double> emissions_;
  std::vector<Mass> masses_;  // The members' new ones.
  std::vector<Source> word_starts_;
  std::vector<Source> word_insides_;
  std::vector<int32_t> hopeful_labels_;
  std::vector<Candidate> candidates_;
  std::vector<Scorer::Step> steps_;
  std::vector<Member> next_members_;
  double threshold_ = 0;  // What a child must beat.
};

}  // namespace runnel::decoding::internal
