#include "runnel/kernels/dense/selection.h"

#include <bit>
#include <cmath>

#include "absl/hash/hash.h"
#include "runnel/core/dispatch.h"
#include "runnel/kernels/dense/gather.h"
#include "runnel/kernels/pacer.h"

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
  Pacer pacer(device);
  for (size_t i = 0; i < elements.size(); ++i, pacer.advance()) {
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

// An element of a row. Its key has the elements' order, with NaN on top.
struct Ranked {
  int64_t key;
  int64_t index;
};

template <class T>
int64_t key_of(T number) {
  if constexpr (std::is_floating_point_v<T>) {
    constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
    if (std::isnan(number)) return kMost;
    if (number == 0) return 0;  // Both zeros are equal.
    const auto bits = std::bit_cast<int64_t>(static_cast<double>(number));
    return bits < 0 ? bits ^ kMost : bits;
  } else {
    return number;
  }
}

// Moves the best `k` to the front, with the worst of them last, or sorted. Of equal keys, the first
// in the row is the better.
void keep_best(Pacer& pacer, std::span<Ranked> ranked, int64_t k, bool sort) {
  const auto is_better = [&pacer](const Ranked& a, const Ranked& b) {
    pacer.advance();
    return a.key != b.key ? a.key > b.key : a.index < b.index;
  };
  std::nth_element(ranked.begin(), ranked.begin() + k - 1, ranked.end(), is_better);
  if (sort) std::sort(ranked.begin(), ranked.begin() + k - 1, is_better);
}

// Collects the elements that beat the k-th best so far, and drops all but `k` whenever `room` is
// full. That takes linear time for any order of the row.
template <class T>
void rank_row(const Device& device, std::span<const T> row, int64_t k, std::span<Ranked> room) {
  Pacer pacer(device);
  size_t count = 0, i = 0;
  for (; i < room.size(); ++i, pacer.advance())
    room[count++] = {key_of(row[i]), static_cast<int64_t>(i)};
  while (i < row.size()) {
    keep_best(pacer, room, k, false);
    const T worst = row[room[k - 1].index];
    for (count = k; count < room.size() && i < row.size(); ++i, pacer.advance()) {
      if (!(row[i] <= worst)) room[count++] = {key_of(row[i]), static_cast<int64_t>(i)};
    }
  }
  keep_best(pacer, room.first(count), k, true);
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
  if (index_dtype == int32 && !std::in_range<int32_t>(count - 1)) {
    fail("There are ", count, " distinct elements, so their positions need int64.");
  }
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
    const int64_t capacity = std::min(width, 2 * k + 8);
    Tensor scratch = device.allocate(int64, {capacity, 2});
    const std::span<Ranked> room(scratch.mutable_data<Ranked>(), capacity);
    for (int64_t row = first; row < last; ++row) {
      dispatch_number(x.dtype(), [&]<class T>() {
        rank_row(device, std::span(x.data<T>() + row * width, width), k, room);
      });
      std::transform(room.begin(), room.begin() + k, indices.mutable_data<int32_t>() + row * k,
                     [](const Ranked& ranked) { return static_cast<int32_t>(ranked.index); });
    }
  });
  Tensor values = gather(device, x, indices, -1, -1);
  return {std::move(values), std::move(indices)};
}

Tensor nonzero_positions(const Device& device, const Tensor& x) {
  return dispatch_number(x.dtype() == boolean ? uint8 : x.dtype(), [&]<class T>() {
    const T* in = x.data<T>();
    int64_t count = x.size();
    serial_for(device, x.size(), [&](int64_t first, int64_t last) {
      count -= std::count(in + first, in + last, T{0});
    });
    Tensor result = device.allocate(int64, {count, x.rank()});
    int64_t* out = result.mutable_data<int64_t>();
    std::array<int64_t, Shape::kMaxRank> position{};
    Pacer pacer(device);
    for (int64_t i = 0; i < x.size(); ++i, pacer.advance()) {
      if (in[i] != 0) out = std::copy_n(position.begin(), x.rank(), out);
      for (int axis = x.rank() - 1; axis >= 0 && ++position[axis] == x.shape()[axis]; --axis) {
        position[axis] = 0;
      }
    }
    return result;
  });
}

}  // namespace runnel::kernels
