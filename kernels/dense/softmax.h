// Softmax along the last axis of float tensors, and the losses built on it. Each reuses the logits'
// memory if nothing else holds it.
#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

Tensor softmax(const Device& device, Tensor logits);
Tensor log_softmax(const Device& device, Tensor logits);

struct CrossEntropy {
  Tensor loss;      // One for each row.
  Tensor backprop;  // Softmax minus labels.
};

/// For matrices of one shape.
CrossEntropy cross_entropy(const Device& device, Tensor logits, const Tensor& labels);

/// For a matrix, and a class for each row. Throws if one is out of range.
CrossEntropy sparse_cross_entropy(const Device& device, Tensor logits, const Tensor& labels);

}  // namespace runnel::kernels
