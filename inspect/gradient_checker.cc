#include "runnel/inspect/gradient_checker.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ostream>
#include <random>

#include "runnel/core/dispatch.h"

namespace runnel {
namespace {

double element(const Tensor& tensor, int64_t i) {
  return dispatch_float(tensor.dtype(), [&]<class T>() -> double { return tensor.data<T>()[i]; });
}

Tensor with_element(Tensor tensor, int64_t i, double value) {
  dispatch_float(tensor.dtype(),
                 [&]<class T>() { tensor.mutable_values<T>()[i] = static_cast<T>(value); });
  return tensor;
}

Tensor random_weights(const Tensor& like) {
  std::mt19937 bits(1);
  Tensor weights = Tensor::zeros(like.dtype(), like.shape());
  dispatch_float(like.dtype(), [&]<class T>() {
    for (T& weight : weights.mutable_values<T>()) weight = static_cast<T>(0.5 + bits() * 0x1p-32);
  });
  return weights;
}

Tensor dense(const Data& data) {
  if (data.is<IndexedSlices>()) return data.slices().to_dense();
  if (data.is<SparseTensor>()) return data.sparse().values();
  if (data.is<RaggedTensor>()) return data.ragged().values();
  return data.tensor();
}

class Checker {
 public:
  Checker(Session& session, const Value& y, const std::vector<Feed>& feeds)
      : session_(session), y_(y), feeds_(feeds), weights_(random_weights(fetch(y, feeds))) {}

  void check(const Value& x, double step, GradientCheck& worst) {
    const Tensor point = fetch(x, feeds_);
    require_float(point.dtype());
    if (step == 0) step = point.dtype() == float64 && y_.dtype() == float64 ? 1e-5 : 1e-2;
    const Value grad = gradients(y_, x, y_.graph().constant(weights_))[0];
    const Tensor computed =
        grad ? fetch(grad, feeds_) : Tensor::zeros(point.dtype(), point.shape());
    if (computed.shape() != point.shape()) {
      fail("The gradient by ", x.name(), " has the shape ", computed.shape(), ", but that has the ",
           "shape ", point.shape(), ".");
    }
    for (int64_t i = 0; i < point.size(); ++i) {
      const Tensor above = with_element(point, i, element(point, i) + step);
      const Tensor below = with_element(point, i, element(point, i) - step);
      const double numeric =
          (objective(x, above) - objective(x, below)) / (element(above, i) - element(below, i));
      double error = std::abs(element(computed, i) - numeric) / std::max(1.0, std::abs(numeric));
      if (!std::isfinite(error)) error = std::numeric_limits<double>::infinity();
      if (error >= worst.error) worst = {error, x.name(), i, element(computed, i), numeric};
    }
  }

 private:
  Tensor fetch(const Value& value, const std::vector<Feed>& feeds) const {
    const absl::StatusOr<Results> results = session_.run(value, feeds);
    if (!results.ok()) throw Error(results.status());
    return dense((*results)[0]);
  }

  // The weighted sum of y, with `data` in the place of x.
  double objective(const Value& x, const Tensor& data) const {
    std::vector<Feed> feeds = {{x, data}};
    for (const Feed& feed : feeds_) {
      if (feed.value.parts() != x.parts()) feeds.push_back(feed);
    }
    const Tensor y = fetch(y_, feeds);
    if (y.shape() != weights_.shape()) fail("The shape of y changes with ", x.name(), ".");
    double sum = 0;
    for (int64_t i = 0; i < y.size(); ++i) sum += element(y, i) * element(weights_, i);
    return sum;
  }

  Session& session_;
  Value y_;
  const std::vector<Feed>& feeds_;
  Tensor weights_;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const GradientCheck& check) {
  return out << "error " << check.error << " at element " << check.element << " of " << check.source
             << ": the gradient is " << check.computed << ", and finite differences give "
             << check.numeric;
}

absl::StatusOr<GradientCheck> check_gradients(Session& session, const Value& y, const Values& xs,
                                              const std::vector<Feed>& feeds,
                                              GradientCheckOptions options) {
  try {
    Checker checker(session, y, feeds);
    GradientCheck worst;
    for (const Value& x : xs) {
      if (!x.is_dense()) fail("Each x must be a variable or a dense value, but got ", x, ".");
      checker.check(x, options.step, worst);
    }
    return worst;
  } catch (const Error& error) {
    return error.status();
  }
}

}  // namespace runnel
