// Connectionist temporal classification: training and decoding sequences of labels that are not
// aligned with their frames.
//
// All three ops take `logits` of shape (frames, batch, classes) and `sequence_length`, the number
// of frames that each item uses. Log-probabilities serve as logits too, but probabilities do not.
// One class is the blank: `blank_index`, counted from the end if negative. Labels are the numbers
// of the other classes, as a SparseTensor of shape (batch, longest).
#pragma once

#include <vector>

#include "runnel/core/operand.h"

namespace runnel {

struct CtcLossOptions {
  int64_t blank_index = -1;
  /// Merges equal neighbours in the labels first.
  bool preprocess_collapse_repeated = false;
  /// Whether a label may last for several frames, as in standard CTC.
  bool ctc_merge_repeated = true;
  /// An item with more labels than frames has a loss and a gradient of zero, and is not an error.
  bool ignore_longer_outputs_than_inputs = false;
  /// The same for every item that cannot be aligned, with no warning.
  bool zero_infinity = false;
  /// Makes the labels a dense matrix of shape (batch, longest). This vector says how many of each
  /// row count; the rest is padding, with any values.
  Value label_length = {};
};

/// Minus the log of the probability of each item's labels: a vector. An item may have no labels,
/// and blanks at the end of its labels are padding. If it has frames for its labels but not for the
/// blanks between equal ones, its loss is infinite and a warning names it.
///
/// It has a gradient by `logits`. Asking for a second derivative is an error.
Value ctc_loss(const Operand& labels, const Operand& logits, const Operand& sequence_length,
               CtcLossOptions options = {});

struct CtcGreedyOptions {
  int64_t blank_index = -1;
  /// Merges neighbouring frames of one class, as in standard CTC. False only drops the blanks.
  bool merge_repeated = true;
};

struct CtcGreedyResult {
  /// Sparse int64 labels.
  Value decoded;
  /// Minus the sum of the chosen logits, which are not normalised. Its shape is (batch, 1).
  Value neg_sum_logits;
};

/// Takes the likeliest class of each frame, and the first of equals.
CtcGreedyResult ctc_greedy_decoder(const Operand& logits, const Operand& sequence_length,
                                   CtcGreedyOptions options = {});

struct CtcBeamSearchOptions {
  int64_t beam_width = 100;
  int64_t top_paths = 1;
  int64_t blank_index = -1;
  /// Merges equal neighbours in the results, even where a blank parted them: "all" becomes "al".
  /// False is standard CTC.
  bool merge_repeated = false;
  /// Keeps the best `beam_width` of all candidates in each frame. By default, as in TensorFlow,
  /// some prefixes that leave the beam during a frame are not extended, which can lose a path.
  bool textbook = false;
};

struct CtcBeamSearchResult {
  /// Sparse int64 labels for each of the top paths, the best first.
  std::vector<Value> decoded;
  /// The log of the probability of each path's alignments that stayed in the beam. Its shape is
  /// (batch, top_paths).
  Value log_probability;
};

/// Finds the likeliest labellings by prefix search. A run fails if an item has fewer than
/// `top_paths` of them.
CtcBeamSearchResult ctc_beam_search_decoder(const Operand& logits, const Operand& sequence_length,
                                            CtcBeamSearchOptions options = {});

}  // namespace runnel
