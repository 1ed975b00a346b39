#include "runnel/kernels/dense/elementwise.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/broadcast.h"
#include "runnel/kernels/dense/repeater.h"

namespace runnel::kernels {
namespace {

// A broadcast operand is spread out this many elements at a time, which stay in the first cache.
constexpr int64_t kTile = 1024;

void map_range(RowKernel kernel, std::span<const Tensor> operands, Tensor& result, int64_t first,
               int64_t last) {
  alignas(64) std::byte spread[kMostOperands][kTile * sizeof(double)];
  std::array<std::optional<Repeater>, kMostOperands> repeaters;
  int64_t tile = last - first;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].size() == result.size()) continue;
    repeaters[i].emplace(operands[i], result.shape());
    tile = kTile;
  }
  for (int64_t at = first; at < last; at += tile) {
    const int64_t count = std::min(tile, last - at);
    std::array<const std::byte*, kMostOperands> rows{};
    for (size_t i = 0; i < operands.size(); ++i) {
      const Tensor& operand = operands[i];
      if (repeaters[i] && (at == first || operand.size() > 1)) {
        repeaters[i]->copy(at, count, spread[i]);
      }
      rows[i] = repeaters[i] ? spread[i] : operand.data() + at * size_of(operand.dtype());
    }
    kernel.function(rows.data(), result.mutable_data() + at * size_of(kernel.result), count);
  }
}

}  // namespace

Tensor map_elements(const Device& device, RowKernel kernel, std::span<Tensor> operands) {
  Shape shape = operands[0].shape();
  for (const Tensor& operand : operands.subspan(1)) {
    if (operand.shape() != shape) shape = broadcast_shapes(shape, operand.shape());
  }
  Tensor result;
  for (Tensor& operand : operands) {
    if (operand.dtype() == string) {
      operand = broadcast_to(device, std::move(operand), shape);
    } else if (!result.has_value() && operand.dtype() == kernel.result &&
               operand.shape() == shape && operand.is_sole_owner()) {
      result = operand;
    }
  }
  if (!result.has_value()) result = device.allocate(kernel.result, shape);
  device.parallel_for(result.size(), 1, [&](int64_t first, int64_t last) {
    map_range(kernel, operands, result, first, last);
  });
  return result;
}

RowFunction add_row(DType dtype) {
  return dispatch_number(dtype, []<class T>() -> RowFunction {
    if constexpr (std::is_integral_v<T>) {
      using Wrapping = std::make_unsigned_t<T>;
      return row_function<std::plus<>, Wrapping, Wrapping, Wrapping>();
    } else {
      return row_function<std::plus<>, T, T, T>();
    }
  });
}

Tensor add_same_shape(const Device& device, Tensor sum, Tensor term) {
  if (sum.shape() != term.shape()) {
    fail("The terms must have one shape, but got ", sum.shape(), " and ", term.shape(), ".");
  }
  const RowKernel kernel = {add_row(sum.dtype()), sum.dtype()};
  std::array operands = {std::move(sum), std::move(term)};
  return map_elements(device, kernel, operands);
}

}  // namespace runnel::kernels
