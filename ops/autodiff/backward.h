#pragma once

#include "runnel/core/graph.h"
#include "runnel/core/op.h"

namespace runnel {
namespace internal {
class Sweep;
}

/// What a gradient rule is given: a forward node and the gradients of its outputs. The rule builds
/// ordinary ops, all differentiable themselves, and calls `add` for each input that `needs` it.
///
/// Inside a loop, each forward value that the rule uses is kept for every iteration. So use
/// `shape_of(input(i))` where the shape is enough. A `Backward` lasts only for the rule's call.
class Backward {
 public:
  Node& node() const { return node_; }
  Graph& graph() const { return *node_.graph; }
  Value input(int i) const { return Value(node_.inputs[i]); }
  Value output(int i = 0) const { return Value(node_.output(i)); }

  /// The gradient of an output as it arrived: dense, slices, an array, or None.
  const Value& raw_grad(int output = 0) const { return grads_[output]; }
  /// The same as a dense value: zeros for None, and slices converted with the usual warning.
  Value grad(int output = 0);
  /// The same, but slices are converted with no warning, as TensorFlow does for a few ops.
  Value silent_grad(int output = 0);

  /// Whether an input leads to something that is being differentiated by.
  bool needs(int input) const;
  /// Adds a term, dense or slices, to an input's gradient. Ignored if it is not needed.
  void add(int input, const Value& term);
  /// Removes and returns the dense terms that an input's gradient has so far, summed; zeros if
  /// there are none. A rule that touches a small part of its input updates this in place and `add`s
  /// it back, which keeps a loop's cost linear.
  Value take_sum(int input);

  /// Not part of the API. For loops and conds, whose rules differentiate a block of nodes.
  internal::Sweep& sweep() const { return sweep_; }

 private:
  friend class internal::Sweep;

  Backward(internal::Sweep& sweep, Node& node, std::vector<Value> grads)
      : sweep_(sweep), node_(node), grads_(std::move(grads)) {}

  internal::Sweep& sweep_;
  Node& node_;
  std::vector<Value> grads_;
};

/// The shape of a forward value, for a gradient rule: a constant if it is known, and otherwise
/// computed beside the value, so that a loop need not keep the value itself.
Value shape_of(const Value& forward, DType dtype = int32);

/// Sums a gradient over the axes along which `forward` was broadcast. It always adds a node unless
/// both shapes are fully known, so do not call it where nothing can have been broadcast.
Value sum_to_shape_of(const Value& grad, const Value& forward);

}  // namespace runnel
