#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

/// Multiplies a loop's steps by one weight, working ahead: the steps that follow the one asked for
/// join it in a large product, as far as they exist and have its shape. That cannot fail, and a
/// loop that stops early wastes at most one such product. It serves one run of one loop.
class StepsAhead {
 public:
  struct Step {
    const Tensor& source;  // An array, or a tensor with a step in each row.
    bool from_array;
    int64_t index;
    const Tensor& value;  // The source's element at the index.
  };

  /// A handle to a new one.
  static Tensor create(const Device& device);
  static StepsAhead& of(const Tensor& handle) {
    return *const_cast<StepsAhead*>(handle.data<StepsAhead>());
  }

  /// The step, with the columns of `joined` after its own if that is not null, times `weight`.
  Tensor multiply(const Device& device, const Step& step, const Tensor* joined,
                  const Tensor& weight);

 private:
  void split_weight(const Device& device, const Tensor& weight, int64_t width);
  void work_ahead(const Device& device, const Step& step);

  Tensor top_, bottom_;  // The weight's rows for the step, and for what is joined to it.
  Tensor packed_top_, packed_bottom_;
  Tensor products_;  // One for each step from `first_` on.
  int64_t first_ = 0;
};

}  // namespace runnel::kernels
