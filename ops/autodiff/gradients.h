#pragma once

#include <vector>

#include "runnel/core/graph.h"

namespace runnel {

/// One value, or several in braces or a vector.
class Values : public std::vector<Value> {
 public:
  Values() = default;
  Values(const Value& value) : std::vector<Value>(1, value) {}
  Values(const LogicalExpression& expression, SourceLine line = SourceLine::here())
      : Values(Value(expression, line)) {}
  Values(std::initializer_list<Value> values) : std::vector<Value>(values) {}
  template <std::derived_from<Value> Derived>
  Values(const std::vector<Derived>& values) : std::vector<Value>(values.begin(), values.end()) {}
};

struct GradientOptions {
  /// Carries IndexedSlices back through every op that works row by row, where TensorFlow makes them
  /// dense. Rows that were never gathered get exactly 0. See docs/sparse-gradients.md.
  bool keep_sparse = false;
};

/// Builds the gradient of the sum of `ys` with respect to each of `xs`, which may be variables.
/// Each is dense, IndexedSlices, or None if no `y` depends on that `x`. `grad_ys`, if given,
/// weights each `y`; a None there stands for ones.
///
/// What existing values compute never changes, so this can be called again, on its own results, or
/// after a session has run. It warns where slices become dense at an unknown or huge shape.
std::vector<Value> gradients(const Values& ys, const Values& xs, const Values& grad_ys = {},
                             GradientOptions options = {}, SourceLine line = SourceLine::here());

}  // namespace runnel
