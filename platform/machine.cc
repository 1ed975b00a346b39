#include "runnel/platform/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace runnel::internal {
namespace {

using Fields = std::vector<std::string>;

std::vector<Fields> read_table(const std::string& path, char separator, int most_splits) {
  std::ifstream file(path);
  std::vector<Fields> rows;
  for (std::string line; std::getline(file, line);) {
    rows.push_back(absl::StrSplit(line, absl::MaxSplits(separator, most_splits)));
  }
  return rows;
}

bool lists(const std::string& names, const std::string& name) {
  return absl::StrContains(',' + names + ',', ',' + name + ',');
}

// A file that is missing, or says "max" or -1, sets no limit.
void apply_limits(const std::string& folder, CgroupLimits& limits) {
  for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
    int64_t bytes = 0;
    std::ifstream(folder + name) >> bytes;
    if (bytes > 0) limits.bytes = std::min(limits.bytes, bytes);
  }
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(folder + "/cpu.max") >> quota >> period;
  std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
  std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  if (quota > 0 && period > 0) limits.cores = std::min(limits.cores, (quota - 1) / period + 1);
}

const CgroupLimits& cgroup_limits() {
  static const CgroupLimits limits = read_cgroup_limits();
  return limits;
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::string& root) {
  CgroupLimits limits;
  // A group's fields are a number, its controllers (none in version 2) and its path.
  const std::vector<Fields> groups = read_table(root + "/proc/self/cgroup", ':', 2);
  // A mount's fourth and fifth fields are the group that it shows and where. Its last three are its
  // type, its source and its options.
  for (const Fields& mount : read_table(root + "/proc/self/mountinfo", ' ', 100)) {
    if (mount.size() < 10) continue;
    const std::string& type = mount[mount.size() - 3];
    const auto shows = [&](const std::string& controllers) {
      const auto has = [&](const char* name) {
        return lists(controllers, name) && lists(mount.back(), name);
      };
      return controllers.empty() ? type == "cgroup2"
                                 : type == "cgroup" && (has("cpu") || has("memory"));
    };
    for (const Fields& group : groups) {
      if (group.size() != 3 || !shows(group[1])) continue;
      const std::string top = mount[3] == "/" ? "" : mount[3];
      if (!absl::StartsWith(group[2] + '/', top + '/')) continue;
      const std::string mount_point = root + mount[4];
      for (std::string path = group[2].substr(top.size());; path.erase(path.rfind('/'))) {
        apply_limits(mount_point + path, limits);
        if (path.empty()) break;
      }
    }
  }
  return limits;
}

int available_cores() {
  const auto within_quota = [](int64_t cores) {
    return static_cast<int>(std::clamp<int64_t>(cores, 1, cgroup_limits().cores));
  };
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return within_quota(CPU_COUNT(&cores));
#endif
  return within_quota(std::thread::hardware_concurrency());
}

int64_t available_bytes() {
  static const int64_t bytes =
      std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_limits().bytes);
  return bytes;
}

}  // namespace runnel::internal
