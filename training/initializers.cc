#include "runnel/training/initializers.h"

#include <cmath>

#include "runnel/ops/array/shapes.h"
#include "runnel/ops/state/random.h"

namespace runnel {
namespace {

// The standard deviation of a standard normal that is truncated to (-2, 2).
constexpr double kTruncatedDeviation = 0.87962566103423978;

double glorot_variance(const Shape& shape) {
  if (!shape.is_known()) fail("A Glorot initializer needs a known shape, but got ", shape, ".");
  if (shape.rank() == 0) return 1;
  const int64_t inputs = shape.dim(shape.rank() == 1 ? -1 : -2);
  const int64_t field = shape.slice(0, shape.rank() - 2).num_elements();
  return 1 / std::max(1.0, static_cast<double>((inputs + shape.dim(-1)) * field) / 2);
}

}  // namespace

Initializer zeros_initializer() {
  return [](Graph& graph, const Shape& shape, DType dtype) { return graph.zeros(shape, dtype); };
}

Initializer ones_initializer() {
  return [](Graph& graph, const Shape& shape, DType dtype) { return graph.ones(shape, dtype); };
}

Initializer constant_initializer(const Operand& content) {
  if (content.graph() != nullptr) {
    fail("constant_initializer takes numbers or a Tensor. To start from a graph value, give it to ",
         "Graph::variable in place of the shape and the initializer.");
  }
  return [content](Graph& graph, const Shape& shape, DType dtype) {
    const Value constant = graph.constant(content, dtype);
    return constant.shape().rank() == 0 ? fill(shape, constant) : reshape(constant, shape);
  };
}

Initializer random_uniform_initializer(double minval, double maxval, std::optional<int64_t> seed) {
  return [=](Graph& graph, const Shape& shape, DType dtype) {
    return random_uniform(graph, shape, minval, maxval, {dtype, seed});
  };
}

Initializer random_normal_initializer(double mean, double stddev, std::optional<int64_t> seed) {
  return [=](Graph& graph, const Shape& shape, DType dtype) {
    return random_normal(graph, shape, mean, stddev, {dtype, seed});
  };
}

Initializer truncated_normal_initializer(double mean, double stddev, std::optional<int64_t> seed) {
  return [=](Graph& graph, const Shape& shape, DType dtype) {
    return truncated_normal(graph, shape, mean, stddev, {dtype, seed});
  };
}

Initializer glorot_uniform(std::optional<int64_t> seed) {
  return [=](Graph& graph, const Shape& shape, DType dtype) {
    const double limit = std::sqrt(3 * glorot_variance(shape));
    return random_uniform(graph, shape, -limit, limit, {dtype, seed});
  };
}

Initializer glorot_normal(std::optional<int64_t> seed) {
  return [=](Graph& graph, const Shape& shape, DType dtype) {
    const double stddev = std::sqrt(glorot_variance(shape)) / kTruncatedDeviation;
    return truncated_normal(graph, shape, 0, stddev, {dtype, seed});
  };
}

}  // namespace runnel
