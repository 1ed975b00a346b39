#pragma once

#include <utility>

#include "runnel/core/access.h"
#include "runnel/kernels/pacer.h"

namespace runnel::kernels {

/// A stable counting sort of the numbers in [0, count). `group_of(i)` is called twice for each, and
/// must be in [0, groups). `place(i, position)` is told where each goes. Both may be called from
/// several threads. Returns where each group starts, and then `count`, as int64.
template <class GroupOf, class Place>
Tensor sort_into_groups(const Device& device, int64_t count, int64_t groups, GroupOf group_of,
                        Place place) {
  // Each part of the numbers has its own counters. The result is the same for any number of parts.
  const int64_t parts = std::clamp<int64_t>(count / 2 / std::max<int64_t>(groups, 16384), 1,
                                            Access::thread_count(device));
  const int64_t size = (count + parts - 1) / parts;
  Tensor counters = device.zeros(int64, {parts, groups});
  int64_t* const next = counters.mutable_data<int64_t>();
  const auto for_each_number = [&](auto visit) {
    device.parallel_for(parts, size, [&](int64_t first_part, int64_t last_part) {
      for (int64_t part = first_part; part < last_part; ++part) {
        const int64_t start = part * size;
        int64_t* const own = next + part * groups;
        serial_for(device, std::min(size, count - start), [=](int64_t first, int64_t last) {
          for (int64_t i = start + first; i < start + last; ++i) visit(i, own[group_of(i)]++);
        });
      }
    });
  };
  for_each_number([](int64_t, int64_t) {});
  Tensor starts = device.allocate(int64, {groups + 1});
  int64_t* const start_of = starts.mutable_data<int64_t>();
  int64_t position = 0;
  serial_for(device, groups, [&](int64_t first, int64_t last) {
    for (int64_t group = first; group < last; ++group) {
      start_of[group] = position;
      for (int64_t part = 0; part < parts; ++part) {
        const int64_t members = std::exchange(next[part * groups + group], position);
        position += members;
      }
    }
  });
  start_of[groups] = count;
  for_each_number(place);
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
