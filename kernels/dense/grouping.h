#pragma once

#include <utility>

#include "runnel/core/device.h"

namespace runnel::kernels {

/// The numbers in [0, count), sorted into groups by a counting sort. Each group rises.
class Grouping {
 public:
  /// `group_of(i)` is called twice for each number, and must be in [0, groups).
  template <class GroupOf>
  Grouping(const Device& device, int64_t count, int64_t groups, GroupOf group_of)
      : members_(device.allocate(int64, {count})), ends_(device.zeros(int64, {groups})) {
    int64_t* members = members_.mutable_data<int64_t>();
    int64_t* next = ends_.mutable_data<int64_t>();
    for (int64_t i = 0; i < count; ++i) ++next[group_of(i)];
    for (int64_t group = 0, start = 0; group < groups; ++group) {
      const int64_t size = std::exchange(next[group], start);
      start += size;
    }
    for (int64_t i = 0; i < count; ++i) members[next[group_of(i)]++] = i;
  }

  std::span<const int64_t> operator[](int64_t group) const {
    const int64_t* members = members_.data<int64_t>();
    const int64_t* ends = ends_.data<int64_t>();
    return {members + (group == 0 ? 0 : ends[group - 1]), members + ends[group]};
  }

 private:
  Tensor members_, ends_;
};

}  // namespace runnel::kernels
