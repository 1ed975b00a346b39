// Prefix beam search, with TensorFlow's results.
//
// In each frame the members of the beam are updated, and then extended in turn, the best first and
// each by its labels in rising order. A child that beats the lowest score enters at once and evicts
// that one. The order matters for one reason: TensorFlow does not extend a member that was already
// evicted when its parent tried it as a child. The textbook search does.
//
// One difference is deliberate. TensorFlow takes a member whose new total is minus infinity for one
// that has left the beam, and so loses alignments in a frame whose blank is impossible.
#include <array>
#include <cmath>
#include <numeric>

#include "runnel/core/access.h"
#include "runnel/core/allocator.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/ctc/ctc.h"
#include "runnel/kernels/ctc/prefix_tree.h"
#include "runnel/kernels/pacer.h"
#include "runnel/kernels/simd/log_space.h"

namespace runnel::kernels {
namespace {

constexpr int32_t kNone = PrefixTree::kNone;

template <class T>
using Array = std::vector<T, internal::Pooled<T>>;

template <class T>
Array<T> make_array(const Device& device, int64_t size) {
  return Array<T>(size, internal::Pooled<T>(Access::allocator(device)));
}

/// A prefix in the beam, with the log-probabilities of its alignments by how they end.
template <class T>
struct Member {
  int32_t prefix;
  int32_t label;
  T total;
  T in_blank;
  T in_label;
};

/// The relations of a member within one frame.
struct Family {
  int32_t parent;
  int32_t first_child;
  int32_t next_sibling;
  bool was_extended;
  int64_t evicted_at;  // The trial that evicted it: see `trial_number`.
};

/// A contender for the next beam: a member itself if `label` is kNone, and otherwise its child.
template <class T>
struct Candidate {
  T total;
  int32_t member;
  int32_t label;
};

int64_t trial_number(int32_t member, int32_t label) { return int64_t{member} << 32 | label; }

/// How many labellings fit in `frames`, or `limit` if that is less.
int64_t count_labellings(int64_t labels, int64_t frames, int64_t limit) {
  int64_t count = 1;
  for (int64_t t = 0; t < frames && count < limit; ++t) count = count * labels + 1;
  return std::min(count, limit);
}

template <class T>
class BeamSearch {
 public:
  /// `width` is at most the number of labellings, so that memory follows the work.
  BeamSearch(const Device& device, int64_t frames, int32_t classes, int32_t width, bool textbook)
      : device_(device),
        blank_(classes - 1),
        width_(width),
        textbook_(textbook),
        prefixes_(Access::allocator(device), frames * width + 1),
        members_(make_array<Member<T>>(device, width)),
        next_members_(make_array<Member<T>>(device, width)),
        families_(make_array<Family>(device, width)),
        candidates_(make_array<Candidate<T>>(device, width + 1)),
        sorted_(candidates_),
        in_blank_(make_array<T>(device, whole_lanes<T>(width))),
        in_label_(in_blank_),
        scratch_(make_array<T>(device, whole_lanes<T>(std::max(width, classes)))),
        emissions_(make_array<T>(device, classes)),
        labels_(make_array<int32_t>(device, classes)) {
    prefixes_[0].member = 0;
    members_[0] = {.prefix = 0, .label = kNone, .total = 0, .in_blank = 0, .in_label = kLogZero<T>};
  }

  /// Takes in a frame. If it has no softmax, the beam stays as it is and this returns false.
  bool step(const T* logits) {
    device_.stop_if_interrupted();
    const auto [top, sum] = math_.softmax(logits, scratch_.data(), blank_ + 1);
    if (std::isnan(sum)) return false;
    const T log_sum = top + std::log(static_cast<T>(sum));
    for (int32_t k = 0; k < blank_; ++k) emissions_[k] = logits[k] - log_sum;
    find_families();
    update_members(logits[blank_], log_sum);
    extend_members();
    form_next_beam();
    return true;
  }

  /// The members are sorted, the best first.
  int32_t size() const { return size_; }
  T score(int64_t member) const { return members_[member].total; }

  /// Writes a member's labels, and returns their number.
  int32_t spell(int64_t member, bool merge_repeated, int32_t* labels) const {
    int32_t* end = labels;
    for (int32_t at = members_[member].prefix; at != 0; at = prefixes_[at].parent) {
      *end++ = prefixes_[at].label;
    }
    std::reverse(labels, end);
    return (merge_repeated ? std::unique(labels, end) : end) - labels;
  }

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  static constexpr int32_t kMostToRank = 512;

  /// The part of a member's probability that `label` can follow as a new label.
  static T before_label(const Member<T>& member, int32_t label) {
    return label == member.label ? member.in_blank : member.total;
  }

  void find_families() {
    std::fill_n(families_.begin(), size_, Family{kNone, kNone, kNone, false, kNever});
    for (int32_t i = 0; i < size_; ++i) {
      const int32_t above = prefixes_[members_[i].prefix].parent;
      const int32_t parent = above != kNone ? prefixes_[above].member : kNone;
      if (parent == kNone) continue;
      families_[i].parent = parent;
      families_[i].next_sibling = std::exchange(families_[parent].first_child, i);
    }
  }

