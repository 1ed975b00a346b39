// What the search and the alignment share: logits as log-probabilities, and spans of frames.
#pragma once

#include <cmath>
#include <limits>

#include "runnel/decode/decoder.h"
#include "runnel/decode/labels.h"

namespace runnel::decoding::internal {

inline constexpr double kLogZero = -std::numeric_limits<double>::infinity();
/// The limit on weights, bonuses and penalties.
inline constexpr double kMostScore = 1e6;

inline double log_add(double a, double b) {
  const double top = std::max(a, b);
  const double gap = std::min(a, b) - top;  // NaN for two logs of zero.
  // Single precision is faster, and is enough for a term that is at most log 2.
  return gap > -17 ? top + std::log(1 + std::exp(static_cast<float>(gap))) : top;
}

void require_within(const char* name, double value, double least, double most);

/// The frames that have emitted a label, or a word's labels.
struct Emitted {
  void add(int64_t frame, double log_probability) {
    if (count++ == 0) first = frame;
    last = frame;
    log_sum += log_probability;
  }
  Span span(std::string_view text) const {
    return {std::string(text), first, last, std::exp(log_sum / static_cast<double>(count))};
  }

  int64_t first = 0;
  int64_t last = 0;
  int64_t count = 0;
  double log_sum = 0;
};

/// A view of logits of shape (frames, batch, classes) or (frames, classes).
class Frames {
 public:
  Frames(const Tensor& logits, const Labels& labels);

  int64_t size() const { return logits_.dim(0); }
  int64_t batch() const { return logits_.rank() == 3 ? logits_.dim(1) : 1; }
  void require_one_item() const;

  /// Gives the log-softmax of a frame, in which control tokens count as the blank. It is never
  /// below -10,000, so that some text is always possible. Errors call the frame `number`.
  void read(int64_t frame, int64_t item, int64_t number, std::vector<double>& emissions) const;
  /// Judges by the first frame.
  void warn_of_probabilities(const WarningHandler& handler) const;

 private:
  void copy(int64_t frame, int64_t item, std::vector<double>& values) const;

  const Tensor& logits_;
  const Labels& labels_;
};

}  // namespace runnel::decoding::internal
