#include "tests/testing.h"

#include <cmath>
#include <random>

#include "runnel/core/dispatch.h"
#include "runnel/inspect/gradient_checker.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/state/variables.h"

#include "runnel/runtime/passes/passes.h"

namespace runnel::testing {

[[maybe_unused]] const bool kVerifiesPrograms = (internal::verify_after_each_pass(), true);
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionSuccess;

Graph& graph_of(const Values& values) {
  for (const Value& value : values) {
    if (value.has_value()) return value.graph();
  }
  fail("There is nothing to fetch.");
}

absl::StatusOr<Results> run_once(const Values& fetches, const std::vector<Feed>& feeds,
                                 const Passes& passes) {
  Graph& graph = graph_of(fetches);
  Session session(graph, {.passes = passes});
  const absl::StatusOr<Results> started = session.run(global_variables_initializer(graph), feeds);
  return started.ok() ? session.run(fetches, feeds) : started;
}

std::vector<Tensor> parts_of(const Data& data) {
  if (data.is<Tensor>()) return {data.tensor()};
  if (data.is<IndexedSlices>()) return {data.slices().indices(), data.slices().values()};
  if (data.is<SparseTensor>()) return {data.sparse().indices(), data.sparse().values()};
  if (data.is<RaggedTensor>()) return {data.ragged().row_splits()[0], data.ragged().values()};
  return {};
}

enum class Known { sizes, rank, nothing };

AssertionResult check_once(const Function& function, const std::vector<Tensor>& tensors,
                           Known known, bool with_slices, int order, double tolerance) {
  Inputs inputs;
  inputs.graph.on_warning(ignore_warning);
  std::vector<Value> arguments;
  Values xs;
  for (const Tensor& tensor : tensors) {
    const Shape ranked = known == Known::sizes ? tensor.shape() : Shape::of_rank(tensor.rank());
    arguments.push_back(inputs.add(tensor, known == Known::nothing ? Shape::any() : ranked));
    if (is_float(tensor.dtype())) xs.push_back(arguments.back());
  }
  Value y = function(arguments);
  if (with_slices) {
    const Tensor result = run(y, inputs.feeds);
    if (!y.is_dense() || result.rank() == 0 || result.dim(0) == 0) return AssertionSuccess();
    y = gather(y, {result.dim(0) - 1, 0, 0});
  }
  Session session(inputs.graph);
  for (int derivative = 1; derivative <= order; ++derivative) {
    const absl::Status started = session.run(global_variables_initializer(inputs.graph)).status();
    const absl::StatusOr<GradientCheck> check = check_gradients(session, y, xs, inputs.feeds);
    if (!started.ok() || !check.ok() || check->error > tolerance) {
      return AssertionFailure() << "Derivative " << derivative << ", with "
                                << (known == Known::sizes  ? "known sizes"
                                    : known == Known::rank ? "unknown sizes"
                                                           : "unknown ranks")
                                << (with_slices ? " and slices coming in: " : ": ") << started
                                << "; "
                                << (check.ok() ? to_string(*check) : check.status().ToString());
    }
    if (derivative == order) break;
    // The sine makes the gradient that comes in depend on the inputs too.
    const Value elements = y.is_sparse() || y.is_ragged() ? y.values() : y;
    Value sum = inputs.graph.constant(0, float64);
    for (const Value& grad : gradients(sin(elements), xs)) {
      if (grad) sum = sum + cast(reduce_sum(sin(grad)), float64);
    }
    y = sum;
  }
  return AssertionSuccess();
}

}  // namespace

Tensor random_tensor(DType dtype, const Shape& shape, int seed, double low, double high) {
  std::mt19937_64 bits(seed);
  const auto draw = [&] { return static_cast<double>(bits() >> 11) * 0x1p-53; };
  Tensor tensor = Tensor::zeros(dtype, shape);
  if (dtype == boolean) {
    for (bool& value : tensor.mutable_values<bool>()) value = draw() < 0.5;
    return tensor;
  }
  dispatch_number(dtype, [&]<class T>() {
    for (T& value : tensor.mutable_values<T>()) {
      const double real = low + (high - low) * draw();
      value = static_cast<T>(std::is_integral_v<T> ? std::floor(real) : real);
    }
  });
  return tensor;
}

