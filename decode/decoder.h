// CTC decoding into words, on tensors and with no graph. docs/decoding.md teaches it.
//
// Logits are float32 or float64, with time as the first axis and classes as the last.
// Log-probabilities serve too, but probabilities do not, and get a warning. Mistakes throw `Error`.
#pragma once

#include "runnel/core/tensor.h"
#include "runnel/core/warnings.h"
#include "runnel/decode/scorer.h"

namespace runnel::decoding {
namespace internal {
class WordSearch;
}

/// A word or a label, in the likeliest alignment of its text.
struct Span {
  std::string text;
  /// Frames, counted from the start of the stream. Both belong to it.
  int64_t first = 0;
  int64_t last = 0;
  /// The geometric mean of its labels' probabilities, over the frames that emit them.
  double confidence = 0;

  friend bool operator==(const Span&, const Span&) = default;
};

struct Transcript {
  std::string text;
  /// The natural log of the probability of the text's alignments that stayed in the beam, plus what
  /// the scorers gave.
  double score = 0;
  std::vector<Span> words;

  friend bool operator==(const Transcript&, const Transcript&) = default;
};

struct DecoderOptions {
  /// Their scores add up. With none, any text is allowed.
  std::vector<std::shared_ptr<const Scorer>> scorers = {};
  int64_t beam_width = 100;
  /// The most transcripts to give at the end.
  int64_t top_paths = 1;
  /// A text whose score is this far below the best leaves the beam. It may be infinite.
  double beam_margin = 25;
  /// A word of the best text is settled once it is this many frames old, and texts that disagree
  /// with it leave the beam.
  int64_t max_delay = 1000;
  WarningHandler on_warning = log_warning;
};

/// Decodes one stream. How its frames are cut into chunks makes no difference. Its memory is
/// bounded, so long as the settled words are taken.
class Decoder {
 public:
  explicit Decoder(Alphabet alphabet, DecoderOptions options = {});
  Decoder(Decoder&& other) noexcept;
  Decoder& operator=(Decoder&& other) noexcept;
  ~Decoder();

  /// Takes the next frames, of shape (frames, classes) or (frames, 1, classes). A frame with a NaN
  /// is refused, once those before it have been taken.
  void add(const Tensor& logits);

  /// The best text so far. Its last word may be unfinished.
  Transcript best() const;
  /// The first words of `best`, which can no longer change.
  const std::vector<Span>& settled() const;
  /// Removes them: later transcripts leave them out, though their scores still count.
  std::vector<Span> take_settled();

  /// Ends the stream, and is ready for a new one. Gives from 1 to `top_paths` different texts, the
  /// best first. If every text is inside a word that cannot end, gives the best without that word.
  std::vector<Transcript> finish();

 private:
  std::unique_ptr<internal::WordSearch> search_;
};

struct BatchOptions {
  /// The number of frames that each item uses. By default, all.
  std::vector<int64_t> lengths = {};
  /// By default, one for each core. Results do not depend on it.
  int threads = 0;
};

/// What a `Decoder` gives for each item of logits of shape (frames, batch, classes), or for the one
/// item of (frames, classes).
std::vector<std::vector<Transcript>> decode(const Tensor& logits, const Alphabet& alphabet,
                                            const DecoderOptions& options = {},
                                            const BatchOptions& batch = {});

struct Alignment {
  /// Its score is the natural log of this one alignment's probability.
  Transcript transcript;
  /// Each has its token as its text. Separators are among them.
  std::vector<Span> labels;
};

/// The likeliest way for one item's frames to spell a known text, with one separator between words.
/// Of word pieces, it takes those that fit best. Throws if there is no way.
Alignment align(const Tensor& logits, const Alphabet& alphabet, std::string_view text,
                const WarningHandler& on_warning = log_warning);

}  // namespace runnel::decoding
