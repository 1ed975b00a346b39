// Applying a function to each element. The function is compiled once for each type, as a loop over
// contiguous rows; broadcasting, threads and fusion are built around that loop.
#pragma once

#include <span>
#include <utility>

#include "runnel/core/device.h"

namespace runnel::kernels {

inline constexpr int kMostOperands = 3;

/// Computes `count` results from as many elements of each operand. The result may be an operand.
using RowFunction = void (*)(const std::byte* const* operands, std::byte* result, int64_t count);

struct RowKernel {
  RowFunction function = nullptr;
  DType result = float32;
};

/// Applies the kernel to operands that broadcast together. One that nothing else holds may become
/// the result.
Tensor map_elements(const Device& device, RowKernel kernel, std::span<Tensor> operands);

/// Adds two rows of a numeric type.
RowFunction add_row(DType dtype);

/// `sum + term`, of one shape and numeric type, in place if nothing else holds `sum`.
Tensor add_same_shape(const Device& device, Tensor sum, Tensor term);

/// The `RowFunction` of a function object that has no state.
template <class Function, class Result, class... Operands>
void map_row(const std::byte* const* operands, std::byte* result, int64_t count) {
  const auto loop = [count](Result* out, const Operands*... in) {
    // Scalars are spared the set-up of a vectorised loop, and the jump that it would not notice.
    if (count == 1) [[likely]] {
      *out = static_cast<Result>(Function{}(*in...));
      return;
    }
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<Result>(Function{}(in[i]...));
  };
  [&]<size_t... I>(std::index_sequence<I...>) {
    loop(reinterpret_cast<Result*>(result), reinterpret_cast<const Operands*>(operands[I])...);
  }
  (std::index_sequence_for<Operands...>());
}

}  // namespace runnel::kernels