AssertionResult is_near(const Tensor& actual, const Tensor& expected, double tolerance) {
  const auto mismatch = [&] {
    return AssertionFailure() << actual << "\nis not near\n" << expected;
  };
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return mismatch();
  if (!is_float(actual.dtype())) return actual == expected ? AssertionSuccess() : mismatch();
  return dispatch_float(actual.dtype(), [&]<class T>() {
    for (int64_t i = 0; i < actual.size(); ++i) {
      const double a = actual.data<T>()[i];
      const double b = expected.data<T>()[i];
      const bool near = std::isfinite(b) ? std::abs(a - b) <= tolerance * std::max(1.0, std::abs(b))
                                         : a == b || (std::isnan(a) && std::isnan(b));
      if (!near) return mismatch() << "\nElement " << i << " is " << a << ", not " << b;
    }
    return AssertionSuccess();
  });
}

AssertionResult mentions(std::string_view text, const Texts& parts) {
  for (const std::string& part : parts) {
    if (text.find(part) == std::string_view::npos) {
      return AssertionFailure() << "\"" << part << "\" is not in: " << text;
    }
  }
  return AssertionSuccess();
}

AssertionResult throws(const std::function<void()>& action, const Texts& parts) {
  try {
    action();
  } catch (const Error& error) {
    return mentions(error.what(), parts);
  }
  return AssertionFailure() << "Nothing was thrown.";
}

Results run_all(const Values& fetches, const std::vector<Feed>& feeds) {
  const absl::StatusOr<Results> results = run_once(fetches, feeds, {});
  if (!results.ok()) throw Error(results.status());
  const WarningCapture repeated(graph_of(fetches));
  const absl::StatusOr<Results> plain = run_once(fetches, feeds, Passes::none());
  if (!plain.ok()) throw Error(plain.status());
  for (size_t i = 0; i < fetches.size(); ++i) {
    const std::vector<Tensor> got = parts_of((*results)[i]);
    const std::vector<Tensor> wanted = parts_of((*plain)[i]);
    for (size_t part = 0; part < got.size(); ++part) {
      EXPECT_TRUE(is_near(got[part], wanted[part], got[part].dtype() == float32 ? 1e-4 : 1e-10))
          << "The passes change fetch " << i;
    }
    if (fetches[i].is_dense()) {
      EXPECT_TRUE(got[0].shape().refines(fetches[i].shape()) &&
                  got[0].dtype() == fetches[i].dtype())
          << fetches[i] << " gave " << got[0];
    }
  }
  return *results;
}

Tensor run(const Value& fetch, const std::vector<Feed>& feeds) {
  const Data data = run_all(fetch, feeds)[0];
  if (data.is<IndexedSlices>()) return data.slices().to_dense();
  return data.is<SparseTensor>() ? data.sparse().to_dense() : data.tensor();
}

AssertionResult run_fails(const Values& fetches, const std::vector<Feed>& feeds, const Texts& parts,
                          absl::StatusCode code) {
  for (const Passes& passes : {Passes(), Passes::none()}) {
    const absl::Status status = run_once(fetches, feeds, passes).status();
    if (status.code() != code) return AssertionFailure() << "The run gave " << status;
    if (AssertionResult found = mentions(std::string(status.message()), parts); !found)
      return found;
  }
  return AssertionSuccess();
}

Value Inputs::add(const Tensor& content, const Shape& shape) {
  Value placeholder = graph.placeholder("input", content.dtype(), shape);
  feeds.emplace_back(placeholder, content);
  return placeholder;
}

AssertionResult gradients_match(const Function& function, const std::vector<Tensor>& inputs,
                                int order, double tolerance) {
  for (const Known known : {Known::sizes, Known::rank, Known::nothing}) {
    for (const bool with_slices : {false, true}) {
      AssertionResult result = check_once(function, inputs, known, with_slices, order, tolerance);
      if (!result) return result;
    }
  }
  return AssertionSuccess();
}

}  // namespace runnel::testing
