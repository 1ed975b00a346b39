// How much of the machine this process may use.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace runnel::internal {

/// The cores that the calling thread may run on, or its cgroup's quota if that is less.
int available_cores();
/// The machine's memory, or the cgroup's limit if that is less.
int64_t available_bytes();

struct CgroupLimits {
  int64_t cores = std::numeric_limits<int64_t>::max();  // The CPU quota, rounded up.
  int64_t bytes = std::numeric_limits<int64_t>::max();
};

/// The tightest limits of this process's cgroups and their ancestors, in version 1 or 2. `root`
/// goes before the path of each file that is read.
CgroupLimits read_cgroup_limits(const std::string& root = "");

}  // namespace runnel::internal
