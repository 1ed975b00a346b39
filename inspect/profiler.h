#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "runnel/core/error.h"

namespace runnel {
namespace internal {
class Measurements;
}

/// What the calls of one node, or of all the nodes of one op, have cost.
struct OpCost {
  /// A node inside fused work.
  struct Member {
    std::string op;
    std::string node;
    SourceLine line;
  };

  /// A chain or a loop that runs as one schedule is "Fused", with its last node's or its own name.
  std::string op;
  std::string node;  // Empty in the total of an op, as is `line`.
  SourceLine line;
  int64_t calls = 0;
  double seconds = 0;
  /// The memory that the calls asked for: none for a view, or for a result computed in place.
  int64_t allocated_bytes = 0;
  /// What one "Fused" node computes, in order.
  std::vector<Member> members = {};
};

struct ProfilerOptions {
  /// How many calls of each node the trace shows one by one. A stretch of later calls is one event,
  /// so a trace does not grow with the length of a loop. The costs count every call.
  int traced_calls = 100;
};

/// Adds up time and bytes over the runs of the sessions that have it in their `SessionOptions`.
/// Such a session runs its loops one at a time, so that each cost has one owner. Safe to share
/// between threads. It must outlive those sessions.
class Profiler {
 public:
  explicit Profiler(ProfilerOptions options = {});
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// What has run, the slowest first. A While or an If has no entry unless it is fused.
  std::vector<OpCost> by_op() const;
  std::vector<OpCost> by_node() const;

  /// JSON in the Trace Event format, for Perfetto or chrome://tracing.
  std::string chrome_trace() const;

  /// Forgets the runs so far, such as one that warmed the session up.
  void clear();

 private:
  friend class internal::Access;

  std::unique_ptr<internal::Measurements> measurements_;
};

/// Prints a table of the costs by op, and one of the slowest nodes.
std::ostream& operator<<(std::ostream& out, const Profiler& profiler);

}  // namespace runnel
