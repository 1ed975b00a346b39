#pragma once

#include <array>
#include <cstddef>

#include "runnel/core/tensor.h"

namespace runnel::kernels {

/// Writes `count` copies of the number at `from`, which has `size` bytes.
void fill_numbers(const std::byte* from, size_t size, std::byte* to, int64_t count);

/// Reads a tensor as if it were broadcast to a larger shape, without making all of that.
class Repeater {
 public:
  /// `x` must broadcast to `shape`, which must not be empty, and must outlive this.
  Repeater(const Tensor& x, const Shape& shape);

  /// Writes the elements [first, first + count) of the broadcast tensor. Strings are assigned.
  void copy(int64_t first, int64_t count, std::byte* to) const;

 private:
  struct Axis {
    int64_t size;
    int64_t stride;  // 0 where the elements repeat.
  };

  void copy_run(int64_t offset, int64_t count, std::byte* to) const;

  const Tensor& x_;
  std::array<Axis, Shape::kMaxRank> axes_;  // Innermost first, with like neighbours merged.
  int rank_ = 0;
};

}  // namespace runnel::kernels
