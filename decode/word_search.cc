#include "runnel/decode/word_search.h"

#include "absl/algorithm/container.h"

namespace runnel::decoding::internal {
namespace {

constexpr double kMostWidth = 1e6;
constexpr int32_t kMostWordLabels = 1000;
// Words are settled at fixed frames, so that chunks make no difference.
constexpr int64_t kSettlingPeriod = 16;
constexpr size_t kLeastHistoryToForget = 8192;

}  // namespace

WordSearch::WordSearch(Alphabet alphabet, DecoderOptions options)
    : alphabet_(std::move(alphabet)),
      labels_(Labels::of(alphabet_)),
      options_(std::move(options)),
      classes_(alphabet_.classes()),
      facts_(1) {
  require_within("beam_width", static_cast<double>(options_.beam_width), 1, kMostWidth);
  require_within("top_paths", static_cast<double>(options_.top_paths), 1, kMostWidth);
  require_within("max_delay", static_cast<double>(options_.max_delay), 0, -kLogZero);
  require_within("beam_margin", options_.beam_margin, 0, -kLogZero);
  for (const auto& scorer : options_.scorers) {
    if (scorer == nullptr) fail("A scorer is null.");
    if (lexicon_ == nullptr) {
      lexicon_ = dynamic_cast<const LexiconScorer*>(scorer.get());
      lexicon_index_ = states_.size();
    }
    states_.push_back(scorer->start());
    max_label_score_ += std::max(scorer->max_label_score(), 0.0);
  }
  members_.push_back({0, labels_.separator, {0, kLogZero, 0}, {}, {}});
  members_[0].in_blank.score = 0;
  tree_[0].member = 0;
}

void WordSearch::add(const Frames& frames, int64_t item, int64_t length) {
  for (int64_t t = 0; t < length; ++t) {
    frames.read(t, item, frame_, emissions_);
    update_members();
    find_sources(threshold_ - likeliest_word_start());
    extend_members();
    form_next_beam();
    if (++frame_ % kSettlingPeriod != 0) continue;
    settle_words();
    if (history_size() > 2 * history_size_kept_ + kLeastHistoryToForget) forget_unused_history();
  }
}

int32_t WordSearch::parent_member(const Member& member) const {
  const int32_t parent = tree_[member.prefix].parent;
  if (parent == kNone) return kNone;
  return tree_[is_word_end(parent) ? tree_[parent].parent : parent].member;
}

/// Makes each member a candidate.
void WordSearch::update_members() {
  candidates_.clear();
  masses_.clear();
  double best = kLogZero;
  double worst = -kLogZero;
  for (int32_t i = 0; i < std::ssize(members_); ++i) {
    const Member& member = members_[i];
    double in_label = member.label == labels_.separator ? member.mass.total : member.mass.in_label;
    if (const int32_t parent = parent_member(member); parent != kNone) {
      in_label = log_add(in_label, members_[parent].mass_before(member.label));
    }
    in_label = member.label != kNone ? in_label + emissions_[member.label] : kLogZero;
    const double in_blank = member.mass.total + emissions_[labels_.blank];
    masses_.push_back({in_blank, in_label, log_add(in_blank, in_label)});
    const double score = masses_.back().total + facts_[member.prefix].score;
    candidates_.push_back({score, i, kNone, kNone, 0});
    best = std::max(best, score);
    worst = std::min(worst, score);
  }
  threshold_ = best - options_.beam_margin;
  if (std::ssize(members_) == options_.beam_width) threshold_ = std::max(threshold_, worst);
}

double WordSearch::likeliest_word_start() const {
  double best = labels_.marks_words() ? kLogZero : 0;
  for (int32_t label = 0; label < classes_; ++label) {
    const Labels::Role role = labels_.roles[label];
    if (role == Labels::Role::blank || role == Labels::Role::continues_word) continue;
    best = std::max(best, emissions_[label]);
  }
  return best + max_label_score_;
}

/// Leaves out the ends of words that are known to score less than `least`.
void WordSearch::find_sources(double least) {
  const bool has_bound = lexicon_ != nullptr && options_.scorers.size() == 1;
  word_starts_.clear();
  word_insides_.clear();
  for (int32_t i = 0; i < std::ssize(members_); ++i) {
    const Member& member = members_[i];
    const int32_t length = facts_[member.prefix].length;
    const Source own = {score(member), i, member.prefix};
    if (length < kMostWordLabels && (length > 0 || labels_.marks_words())) {
      word_insides_.push_back(own);
    }
    if (length == 0) word_starts_.push_back(own);
    const double bound = has_bound ? lexicon_->max_word_score(state(member.prefix, 0)) : -kLogZero;
    if (own.score + bound < least) continue;
    try_word_ends(member.prefix);
    for (int32_t at = tree_[member.prefix].first_child; at != kNone; at = tree_[at].next_sibling) {
      if (is_word_end(at)) word_starts_.push_back({member.mass.total + facts_[at].score, i, at});
    }
  }
}

/// Gives a prefix a child for each word that the scorers let it end as.
void WordSearch::try_word_ends(int32_t prefix) {
  if (facts_[prefix].length == 0 || facts_[prefix].has_tried_ends) return;
  const auto try_word = [&](int32_t label, std::string_view word) {
    steps_.clear();
    for (size_t k = 0; k < options_.scorers.size(); ++k) {
      steps_.push_back(options_.scorers[k]->end_word(state(prefix, k), word));
      if (!(steps_.back().score > kLogZero)) return;
    }
    add_prefix(prefix, label, steps_.data());
  };
  const auto words =
      lexicon_ ? lexicon_->words_at(state(prefix, lexicon_index_)) : std::span<const int32_t>();
  for (const int32_t word : words) try_word(classes_ + 1 + word, lexicon_->text(word));
  if (words.empty() && (lexicon_ == nullptr || lexicon_->admits_unknown_words())) {
    try_word(classes_, options_.scorers.empty() ? "" : unfinished_word(prefix));
  }
  facts_[prefix].has_tried_ends = true;
}

/// Tries the likeliest labels first, which raises the threshold soonest.
void WordSearch::extend_members() {
  double best = kLogZero;
  for (const Source& source : word_starts_) best = std::max(best, source.score);
  for (const Source& source : word_insides_) best = std::max(best, source.score);
  hopeful_labels_.clear();
  for (int32_t label = 0; label < classes_; ++label) {
    if (labels_.roles[label] == Labels::Role::blank) continue;
    if (best + emissions_[label] + max_label_score_ > threshold_) hopeful_labels_.push_back(label);
  }
  absl::c_sort(hopeful_labels_,
               [&](int32_t a, int32_t b) { return emissions_[a] > emissions_[b]; });

  steps_.clear();
  for (const int32_t label : hopeful_labels_) {
    const bool continues = labels_.roles[label] == Labels::Role::continues_word;
    // Where the alphabet marks no words, any label may start one.
    if (continues && has_spaces()) extend(word_insides_, label);
    if (!continues || !labels_.marks_words()) extend(word_starts_, label);
    if (2 * std::ssize(candidates_) > 3 * options_.beam_width) keep_best_candidates();
  }
}

/// Labels get less likely and the threshold rises, so a source that is too weak is removed.
void WordSearch::extend(std::vector<Source>& sources, int32_t label) {
  const double emission = emissions_[label];
  const double least = threshold_ - emission - max_label_score_;
  size_t kept = 0;
  for (const Source& source : sources) {
    sources[kept] = source;
    kept += source.score > least ? 1 : 0;
  }
  sources.resize(kept);

  const bool is_separator = label == labels_.separator;
  for (const Source& source : sources) {
    const Member& member = members_[source.member];
    if (is_separator && member.label == label) continue;
    const auto first_step = static_cast<int32_t>(steps_.size());
    double score = member.mass_before(label) + emission + facts_[source.prefix].score;
    for (size_t k = 0; k < options_.scorers.size(); ++k) {
      const Scorer::State before = state(source.prefix, k);
      steps_.push_back(is_separator ? Scorer::Step{before, 0}
                                    : options_.scorers[k]->add_label(before, label));
      score += steps_.back().score;
    }
    // A child that is a member has this term in its own mass.
    const auto is_member = [&](int32_t at) { return at != kNone && tree_[at].member != kNone; };
    if (score > threshold_ && !is_member(tree_.find(source.prefix, label))) {
      candidates_.push_back({score, source.member, source.prefix, label, first_step});
      threshold_ = std::max(threshold_, score - options_.beam_margin);
    } else {
      steps_.resize(first_step);
    }
  }
}

void WordSearch::keep_best_candidates() {
  std::erase_if(candidates_, [&](const Candidate& each) { return each.score < threshold_; });
  if (std::ssize(candidates_) <= options_.beam_width) return;
  absl::c_nth_element(candidates_, candidates_.begin() + options_.beam_width - 1,
                      [](const Candidate& a, const Candidate& b) { return a.score > b.score; });
  candidates_.resize(options_.beam_width);
  threshold_ = candidates_.back().score;
}

void WordSearch::form_next_beam() {
  keep_best_candidates();
  next_members_.resize(candidates_.size());
  for (size_t i = 0; i < candidates_.size(); ++i) {
    const auto [score, from, parent, label, first_step] = candidates_[i];
    const Member& old = members_[from];
    Member& next = next_members_[i];
    if (label != kNone) {
      const double mass = old.mass_before(label) + emissions_[label];
      next.prefix = add_prefix(parent, label, steps_.data() + first_step);
      next.label = label;
      next.mass = {kLogZero, mass, mass};
      next.in_blank.score = kLogZero;
      next.in_blank.last_word_end = kNone;
      follow(old, parent, label, next.in_label);
      continue;
    }
    next.prefix = old.prefix;
    next.label = old.label;
    next.mass = masses_[from];
    next.in_blank = old.trace();
    next.in_blank.score += emissions_[labels_.blank];
    const Trace& own = old.label == labels_.separator ? old.trace() : old.in_label;
    const int32_t above = parent_member(old);
    if (old.label == kNone) {
      next.in_label = {};
    } else if (above != kNone && members_[above].trace_before(old.label).score > own.score) {
      follow(members_[above], tree_[old.prefix].parent, old.label, next.in_label);
    } else {
      next.in_label = own;
      emit(old.label, next.in_label);
    }
  }
  replace_members();
}

void WordSearch::replace_members() {
  for (const Member& member : members_) tree_[member.prefix].member = kNone;
  members_.swap(next_members_);
  for (int32_t i = 0; i < std::ssize(members_); ++i) tree_[members_[i].prefix].member = i;
}

/// Makes `trace` a member's trace with a new label, which follows the prefix `parent`.
void WordSearch::follow(const Member& member, int32_t parent, int32_t label, Trace& trace) {
  trace = member.trace_before(label);
  if (parent != member.prefix) {
    word_ends_.push_back({std::exchange(trace.word, {}), parent, trace.last_word_end});
    trace.last_word_end = static_cast<int32_t>(word_ends_.size() - 1);
  }
  emit(label, trace);
}

void WordSearch::emit(int32_t label, Trace& trace) const {
  trace.score += emissions_[label];
  if (label != labels_.separator) trace.word.add(frame_, emissions_[label]);
}

int32_t WordSearch::add_prefix(int32_t parent, int32_t label, const Scorer::Step* steps) {
  const int32_t prefix = tree_.child(parent, label);
  if (prefix < std::ssize(facts_)) return prefix;
  const bool is_in_word = label < classes_ && label != labels_.separator;
  Facts facts = {.score = facts_[parent].score,
                 .length = is_in_word ? facts_[parent].length + 1 : 0};
  for (const Scorer::Step& step : std::span(steps, options_.scorers.size())) {
    facts.score += step.score;
    states_.push_back(step.state);
  }
  if (!std::isfinite(facts.score)) fail("A scorer gave a score of ", facts.score, ".");
  facts_.push_back(facts);
  return prefix;
}

}  // namespace runnel::decoding::internal
