#include "runnel/kernels/steps_ahead.h"

#include <memory>

#include "runnel/core/elements.h"
#include "runnel/kernels/array.h"
#include "runnel/kernels/matmul.h"

namespace runnel::kernels {
namespace {

// Enough to reach the speed of a large product, and few enough for the result to stay in cache.
constexpr int64_t kRowsAhead = 96;

// Up to `most` steps from this one on, stacked.
Tensor steps_from(const Device& device, const StepsAhead::Step& step, int64_t most) {
  if (!step.from_array)
    return step.source.rows(step.index, std::min(step.index + most, step.source.dim(0)));
  const Array& array = Array::of(step.source);
  int64_t count = 1;
  for (; count < most && step.index + count < array.size(); ++count) {
    const Tensor* element = array.find(step.index + count);
    if (element == nullptr || element->shape() != step.value.shape()) break;
  }
  const Shape shape = Shape{count} + step.value.shape();
  if (count == 1) return step.value.reshaped(shape);
  Tensor steps = device.allocate(step.value.dtype(), shape);
  const int64_t size = step.value.size();
  for (int64_t i = 0; i < count; ++i) {
    copy_elements(i == 0 ? step.value : *array.find(step.index + i), 0, steps, i * size, size);
  }
  return steps;
}

}  // namespace

Tensor StepsAhead::create(const Device& device) {
  return device.hold(
      sizeof(StepsAhead), [](void* memory) { new (memory) StepsAhead; },
      [](internal::Buffer& buffer) {
        std::destroy_at(reinterpret_cast<StepsAhead*>(buffer.data()));
      });
}

Tensor StepsAhead::multiply(const Device& device, const Step& step, const Tensor* joined,
                            const Tensor& weight) {
  const Shape& shape = step.value.shape();
  if (shape.rank() != 2 || weight.rank() != 2 ||
      (joined != nullptr && (joined->rank() != 2 || joined->dim(0) != shape[0])) ||
      shape[1] + (joined != nullptr ? joined->dim(1) : 0) != weight.dim(0)) {
    fail("Cannot multiply a step of shape ", shape,
         joined != nullptr ? to_string(", joined with one of shape ", joined->shape(), ",") : "",
         " by a matrix of shape ", weight.shape(), ".");
  }
  if (!top_.has_value() || top_.dim(0) != shape[1]) split_weight(device, weight, shape[1]);
  if (!products_.has_value() || step.index < first_ || step.index >= first_ + products_.dim(0)) {
    work_ahead(device, step);
  }
  Tensor product = products_.row(step.index - first_);
  if (step.index + 1 == first_ + products_.dim(0)) products_.reset();
  if (joined == nullptr) return product;
  return add_matmul(device, std::move(product), *joined, bottom_, {}, packed_bottom_);
}

void StepsAhead::split_weight(const Device& device, const Tensor& weight, int64_t width) {
  top_ = weight.rows(0, width);
  bottom_ = weight.rows(width, weight.dim(0));
  packed_top_ = pack_right_operand(device, top_, false);
  packed_bottom_ = pack_right_operand(device, bottom_, false);
}

void StepsAhead::work_ahead(const Device& device, const Step& step) {
  const int64_t rows = step.value.dim(0);
  const Tensor steps =
      steps_from(device, step, std::max<int64_t>(kRowsAhead / std::max<int64_t>(rows, 1), 1));
  const int64_t count = steps.dim(0);
  products_ = matmul(device, steps.reshaped({count * rows, top_.dim(0)}), top_, {}, packed_top_)
                  .reshaped({count, rows, top_.dim(1)});
  first_ = step.index;
}

}  // namespace runnel::kernels
