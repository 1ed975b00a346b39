// Extending Runnel from your own file: an op with its kernel and gradient, and a custom gradient.
#include <cmath>
#include <iostream>

#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/runnel.h"

namespace rn = runnel;

// Hypot(x, y) is sqrt(x * x + y * y), with no overflow on the way.

// The shape rule and the kernel share this, as some sizes are known only in a run.
rn::Shape common_shape(const rn::Shape& x, const rn::Shape& y) {
  if (!x.compatible_with(y)) rn::fail("x and y must have one shape, but have ", x, " and ", y, ".");
  return x.merge(y);
}

rn::Types infer_hypot(const rn::Node& node) {
  const rn::Type& x = node.input(0);
  const rn::Type& y = node.input(1);
  if (x.dtype != rn::float64 || y.dtype != rn::float64) {
    rn::fail("x and y must be float64, but are ", x.dtype, " and ", y.dtype, ".");
  }
  return {{rn::float64, common_shape(x.shape, y.shape)}};
}

void compute_hypot(rn::KernelContext& context) {
  const rn::Tensor& x = context.input(0);
  const rn::Tensor& y = context.input(1);
  rn::Tensor result = context.device().allocate(rn::float64, common_shape(x.shape(), y.shape()));
  double* out = result.mutable_data<double>();
  context.device().parallel_for(result.size(), /*cost=*/10, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      out[i] = std::hypot(x.data<double>()[i], y.data<double>()[i]);
    }
  });
  context.output() = std::move(result);
}

void hypot_gradient(rn::Backward& backward) {
  const rn::Value scale = backward.grad() / backward.output();
  for (const int i : {0, 1}) {
    if (backward.needs(i)) backward.add(i, scale * backward.input(i));
  }
}

const rn::OpDef kHypot = {
    .name = "Hypot", .infer = infer_hypot, .compute = compute_hypot, .gradient = hypot_gradient};

rn::Value hypotenuse(const rn::Operand& x, const rn::Operand& y) {
  return rn::add_op(kHypot, {x, y});
}

// Rounds, but passes the gradient straight through.
rn::Value quantize(const rn::Value& x) {
  return rn::custom_gradient(rn::round(x), {x}, [](const rn::Value& grad) { return grad; });
}

int main() {
  rn::Graph graph;
  const rn::Value x = graph.placeholder("x", rn::float64, {rn::unknown});
  const rn::Value y = graph.placeholder("y", rn::float64, {rn::unknown});
  const std::vector<rn::Feed> feeds = {{x, rn::Tensor({3.2, 4.9})}, {y, rn::Tensor({4.0, 12.0})}};
  const rn::Value length = hypotenuse(quantize(x), y);

  rn::Session session(graph);
  const auto results = session.run({length, rn::gradients(length, x)[0]}, feeds);
  const auto check = rn::check_gradients(session, hypotenuse(x, y), {x, y}, feeds);
  if (!results.ok() || !check.ok()) {
    std::cerr << (results.ok() ? check.status() : results.status()) << '\n';
    return 1;
  }
  std::cout << "length:   " << (*results)[0] << "\ngradient: " << (*results)[1]
            << "\nHypot against finite differences: " << *check << '\n';
  return check->error < 1e-6 ? 0 : 1;
}
