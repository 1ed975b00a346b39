// CTC on float logits of shape (frames, batch, classes), with an integer length for each item.
// Items are shared between threads. The loss and the beam search take the last class as the blank.
#pragma once

#include "runnel/core/device.h"
#include "runnel/core/error.h"

namespace runnel::kernels {

/// The shape of the logits, with all that the lengths add to it. Throws if the two disagree.
Shape ctc_logits_shape(const Shape& logits, const Shape& lengths);

/// Throws unless the logits are not empty and each item has a length that they cover. TensorFlow's
/// ops differ in the `code` that they give for the lengths.
void check_ctc_inputs(const Tensor& logits, const Tensor& lengths, absl::StatusCode code);

struct CtcLossSettings {
  bool collapse_repeated = false;
  bool merge_repeated = true;
  bool ignore_longer_outputs = false;
};

struct CtcLoss {
  Tensor loss;      // Infinite for an item that cannot be aligned.
  Tensor gradient;  // Of each item's loss, by its logits.
};

/// Takes the labels as the indices and values of a sparse matrix.
CtcLoss ctc_loss(const Device& device, const Tensor& logits, const Tensor& label_indices,
                 const Tensor& label_values, const Tensor& lengths, CtcLossSettings settings);

/// A decoder's results.
struct CtcPaths {
  Tensor labels;  // int32 of shape (batch, paths, frames). Each path fills the start of its row.
  Tensor counts;  // int32 of shape (batch, paths): the number of labels in each.
  Tensor scores;  // Of shape (batch, paths).
};

/// Throws unless `blank` is one of the classes, counted from the end if negative, or their number
/// is unknown.
void check_blank(int64_t blank, int64_t classes);

CtcPaths ctc_greedy_search(const Device& device, const Tensor& logits, const Tensor& lengths,
                           int64_t blank, bool merge_repeated);

struct BeamSettings {
  int64_t width = 100;
  int64_t paths = 1;
  bool merge_repeated = false;
  bool textbook = false;
};

void check_beam_settings(const BeamSettings& settings);

CtcPaths ctc_beam_search(const Device& device, const Tensor& logits, const Tensor& lengths,
                         const BeamSettings& settings);

/// One path of every item, as the parts of a sparse matrix of int64.
struct SparseLabels {
  Tensor indices, values, dense_shape;
};

SparseLabels sparse_labels(const Device& device, const CtcPaths& paths, int64_t path);

}  // namespace runnel::kernels
