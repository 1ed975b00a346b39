#include "runnel/kernels/dense/selection.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "absl/hash/hash.h"
#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/gather.h"

namespace runnel::kernels {
namespace {

// Fills `groups` with each element's number, and `firsts` with where each number first appears.
// Returns how many there are.
template <class T>
int64_t number_distinct(const Device& device, std::span<const T> elements, int64_t* groups,
                        int64_t* firsts) {
  // Open addressing, at most half full. A slot holds a number plus 1, or 0 if it is free.
  const size_t capacity = std::bit_ceil(2 * elements.size() + 1);
  Tensor table = device.zeros(int64, {static_cast<int64_t>(capacity)});
  int64_t* slots = table.mutable_data<int64_t>();
  int64_t count = 0;
  for (size_t i = 0; i < elements.size(); ++i) {
    const T& element = elements[i];
    bool is_nan = false;
    if constexpr (std::is_floating_point_v<T>) is_nan = std::isnan(element);
    size_t slot = absl::Hash<T>()(element) & (capacity - 1);
    while (slots[slot] != 0 && elements[firsts[slots[slot] - 1]] != element && !is_nan) {
      slot = (slot + 1) & (capacity - 1);
    }
    if (slots[slot] != 0 && !is_nan) {
      groups[i] = slots[slot] - 1;
      continue;
    }
    firsts[count] = static_cast<int64_t>(i);
    groups[i] = count++;
    if (!is_nan) slots[slot] = count;
  }
  return count;
}

template <class T>
void rank_row(const T* row, std::span<int32_t> order, int64_t k) {
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + k, order.end(), [row](int32_t a, int32_t b) {
    if (row[a] < row[b] || row[a] > row[b]) return row[a] > row[b];
    const bool a_is_nan = std::isnan(row[a]);
    return a_is_nan != std::isnan(row[b]) ? a_is_nan : a < b;
  });
}

}  // namespace

Found unique(const Device& device, const Tensor& x, DType index_dtype) {
  Tensor groups = device.allocate(int64, x.shape());
  Tensor firsts = device.allocate(int64, x.shape());
  const int64_t count = dispatch(x.dtype(), [&]<class T>() {
    return number_distinct(device, x.values<T>(), groups.mutable_data<int64_t>(),
                           firsts.mutable_data<int64_t>());
  });
  Tensor values = gather(device, x, firsts.rows(0, count));
  if (index_dtype == int64) return {std::move(values), std::move(groups)};
  Tensor narrow = device.allocate(int32, x.shape());
  std::copy_n(groups.data<int64_t>(), x.size(), narrow.mutable_data<int32_t>());
  return {std::move(values), std::move(narrow)};
}

Found top_k(const Device& device, const Tensor& x, int64_t k) {
  const int64_t width = x.dim(-1);
  if (!std::in_range<int32_t>(width)) fail("The rows of shape ", x.shape(), " are too long.");
  Shape shape = x.shape();
  shape[shape.rank() - 1] = k;
  Tensor indices = device.allocate(int32, shape);
  device.parallel_for(k == 0 ? 0 : x.size() / width, 4 * width, [&](int64_t first, int64_t last) {
    Tensor scratch = device.allocate(int32, {width});
    const std::span<int32_t> order = scratch.mutable_values<int32_t>();
    for (int64_t row = first; row < last; ++row) {
      dispatch_number(x.dtype(), [&]<class T>() { rank_row(x.data<T>() + row * width, order, k); });
      std::copy_n(order.begin(), k, indices.mutable_data<int32_t>() + row * k);
    }
  });
  Tensor values = gather(device, x, indices, -1, -1);
  return {std::move(values), std::move(indices)};
}

Tensor nonzero_positions(const Device& device, const Tensor& x) {
  return dispatch_number(x.dtype() == boolean ? uint8 : x.dtype(), [&]<class T>() {
    const T* in = x.data<T>();
    const int64_t count = x.size() - std::count(in, in + x.size(), T{0});
    Tensor result = device.allocate(int64, {count, x.rank()});
    int64_t* out = result.mutable_data<int64_t>();
    std::array<int64_t, Shape::kMaxRank> position{};
    for (int64_t i = 0; i < x.size(); ++i) {
      if (in[i] != 0) out = std::copy_n(position.begin(), x.rank(), out);
      for (int axis = x.rank() - 1; axis >= 0 && ++position[axis] == x.shape()[axis]; --axis) {
        position[axis] = 0;
      }
    }
    return result;
  });
}

}  // namespace runnel::kernels