  /// Makes each member a candidate. Sums are grouped as in TensorFlow, so that they round alike.
  void update_members(T blank_logit, T log_sum) {
    for (int32_t i = 0; i < size_; ++i) {
      const Member<T>& member = members_[i];
      const int32_t parent = families_[i].parent;
      in_blank_[i] = member.total + blank_logit - log_sum;
      in_label_[i] = member.in_label;
      scratch_[i] = parent != kNone ? before_label(members_[parent], member.label) : kLogZero<T>;
    }
    math_.add(in_label_.data(), scratch_.data(), in_label_.data(), size_);
    for (int32_t i = 0; i < size_; ++i) {
      if (members_[i].label != kNone) in_label_[i] += emissions_[members_[i].label];
    }
    math_.add(in_blank_.data(), in_label_.data(), scratch_.data(), size_);
    // The worst first, which is nearly a heap already.
    for (int32_t i = 0; i < size_; ++i) candidates_[size_ - 1 - i] = {scratch_[i], i, kNone};
    candidate_count_ = size_;
    threshold_ = kLogZero<T>;
    if (candidate_count_ == width_) make_heap();
  }

  void extend_members() {
    // Totals fall and the threshold rises, so a label that fails once is left out from then on.
    int32_t label_count = blank_;
    std::iota(labels_.begin(), labels_.end(), 0);
    Pacer pacer(device_);
    for (int32_t i = 0; i < size_ && label_count > 0; ++i) {
      if (!textbook_ && is_silenced(i)) continue;
      pacer.advance(label_count);
      families_[i].was_extended = true;
      const Member<T> member = members_[i];
      int32_t kept = 0;
      for (int32_t j = 0; j < label_count; ++j) {
        labels_[kept] = labels_[j];
        kept += member.total + emissions_[labels_[j]] > threshold_ ? 1 : 0;
      }
      label_count = kept;
      for (int32_t j = 0; j < label_count; ++j) {
        const int32_t label = labels_[j];
        const T total = before_label(member, label) + emissions_[label];
        // A child that is a member has this term in its own total, so it cannot enter by it.
        if (total > threshold_ && !has_child(i, label)) admit({total, i, label});
      }
    }
  }

  bool is_silenced(int32_t member) const {
    const Family& family = families_[member];
    return family.parent != kNone && families_[family.parent].was_extended &&
           family.evicted_at < trial_number(family.parent, members_[member].label);
  }

  bool has_child(int32_t member, int32_t label) const {
    int32_t child = families_[member].first_child;
    while (child != kNone && members_[child].label != label) child = families_[child].next_sibling;
    return child != kNone;
  }

  void admit(const Candidate<T>& child) {
    if (candidate_count_ < width_) {
      candidates_[candidate_count_++] = child;
      if (candidate_count_ == width_) make_heap();
      return;
    }
    if (const Candidate<T>& lowest = candidates_[0]; lowest.label == kNone) {
      families_[lowest.member].evicted_at = trial_number(child.member, child.label);
    }
    sink(0, child);
    threshold_ = candidates_[0].total;
  }

  /// Once they fill the beam, the candidates are a heap with the lowest on top.
  void make_heap() {
    candidates_[width_].total = -kLogZero<T>;  // Spares `sink` a test for a lone child.
    for (int32_t i = width_ / 2 - 1; i >= 0; --i) sink(i, candidates_[i]);
    threshold_ = candidates_[0].total;
  }

  void sink(int32_t hole, Candidate<T> candidate) {
    for (int32_t below = 2 * hole + 1; below < width_; below = 2 * hole + 1) {
      below += candidates_[below + 1].total < candidates_[below].total ? 1 : 0;
      if (candidates_[below].total >= candidate.total) break;
      candidates_[hole] = candidates_[below];
      hole = below;
    }
    candidates_[hole] = candidate;
  }

  /// Fills `sorted_` with the candidates, the best first.
  void sort_candidates() {
    const int32_t count = candidate_count_;
    if (count > std::min<int64_t>(32 * math_.lanes, kMostToRank)) {
      std::copy_n(candidates_.begin(), count, sorted_.begin());
      return std::sort(
          sorted_.begin(), sorted_.begin() + count,
          [](const Candidate<T>& a, const Candidate<T>& b) { return a.total > b.total; });
    }
    // Counting each one's betters is quadratic, but it is vectorised and has no branch to
    // mispredict.
    std::array<int32_t, kMostToRank> ranks;
    for (int32_t i = 0; i < count; ++i) scratch_[i] = candidates_[i].total;
    math_.count_greater(scratch_.data(), count, ranks.data());
    std::array<int32_t, kMostToRank> ties;
    std::fill_n(ties.begin(), count, 0);
    for (int32_t i = 0; i < count; ++i) sorted_[ranks[i] + ties[ranks[i]]++] = candidates_[i];
  }

