// Pieces of neural networks. Classes and channels lie along the last axis.
#pragma once

#include "runnel/core/operand.h"
#include "runnel/ops/math/reductions.h"

namespace runnel {

/// Adds a vector along the last axis, whose size it must have.
Value bias_add(const Operand& x, const Operand& bias);

Value softmax(const Operand& logits);
Value log_softmax(const Operand& logits);

// Each of these gives one loss for each example.

/// `labels` holds a distribution over the classes. As in TensorFlow, the gradient by the logits is
/// softmax minus labels, even if the labels do not sum to 1.
Value softmax_cross_entropy_with_logits(const Operand& labels, const Operand& logits);
/// `labels` holds class numbers. One that is out of range fails the run.
Value sparse_softmax_cross_entropy_with_logits(const Operand& labels, const Operand& logits);
/// Each element is an example of its own.
Value sigmoid_cross_entropy_with_logits(const Operand& labels, const Operand& logits);

/// sum(x * x) / 2.
Value l2_loss(const Operand& x);

struct Moments {
  Value mean;
  Value variance;
};

/// The mean and the variance over `axes`. With `keepdims`, both broadcast to `x`.
Moments moments(const Operand& x, const Operand& axes, ReduceOptions options = {});

/// (x - mean) / sqrt(variance + epsilon) * scale + offset, with broadcasting.
Value batch_normalization(const Operand& x, const Operand& mean, const Operand& variance,
                          const Operand& offset, const Operand& scale, double epsilon);

}  // namespace runnel
