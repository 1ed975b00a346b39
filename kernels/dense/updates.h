// The arithmetic of optimizers, in place.
#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

/// Each with the slots and the settings that it takes, in TensorFlow's order.
enum class UpdateRule {
  gradient_descent,   // No slots; rate.
  momentum,           // Velocity; rate, momentum.
  adagrad,            // Sum of squares; rate.
  rms_prop,           // Mean square, velocity; rate, decay, momentum, epsilon.
  centered_rms_prop,  // Mean, then the same.
  adam,               // Mean, mean square; beta1^t, beta2^t, rate, beta1, beta2, epsilon.
  ftrl,               // Sum of squares, linear term; rate, l1, l2, power.
  shrinking_ftrl,     // The same slots; rate, l1, l2, l2 shrinkage, power.
};

struct Update {
  static constexpr int kMostTargets = 4;

  UpdateRule rule;
  bool use_nesterov = false;           // For momentum and Adam.
  bool update_slots = true;            // For Adagrad.
  bool multiply_linear_by_lr = false;  // For FTRL.
  /// The variable, then its slots, then nulls. They have one shape and one float type, and nothing
  /// else sees their elements.
  std::array<Tensor*, kMostTargets> targets = {};
  std::array<double, 6> settings = {};
};

/// `grad` has the variable's type and shape.
void apply_update(const Device& device, const Update& update, const Tensor& grad);

/// `grad` has a row for each index. A repeated index is updated once for each time that it is
/// listed, in order. Throws, having changed nothing, if an index is out of range.
void apply_sparse_update(const Device& device, const Update& update, const Tensor& grad,
                         const Tensor& indices);

}  // namespace runnel::kernels
