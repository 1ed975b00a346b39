// Forced alignment: the Viterbi algorithm on a lattice of all the ways to spell a text.
#include "absl/algorithm/container.h"
#include "runnel/decode/frames.h"

namespace runnel::decoding {
namespace internal {
namespace {

constexpr int64_t kMostCells = int64_t{1} << 31;  // Frames times states. Each takes a byte.

/// One label at one place in the text, or the blank between two.
struct State {
  int32_t label;
  int32_t word;                 // kNone for blanks and separators.
  std::vector<int32_t> before;  // The states that may come in the frame before, itself first.
};

static_assert(kMostTokenBytes + 3 <= 256, "A byte must be able to name any state in `before`.");

struct Lattice {
  std::vector<State> states;
  std::vector<int32_t> ends;  // The states in which the text is complete.

  int32_t add(int32_t label, int32_t word, const std::vector<int32_t>& before) {
    const auto number = static_cast<int32_t>(states.size());
    State state = {label, word, {number}};
    absl::c_copy_if(before, std::back_inserter(state.before),
                    [&](int32_t other) { return states[other].label != label; });
    states.push_back(std::move(state));
    return number;
  }
};

Lattice make_lattice(const Labels& labels, const std::vector<std::string_view>& words) {
  Lattice lattice;
  lattice.ends = {lattice.add(labels.blank, kNone, {})};
  for (int32_t word = 0; word < std::ssize(words); ++word) {
    const bool has_mark = labels.has_pieces || (word > 0 && labels.marks_words());
    const std::string text = std::string(has_mark ? " " : "").append(words[word]);
    std::vector<std::vector<int32_t>> ending_at(text.size() + 1);
    ending_at[0] = lattice.ends;
    const auto add_blank = [&](std::vector<int32_t>& ends) {
      if (lattice.states[ends.back()].label == labels.blank) return;
      ends.push_back(lattice.add(labels.blank, kNone, ends));
    };
    for (const auto [from, to, label] : labels.matches(text)) {
      add_blank(ending_at[from]);
      const int32_t owner = label != labels.separator ? word : kNone;
      ending_at[to].push_back(lattice.add(label, owner, ending_at[from]));
    }
    if (ending_at.back().empty()) fail("The alphabet cannot write ", in_quotes(words[word]), ".");
    add_blank(ending_at.back());
    lattice.ends = ending_at.back();
  }
  return lattice;
}

/// The state of each frame on the likeliest path.
std::vector<int32_t> best_path(const Lattice& lattice, const Frames& frames) {
  const int64_t count = std::ssize(lattice.states);
  if (frames.size() > kMostCells / count) {
    fail_with(absl::StatusCode::kResourceExhausted, "Cannot align ", frames.size(), " frames with ",
              count, " labels and blanks: the limit on their product is ", kMostCells, ".");
  }
  std::vector<uint8_t> choices(frames.size() * count);
  std::vector<double> scores(count, kLogZero);
  std::vector<double> emissions;
  const auto is_worse = [&](int32_t a, int32_t b) { return scores[a] < scores[b]; };
  scores[0] = 0;
  for (int64_t t = 0; t < frames.size(); ++t) {
    frames.read(t, 0, t, emissions);
    // Last first, so that the states before each one still hold the previous frame's scores.
    for (int64_t i = count - 1; i >= 0; --i) {
      const State& state = lattice.states[i];
      const auto best = absl::c_max_element(state.before, is_worse);
      choices[t * count + i] = static_cast<uint8_t>(best - state.before.begin());
      scores[i] = scores[*best] + emissions[state.label];
    }
  }
  int32_t at = *absl::c_max_element(lattice.ends, is_worse);
  if (scores[at] == kLogZero) {
    fail("The text does not fit in ", frames.size(),
         " frames. Each label needs a frame, and so does a blank between equal ones.");
  }
  std::vector<int32_t> path(frames.size());
  for (int64_t t = frames.size() - 1; t >= 0; --t) {
    path[t] = at;
    at = lattice.states[at].before[choices[t * count + at]];
  }
  return path;
}

}  // namespace
}  // namespace internal

Alignment align(const Tensor& logits, const Alphabet& alphabet, std::string_view text,
                const WarningHandler& on_warning) {
  const internal::Labels& labels = internal::Labels::of(alphabet);
  const internal::Frames frames(logits, labels);
  frames.require_one_item();
  frames.warn_of_probabilities(on_warning);
  const std::vector<std::string_view> words = internal::split_words(text);
  const internal::Lattice lattice = internal::make_lattice(labels, words);
  const std::vector<int32_t> path = internal::best_path(lattice, frames);

  Alignment result;
  Transcript& transcript = result.transcript;
  internal::Emitted label;
  internal::Emitted word;
  std::vector<double> emissions;
  for (int64_t t = 0; t < frames.size(); ++t) {
    const internal::State& state = lattice.states[path[t]];
    frames.read(t, 0, t, emissions);
    transcript.score += emissions[state.label];
    if (state.label == labels.blank) continue;
    label.add(t, emissions[state.label]);
    if (t + 1 == frames.size() || path[t + 1] != path[t]) {
      result.labels.push_back(std::exchange(label, {}).span(labels.tokens[state.label]));
    }
    if (state.word == internal::kNone) continue;
    if (state.word == std::ssize(transcript.words)) {
      transcript.words.emplace_back();
      transcript.text.append(state.word > 0 ? " " : "").append(words[state.word]);
      word = {};
    }
    word.add(t, emissions[state.label]);
    transcript.words.back() = word.span(words[state.word]);
  }
  return result;
}

}  // namespace runnel::decoding
