// The part of `WordSearch` that looks back: settling words, freeing memory and giving results.
//
// A prefix's number is greater than its ancestors'. So on the way from a member to the root, the
// unsettled part is that with numbers above `settled_prefix_`.
#include <map>

#include "absl/algorithm/container.h"
#include "runnel/decode/word_search.h"

namespace runnel::decoding::internal {

const WordSearch::Member& WordSearch::best_member() const {
  return *absl::c_max_element(
      members_, [&](const Member& a, const Member& b) { return score(a) < score(b); });
}

std::string WordSearch::unfinished_word(int32_t prefix) const {
  std::string word;
  for (; facts_[prefix].length > 0; prefix = tree_[prefix].parent) {
    const std::string& text = labels_.texts[tree_[prefix].label];
    word.append(text.rbegin(), text.rend());
  }
  absl::c_reverse(word);
  return word;
}

std::string WordSearch::word_at(int32_t word_end) const {
  const int32_t label = tree_[word_end].label;
  if (label == classes_) return unfinished_word(tree_[word_end].parent);
  return std::string(lexicon_->text(label - classes_ - 1));
}

std::vector<WordSearch::WordEnd> WordSearch::unsettled_ends(const Trace& trace) const {
  std::vector<WordEnd> ends;
  for (int32_t at = trace.last_word_end; at != kNone && word_ends_[at].prefix > settled_prefix_;
       at = word_ends_[at].previous) {
    ends.push_back(word_ends_[at]);
  }
  absl::c_reverse(ends);
  return ends;
}

/// The finished words that follow the settled ones, then the unfinished one as `last`, if given.
std::vector<Span> WordSearch::unsettled_words(const Trace& trace, std::string_view last) const {
  std::vector<Span> words;
  for (const WordEnd& end : unsettled_ends(trace)) {
    words.push_back(end.word.span(word_at(end.prefix)));
  }
  if (!last.empty()) words.push_back(trace.word.span(last));
  return words;
}

Transcript WordSearch::transcript(const std::vector<Span>& unsettled, double score) const {
  Transcript result = {.text = "", .score = score, .words = settled_};
  result.words.insert(result.words.end(), unsettled.begin(), unsettled.end());
  for (const Span& word : result.words) {
    if (has_spaces() && !result.text.empty()) result.text += ' ';
    result.text += word.text;
  }
  return result;
}

Transcript WordSearch::best() const {
  const Member& member = best_member();
  return transcript(unsettled_words(member.trace(), unfinished_word(member.prefix)), score(member));
}

/// The score of a member whose text ends at `prefix`, which is outside any word.
double WordSearch::final_score(const Member& member, int32_t prefix) const {
  double score = member.mass.total + facts_[prefix].score;
  for (size_t k = 0; k < options_.scorers.size(); ++k) {
    score += options_.scorers[k]->end_text(state(prefix, k));
  }
  return score;
}

std::vector<Transcript> WordSearch::finish() {
  // Members have the same text if they differ in a last separator, or in how they spell it.
  struct Text {
    double score = kLogZero;
    double trace_score = kLogZero;
    std::vector<Span> words;
  };
  std::map<std::string, Text> texts;
  find_sources(kLogZero);
  for (const Source& source : word_starts_) {
    const Member& member = members_[source.member];
    const double score = final_score(member, source.prefix);
    if (!(score > kLogZero)) continue;
    const std::string last = source.prefix != member.prefix ? word_at(source.prefix) : "";
    std::vector<Span> words = unsettled_words(member.trace(), last);
    std::string key;
    for (const Span& word : words) key.append(word.text).append(has_spaces() ? " " : "");
    Text& text = texts[key];
    text.score = log_add(text.score, score);
    if (member.trace().score < text.trace_score) continue;
    text.trace_score = member.trace().score;
    text.words = std::move(words);
  }
  if (texts.empty()) {
    const Member& member = best_member();
    int32_t prefix = member.prefix;
    while (facts_[prefix].length > 0) prefix = tree_[prefix].parent;
    return {transcript(unsettled_words(member.trace(), ""), final_score(member, prefix))};
  }

  std::multimap<double, const Text*, std::greater<>> ranked;
  for (const auto& [key, text] : texts) ranked.emplace(text.score, &text);
  std::vector<Transcript> results;
  for (const auto& [score, text] : ranked) {
    if (std::ssize(results) < options_.top_paths) results.push_back(transcript(text->words, score));
  }
  return results;
}

/// Whether a trace has the text up to this word, and starts no other before the word's last frame.
bool WordSearch::agrees(const Trace& trace, const WordEnd& end) const {
  if (trace.score == kLogZero) return true;
  const Emitted* next = &trace.word;
  int32_t at = trace.last_word_end;
  for (; at != kNone && word_ends_[at].prefix > end.prefix; at = word_ends_[at].previous) {
    next = &word_ends_[at].word;
  }
  return at != kNone && word_ends_[at].prefix == end.prefix &&
         (next->count == 0 || next->first > end.word.last);
}

/// Settles the best text's words for as long as all members agree, or the words are too old.
void WordSearch::settle_words() {
  for (const WordEnd& end : unsettled_ends(best_member().trace())) {
    const bool is_agreed = absl::c_all_of(members_, [&](const Member& member) {
      return agrees(member.in_blank, end) && agrees(member.in_label, end);
    });
    if (!is_agreed) {
      if (frame_ - end.word.last <= options_.max_delay) return;
      next_members_.clear();
      for (Member member : members_) {
        if (!agrees(member.trace(), end)) continue;
        if (!agrees(member.in_blank, end)) member.in_blank = member.in_label;
        if (!agrees(member.in_label, end)) member.in_label = member.in_blank;
        next_members_.push_back(member);
      }
      replace_members();
    }
    settled_.push_back(end.word.span(word_at(end.prefix)));
    settled_prefix_ = end.prefix;
  }
}

/// Keeps what leads from the last settled word, which becomes the root, to the members.
void WordSearch::forget_unused_history() {
  constexpr int32_t kUsed = -2;
  std::vector<int32_t> new_prefix(tree_.size(), kNone);
  std::vector<int32_t> new_end(word_ends_.size(), kNone);
  new_prefix[settled_prefix_] = 0;
  for (const Member& member : members_) {
    for (int32_t at = member.prefix; new_prefix[at] == kNone; at = tree_[at].parent) {
      new_prefix[at] = kUsed;
    }
    for (int32_t at : {member.in_blank.last_word_end, member.in_label.last_word_end}) {
      for (; at != kNone && new_end[at] == kNone && word_ends_[at].prefix > settled_prefix_;
           at = word_ends_[at].previous) {
        new_end[at] = kUsed;
      }
    }
  }

  kernels::PrefixTree tree(nullptr, tree_.size());
  const size_t scorers = options_.scorers.size();
  for (int32_t old = settled_prefix_; old < tree_.size(); ++old) {
    if (new_prefix[old] == kNone) continue;
    if (old != settled_prefix_) {
      new_prefix[old] = tree.child(new_prefix[tree_[old].parent], tree_[old].label);
    }
    const int32_t prefix = new_prefix[old];
    tree[prefix].member = tree_[old].member;
    facts_[prefix] = {.score = facts_[old].score, .length = facts_[old].length};
    for (size_t k = 0; k < scorers; ++k) states_[prefix * scorers + k] = state(old, k);
  }
  tree_ = std::move(tree);
  facts_.resize(tree_.size());
  states_.resize(tree_.size() * scorers);
  settled_prefix_ = 0;

  const auto moved_end = [&](int32_t old) { return old != kNone ? new_end[old] : kNone; };
  int32_t end_count = 0;
  for (size_t old = 0; old < new_end.size(); ++old) {
    if (new_end[old] == kNone) continue;
    const WordEnd end = word_ends_[old];
    new_end[old] = end_count++;
    word_ends_[new_end[old]] = {end.word, new_prefix[end.prefix], moved_end(end.previous)};
  }
  word_ends_.resize(end_count);
  for (Member& member : members_) {
    member.prefix = new_prefix[member.prefix];
    member.in_blank.last_word_end = moved_end(member.in_blank.last_word_end);
    member.in_label.last_word_end = moved_end(member.in_label.last_word_end);
  }
  history_size_kept_ = history_size();
}

}  // namespace runnel::decoding::internal