  void form_next_beam() {
    sort_candidates();
    for (int32_t i = 0; i < size_; ++i) prefixes_[members_[i].prefix].member = kNone;
    for (int32_t i = 0; i < candidate_count_; ++i) {
      const auto [total, from, label] = sorted_[i];
      const Member<T>& old = members_[from];
      next_members_[i] =
          label == kNone
              ? Member<T>{old.prefix, old.label, total, in_blank_[from], in_label_[from]}
              : Member<T>{prefixes_.child(old.prefix, label), label, total, kLogZero<T>, total};
      prefixes_[next_members_[i].prefix].member = i;
    }
    members_.swap(next_members_);
    size_ = candidate_count_;
  }

  const LogSpace<T>& math_ = simd_kernels<LogSpace<T>>();
  const Device& device_;
  const int32_t blank_;
  const int32_t width_;
  const bool textbook_;

  PrefixTree prefixes_;
  Array<Member<T>> members_;
  Array<Member<T>> next_members_;
  int32_t size_ = 1;

  // The state of one frame.
  Array<Family> families_;
  Array<Candidate<T>> candidates_;
  Array<Candidate<T>> sorted_;
  int32_t candidate_count_ = 0;
  T threshold_ = 0;    // What a child must beat.
  Array<T> in_blank_;  // These two are the members' new values.
  Array<T> in_label_;
  Array<T> scratch_;
  Array<T> emissions_;     // The log-softmax.
  Array<int32_t> labels_;  // Those that may still enter the beam.
};

[[noreturn]] void refuse_paths(int64_t item, int64_t found, int64_t wanted, bool has_nan) {
  fail("Less leaves in the beam search than requested. Batch item ", item, " has ", found,
       found == 1 ? " labelling" : " labellings", ", but top_paths is ", wanted, ".",
       has_nan ? " Its logits are NaN or infinite." : "");
}

template <class T>
void search_item(const Device& device, const Tensor& logits, int64_t item, int64_t length,
                 int32_t width, const BeamSettings& settings, CtcPaths& result) {
  const int64_t classes = logits.dim(2);
  const int64_t stride = logits.dim(1) * classes;
  BeamSearch<T> search(device, length, static_cast<int32_t>(classes), width, settings.textbook);
  bool is_valid = true;
  for (int64_t t = 0; t < length && is_valid; ++t) {
    is_valid = search.step(logits.data<T>() + t * stride + item * classes);
  }
  if (search.size() < settings.paths) refuse_paths(item, search.size(), settings.paths, !is_valid);
  for (int64_t path = 0; path < settings.paths; ++path) {
    const int64_t row = item * settings.paths + path;
    int32_t* const labels = result.labels.mutable_data<int32_t>() + row * logits.dim(0);
    result.counts.mutable_data<int32_t>()[row] =
        search.spell(path, settings.merge_repeated, labels);
    result.scores.mutable_data<T>()[row] =
        is_valid ? search.score(path) : std::numeric_limits<T>::quiet_NaN();
  }
}

}  // namespace

void check_beam_settings(const BeamSettings& settings) {
  if (settings.width < 1 || settings.paths < 1) {
    fail("beam_width and top_paths must be at least 1, but they are ", settings.width, " and ",
         settings.paths, ".");
  }
  if (settings.paths > settings.width) {
    fail("The search requested more paths than the beam width. top_paths is ", settings.paths,
         ", and beam_width is ", settings.width, ".");
  }
}

CtcPaths ctc_beam_search(const Device& device, const Tensor& logits, const Tensor& lengths,
                         const BeamSettings& settings) {
  check_beam_settings(settings);
  check_ctc_inputs(logits, lengths, absl::StatusCode::kFailedPrecondition);
  const int64_t frames = logits.dim(0);
  const int64_t batch = logits.dim(1);
  const int64_t classes = logits.dim(2);
  constexpr int64_t kMostPrefixes = std::numeric_limits<int32_t>::max() / 2;
  const int64_t width =
      count_labellings(classes - 1, frames, std::min(settings.width, kMostPrefixes));
  if (width * frames >= kMostPrefixes) {
    fail_with(absl::StatusCode::kResourceExhausted, "A beam of width ", settings.width,
              " is too wide for ", frames, " frames.");
  }

  const int64_t paths = std::min(settings.paths, width);  // With fewer, every item fails.
  CtcPaths result = {device.allocate(int32, {batch, paths, frames}),
                     device.allocate(int32, {batch, paths}),
                     device.allocate(logits.dtype(), {batch, paths})};
  device.parallel_for(batch, frames * (classes + 100 * width), [&](int64_t first, int64_t last) {
    for (int64_t item = first; item < last; ++item) {
      const int64_t length = std::max<int64_t>(index_at(lengths, item), 0);
      dispatch_float(logits.dtype(), [&]<class T>() {
        search_item<T>(device, logits, item, length, static_cast<int32_t>(width), settings, result);
      });
    }
  });
  return result;
}

}  // namespace runnel::kernels
