#pragma once

#include "runnel/core/device.h"

namespace runnel::kernels {

/// Multiplies a loop's steps by one weight, working ahead: the steps that follow the one asked for
/// join it in a large product, as far as they exist and have its shape. That cannot fail, and a
/// loop that stops early wastes at most one such product. It serves one run of one loop.
class StepsAhead {
 public:
  /// Enough to reach the speed of a large product, and few enough for the result to stay in cache.
  static constexpr int64_t kRowsAhead = 96;

  struct Step {
    const Tensor& source;  // An array, or a tensor with a step in each row.
    bool from_array;
    int64_t index;
    const Tensor& value;  // The source's element at the index.
  };

  /// The step times `weight`. `packed`, unless it is empty, is from `pack_right_operand`.
  Tensor multiply(const Device& device, const Step& step, const Tensor& weight,
                  const Tensor& packed);

 private:
  Tensor products_;  // One for each step from `first_` on.
  int64_t first_ = 0;
};

}  // namespace runnel::kernels
