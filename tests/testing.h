// What tests share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "runnel/runtime/session.h"

namespace runnel::testing {

using ::testing::AssertionResult;
using Texts = std::vector<std::string>;

/// Uniform values in [low, high). The same seed gives the same values.
Tensor random_tensor(DType dtype, const Shape& shape, int seed, double low = -1, double high = 1);

/// Same type and shape, and |a - b| <= tolerance * max(1, |b|). NaN matches NaN.
AssertionResult is_near(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5);

/// Whether the text holds every one of the parts.
AssertionResult mentions(std::string_view text, const Texts& parts);
/// Whether the action throws an `Error` that mentions the parts.
AssertionResult throws(const std::function<void()>& action, const Texts& parts);

/// Runs in a new session with initialised variables, with the passes and without. Throws if either
/// run fails, and fails the test if they disagree.
Results run_all(const Values& fetches, const std::vector<Feed>& feeds = {});
/// The same for one fetch, made dense if it is sparse or slices.
Tensor run(const Value& fetch, const std::vector<Feed>& feeds = {});
/// Whether such a run fails with this code, and a message that mentions the parts.
AssertionResult run_fails(const Values& fetches, const std::vector<Feed>& feeds, const Texts& parts,
                          absl::StatusCode code = absl::StatusCode::kInvalidArgument);

/// Adds placeholders to a graph, and collects their feeds.
struct Inputs {
  /// The placeholder's sizes are unknown, unless a shape is given.
  Value add(const Tensor& content) { return add(content, Shape::of_rank(content.rank())); }
  Value add(const Tensor& content, const Shape& shape);

  Graph graph;
  std::vector<Feed> feeds;
};

using Function = std::function<Value(const std::vector<Value>&)>;

/// Checks a function's gradients by its float inputs against finite differences: with sizes known,
/// unknown and of unknown rank; with dense gradients and IndexedSlices coming in; and, up to
/// `order`, the gradients of those gradients. Give it float64.
AssertionResult gradients_match(const Function& function, const std::vector<Tensor>& inputs,
                                int order = 2, double tolerance = 1e-6);

}  // namespace runnel::testing
