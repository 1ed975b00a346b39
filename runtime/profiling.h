// How a session's kernels and schedules come to be measured and checked. inspect/ implements this.
#pragma once

#include <chrono>

#include "runnel/core/op.h"

namespace runnel {
class Profiler;
}

namespace runnel::internal {

class Measurements;

/// Has the plans made with these resources report to `profiler`.
void attach_profiler(Resources& resources, Profiler& profiler);

/// A line of a profile. It is false if no profiler is attached.
struct ProfileEntry {
  explicit operator bool() const { return measurements != nullptr; }

  Measurements* measurements = nullptr;
  int index = 0;
};

/// The entry of a node or, if there are `members`, of the fused work that is named after it.
ProfileEntry profile_entry(Resources& resources, const Node& node,
                           std::span<Node* const> members = {});

/// Adds the time and the memory that are used while it lives to an entry.
class Measurement {
 public:
  Measurement(ProfileEntry entry, const Device& device);
  Measurement(const Measurement&) = delete;
  Measurement& operator=(const Measurement&) = delete;
  ~Measurement();

 private:
  ProfileEntry entry_;
  const Device& device_;
  int64_t bytes_before_ = 0;
  std::chrono::steady_clock::time_point start_;
};

/// `kernel`, measured as the work of `node` if a profiler is attached.
Kernel profiled(Kernel kernel, const Node& node, Resources& resources);

/// The program, with a node after each op that stops the run if that op has made a NaN.
std::unique_ptr<Graph> with_nan_checks(Graph& program);

}  // namespace runnel::internal
