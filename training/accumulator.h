#pragma once

#include "runnel/ops/state/variables.h"

namespace runnel {

/// Sums a gradient over several runs, for a batch that is too large for one. Slices stay slices, so
/// the sum holds only the rows that were touched. Its state is in variables, which checkpoints
/// keep: call `global_variables_initializer` after making it. Use it from one run at a time.
class GradientAccumulator {
 public:
  /// `gradient` is dense or slices, and its dense shape must be known. `name` prefixes the
  /// variables' names.
  GradientAccumulator(const std::string& name, const Value& gradient,
                      SourceLine line = SourceLine::here());

  /// An operation that adds the gradient to the sum.
  const Value& accumulate() const { return accumulate_; }
  /// The mean of what has been added, of the gradient's kind; zero if nothing has. A run that needs
  /// it also empties the sum, after any `accumulate` of the same run.
  const Value& take_mean() const { return mean_; }

 private:
  Value accumulate_;
  Value mean_;
};

}  // namespace runnel
