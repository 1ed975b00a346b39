#pragma once

#include <iosfwd>
#include <vector>

#include "runnel/runtime/session.h"

namespace runnel {

/// How far a gradient is from finite differences, and where it is farthest.
struct GradientCheck {
  /// The largest |computed - numeric| / max(1, |numeric|); infinite if either is not finite.
  double error = 0;
  std::string source;   // The name of the `x` concerned.
  int64_t element = 0;  // Its element, in row-major order.
  double computed = 0;
  double numeric = 0;
};

std::ostream& operator<<(std::ostream& out, const GradientCheck& check);

struct GradientCheckOptions {
  /// The step of the central differences. 0 chooses one that suits the dtype: expect errors near
  /// 1e-8 with float64, and near 1e-3 with float32.
  double step = 0;
};

/// Compares `gradients(y, xs)`, dense or IndexedSlices, with finite differences, at the point that
/// `feeds` and the session's variables give. Each `x` is a variable, which is left as it was, or a
/// dense value outside any loop. The elements of `y` get fixed random weights, so that errors
/// cannot cancel. It adds nodes to the graph, and runs it twice for each element of each `x`.
absl::StatusOr<GradientCheck> check_gradients(Session& session, const Value& y, const Values& xs,
                                              const std::vector<Feed>& feeds = {},
                                              GradientCheckOptions options = {});

}  // namespace runnel
