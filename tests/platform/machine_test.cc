#include "runnel/platform/machine.h"

#include "tests/scratch.h"

namespace runnel::testing {
namespace {

using Limits = std::pair<int64_t, int64_t>;
constexpr int64_t kNone = std::numeric_limits<int64_t>::max();

class Cgroups : public WithScratch {
 protected:
  void put(const std::string& name, const std::string& line) const { write(name, line + '\n'); }
  Limits limits() const {
    const internal::CgroupLimits read = internal::read_cgroup_limits(path(""));
    return {read.cores, read.bytes};
  }
};

TEST_F(Cgroups, NoFilesSetNoLimit) { EXPECT_EQ(limits(), Limits(kNone, kNone)); }

TEST_F(Cgroups, Version2TakesTheTightestOfAGroupAndItsAncestors) {
  put("proc/self/cgroup", "0::/pod/app");
  put("proc/self/mountinfo",
      "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
      "30 20 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw");
  put("sys/fs/cgroup/pod/app/cpu.max", "max 100000");
  put("sys/fs/cgroup/pod/app/memory.max", "max");
  EXPECT_EQ(limits(), Limits(kNone, kNone));
  put("sys/fs/cgroup/pod/cpu.max", "250000 100000");
  put("sys/fs/cgroup/pod/memory.max", "2000000");
  put("sys/fs/cgroup/pod/app/memory.max", "1000000");
  EXPECT_EQ(limits(), Limits(3, 1000000));
}

TEST_F(Cgroups, Version2InANamespace) {
  put("proc/self/cgroup", "0::/");
  put("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw");
  put("sys/fs/cgroup/cpu.max", "50000 100000");
  put("sys/fs/cgroup/memory.max", "4096");
  EXPECT_EQ(limits(), Limits(1, 4096));
}

TEST_F(Cgroups, Version1WhereAContainerSeesOnlyItsOwnGroup) {
  put("proc/self/cgroup", "5:cpuset:/other\n4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/");
  put("proc/self/mountinfo",
      "31 20 0:27 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
      "32 20 0:28 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "536870912");
  EXPECT_EQ(limits(), Limits(kNone, 536870912));
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(limits(), Limits(2, 536870912));
}

}  // namespace
}  // namespace runnel::testing
