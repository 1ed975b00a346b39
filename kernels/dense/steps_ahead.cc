#include "runnel/kernels/dense/steps_ahead.h"

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/array.h"
#include "runnel/kernels/dense/matmul.h"

namespace runnel::kernels {
namespace {

// Up to `most` steps from this one on, stacked.
Tensor steps_from(const Device& device, const StepsAhead::Step& step, int64_t most) {
  if (!step.from_array) {
    return step.source.rows(step.index, std::min(step.index + most, step.source.dim(0)));
  }
  const Array& array = Array::of(step.source);
  int64_t count = 1;
  for (; count < most && step.index + count < array.size(); ++count) {
    const Tensor element = array.find(step.index + count);
    if (!element.has_value() || element.shape() != step.value.shape()) break;
  }
  const Shape shape = Shape{count} + step.value.shape();
  if (count == 1) return step.value.reshaped(shape);
  Tensor steps = device.allocate(step.value.dtype(), shape);
  const int64_t size = step.value.size();
  for (int64_t i = 0; i < count; ++i) {
    copy_elements(i == 0 ? step.value : array.find(step.index + i), 0, steps, i * size, size);
  }
  return steps;
}

}  // namespace

Tensor StepsAhead::multiply(const Device& device, const Step& step, const Tensor& weight,
                            const Tensor& packed) {
  if (!products_.has_value() || step.index < first_ || step.index >= first_ + products_.dim(0)) {
    const Shape shape =
        matmul_shape(step.value.shape().with_rank(2, "a"), weight.shape().with_rank(2, "b"), {});
    const Tensor steps =
        steps_from(device, step, std::max<int64_t>(kRowsAhead / std::max<int64_t>(shape[0], 1), 1));
    const int64_t count = steps.dim(0);
    products_ =
        matmul(device, steps.reshaped({count * shape[0], weight.dim(0)}), weight, {}, packed)
            .reshaped(Shape{count} + shape);
    first_ = step.index;
  }
  Tensor product = products_.row(step.index - first_);
  if (step.index + 1 == first_ + products_.dim(0)) Access::reset(products_);
  return product;
}

}  // namespace runnel::kernels
