// What the tests of the dense ops share.
#pragma once

#include <limits>
#include <numeric>

#include "runnel/core/access.h"
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// 0, 1, 2, ... as int32.
inline Tensor counting(const Shape& shape) {
  std::vector<int32_t> numbers(shape.num_elements());
  std::iota(numbers.begin(), numbers.end(), 0);
  return {numbers, shape};
}

inline Tensor doubles(const Shape& shape, int seed = 1) {
  return random_tensor(float64, shape, seed);
}

class DenseTest : public ::testing::Test {
 protected:
  /// A placeholder of unknown sizes, so that the kernels' own checks and arithmetic are what runs.
  Value fed(const Operand& content) { return in.add(Access::tensor(content)); }
  Value unranked(const Operand& content) { return in.add(Access::tensor(content), Shape::any()); }
  Tensor value_of(const Value& y) { return run(y, in.feeds); }

  /// Literals take the result's dtype. Also checks what was inferred of its shape.
  AssertionResult gives(const Value& y, const Operand& expected, double tolerance = 1e-5) {
    const Tensor actual = value_of(y);
    if (!actual.shape().refines(y.shape())) {
      return ::testing::AssertionFailure() << y << " gave " << actual;
    }
    return is_near(actual, Access::tensor(Access::as(expected, actual.dtype())), tolerance);
  }

  AssertionResult fails(const Value& y, const Texts& parts) {
    return run_fails(y, in.feeds, parts);
  }

  /// Whether one thread and four give the same bits.
  bool ignores_threads(const Value& y) {
    Session one(graph, {.threads = 1});
    Session four(graph, {.threads = 4});
    return one.run(y, in.feeds).value()[0].tensor() == four.run(y, in.feeds).value()[0].tensor();
  }

  Inputs in;
  Graph& graph = in.graph;
};

/// The arguments of a function whose gradients are checked.
using Xs = const std::vector<Value>&;

}  // namespace runnel::testing
