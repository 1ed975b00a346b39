// Watching slices while gradients are built, for the report.
#pragma once

#include <vector>

#include "runnel/ops/autodiff/gradients.h"

namespace runnel::internal {

class GradientObserver {
 public:
  enum class Cause { op, dense_term, loop_variable };

  virtual ~GradientObserver() = default;

  /// `value` gets a term from the gradient of `user`, whose op passed any slices on unless it
  /// `made_them`.
  virtual void on_term(Output value, const Value& term, Output user, bool made_them) = 0;
  /// The slices of `value` become dense. Called while the block in which they do is open. For a
  /// dense term, `forced_by` is the value's own node.
  virtual void on_conversion(Output value, const Value& slices, Cause cause, const Node& forced_by,
                             bool warns) = 0;
};

/// `gradients`, with an observer, which may be null.
std::vector<Value> observed_gradients(const Values& ys, const Values& xs, const Values& grad_ys,
                                      GradientOptions options, GradientObserver* observer,
                                      SourceLine line);

}  // namespace runnel::internal
