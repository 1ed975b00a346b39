#pragma once

#include <array>
#include <utility>

#include "runnel/core/access.h"
#include "runnel/kernels/pacer.h"

namespace runnel::kernels {

/// A stable counting sort of the numbers in [0, count). `group_of(i)` must be in [0, groups).
/// `place(i, position)` is told where each number goes. Both may be called from several threads.
/// Returns where each group starts, and then `count`, as int64.
template <class GroupOf, class Place>
Tensor sort_into_groups(const Device& device, int64_t count, int64_t groups, GroupOf group_of,
                        Place place) {
  // Each group's counter moves from its start to its end, which is the next group's start.
  Tensor starts = device.zeros(int64, {groups + 1});
  int64_t* const next = starts.mutable_data<int64_t>() + 1;
  serial_for(device, count, [=](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) ++next[group_of(i)];
  });
  for (int64_t group = 0, start = 0; group < groups; ++group) {
    const int64_t size = std::exchange(next[group], start);
    start += size;
  }

  // Each part of the work reads all the numbers, and places those of its own groups, so that
  // threads write far apart. The result is the same for any number of parts.
  const int64_t parts =
      std::min(count, groups) < 4096 ? 1 : std::min(Access::thread_count(device), 4);
  const auto place_groups = [=](int64_t lowest, int64_t end, int64_t first, int64_t last) {
    std::array<int64_t, 64> own;
    for (int64_t i = first; i < last;) {
      size_t found = 0;
      for (; i < last && found < own.size(); ++i) {
        const int64_t group = group_of(i);
        own[found] = i;
        found += (group >= lowest) & (group < end);  // A branch would often be mispredicted.
      }
      for (const int64_t number : std::span(own).first(found))
        place(number, next[group_of(number)]++);
    }
  };
  device.parallel_for(parts, count, [&](int64_t first_part, int64_t last_part) {
    serial_for(device, count, [&](int64_t first, int64_t last) {
      if (parts > 1)
        return place_groups(groups * first_part / parts, groups * last_part / parts, first, last);
      for (int64_t i = first; i < last; ++i) place(i, next[group_of(i)]++);
    });
  });
  return starts;
}

/// The numbers in [0, count), sorted into groups as above.
class Grouping {
 public:
  template <class GroupOf>
  Grouping(const Device& device, int64_t count, int64_t groups, GroupOf group_of)
      : members_(device.allocate(int64, {count})),
        starts_(sort_into_groups(device, count, groups, group_of,
                                 [members = members_.mutable_data<int64_t>()](
                                     int64_t i, int64_t at) { members[at] = i; })) {}

  std::span<const int64_t> operator[](int64_t group) const {
    const int64_t* members = members_.data<int64_t>();
    const int64_t* starts = starts_.data<int64_t>();
    return {members + starts[group], members + starts[group + 1]};
  }

 private:
  Tensor members_, starts_;
};

}  // namespace runnel::kernels
