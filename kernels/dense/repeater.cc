#include "runnel/kernels/dense/repeater.h"

#include <algorithm>
#include <cstring>

#include "runnel/kernels/levels.h"

namespace runnel::kernels {
namespace {

template <class Bits>
void fill_bits(const std::byte* from, std::byte* to, int64_t count) {
  Bits bits;
  std::memcpy(&bits, from, sizeof(Bits));
  vectorised([=] {
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * sizeof(Bits), &bits, sizeof(Bits));
  });
}

}  // namespace

void fill_numbers(const std::byte* from, size_t size, std::byte* to, int64_t count) {
  if (size == 4) return fill_bits<uint32_t>(from, to, count);
  if (size == 8) return fill_bits<uint64_t>(from, to, count);
  fill_bits<uint8_t>(from, to, count);
}

Repeater::Repeater(const Tensor& x, const Shape& shape) : x_(x) {
  int64_t stride = 1;
  for (int back = 1; back <= shape.rank(); ++back) {
    const int64_t size = shape[shape.rank() - back];
    if (size == 1) continue;
    const bool repeats = back > x.rank() || x.shape()[x.rank() - back] == 1;
    if (rank_ > 0 && repeats == (axes_[rank_ - 1].stride == 0)) {
      axes_[rank_ - 1].size *= size;
    } else {
      axes_[rank_++] = {size, repeats ? 0 : stride};
    }
    if (!repeats) stride *= size;
  }
  if (rank_ == 0) axes_[rank_++] = {1, 0};
}

void Repeater::copy(int64_t first, int64_t count, std::byte* to) const {
  std::array<int64_t, Shape::kMaxRank> position{};
  int64_t offset = 0;
  for (int axis = 0; first > 0; ++axis) {
    position[axis] = first % axes_[axis].size;
    offset += position[axis] * axes_[axis].stride;
    first /= axes_[axis].size;
  }
  while (count > 0) {
    const int64_t run = std::min(count, axes_[0].size - position[0]);
    copy_run(offset, run, to);
    to += run * size_of(x_.dtype());
    count -= run;
    offset -= std::exchange(position[0], 0) * axes_[0].stride;
    for (int axis = 1; axis < rank_; ++axis) {
      offset += axes_[axis].stride;
      if (++position[axis] < axes_[axis].size) break;
      offset -= std::exchange(position[axis], 0) * axes_[axis].stride;
    }
  }
}

void Repeater::copy_run(int64_t offset, int64_t count, std::byte* to) const {
  const size_t size = size_of(x_.dtype());
  if (x_.dtype() == string) {
    const std::string* from = x_.data<std::string>() + offset;
    for (int64_t i = 0; i < count; ++i) {
      reinterpret_cast<std::string*>(to)[i] = from[i * axes_[0].stride];
    }
  } else if (axes_[0].stride == 0) {
    fill_numbers(x_.data() + offset * size, size, to, count);
  } else {
    std::memcpy(to, x_.data() + offset * size, count * size);
  }
}

}  // namespace runnel::kernels
