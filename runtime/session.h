#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/core/data.h"
#include "runnel/core/graph.h"
#include "runnel/ops/autodiff/gradients.h"

namespace runnel {

class Profiler;

/// The optimisations applied when a plan is made. None changes a result by more than rounding.
struct Passes {
  bool fold_constants = true;
  bool merge_duplicates = true;
  bool skip_copies = true;
  bool sink_gathers = true;
  bool hoist_invariants = true;
  bool batch_matmuls = true;
  bool tune_matmuls = true;
  bool scalar_loops = true;
  bool fuse_elementwise = true;
  bool overlap_loops = true;
  bool split_batches = true;

  static Passes none();
};

struct SessionOptions {
  /// The most threads that a run uses, the caller's included; 0 is one for each core that the
  /// process may use, within its cgroup's quota. Results have the same bits for any number.
  int threads = 0;
  Passes passes = {};
  /// If given, it measures every kernel that the session runs. It must outlive the session.
  Profiler* profiler = nullptr;
  /// Ends a run with INVALID_ARGUMENT at the first op that makes a NaN from inputs that hold none,
  /// before anything uses it. Each result is then read once more, and ops are not fused.
  bool stop_at_nan = false;
};

/// Limits on one run. It stops within a few milliseconds, inside a loop or a queue's wait too,
/// but never in the middle of a write to a variable.
struct RunOptions {
  /// Past it, the run ends with DEADLINE_EXCEEDED.
  std::optional<std::chrono::duration<double>> timeout = {};
  /// Once it returns true, the run ends with CANCELLED. It is asked every few milliseconds, from
  /// any of the run's threads, perhaps from several at once.
  std::function<bool()> is_cancelled = {};
  /// The most that `Results::peak_bytes` may reach; past it, the run ends with RESOURCE_EXHAUSTED.
  /// 0 is the machine's memory, or the limit of the process's cgroup if that is less.
  int64_t max_bytes = 0;
};

/// Data for a placeholder, or for any other value outside loops and conds.
struct Feed {
  Feed(Value value, Tensor tensor);
  template <class Kind>
  requires(std::is_convertible_v<Kind, Data> && !std::is_convertible_v<Kind, Tensor>)
      Feed(Value value, Kind content)
      : value(std::move(value)), data(std::move(content)) {}
  /// Feeds the C++ bool, such as `!grad`.
  Feed(Value value, const LogicalExpression& test) : Feed(std::move(value), Tensor(bool{test})) {}
  /// Throws, and explains: a feed is data, which a graph's value is not.
  Feed(const Value& value, const Value& not_data, SourceLine line = SourceLine::here());

  Value value;
  Data data;
};

/// What a run gave: one `Data` for each fetch. They are the caller's own, and never change.
class Results {
 public:
  Results(std::vector<Data> data, int64_t peak_bytes, int64_t allocated_bytes)
      : data_(std::move(data)), peak_bytes_(peak_bytes), allocated_bytes_(allocated_bytes) {}

  /// Throws if there is no such fetch.
  const Data& operator[](size_t fetch) const;
  size_t size() const { return data_.size(); }
  auto begin() const { return data_.begin(); }
  auto end() const { return data_.end(); }

  /// The most memory that the run held at once, not counting feeds, constants and old variables.
  int64_t peak_bytes() const { return peak_bytes_; }
  /// All the memory that the run asked for. Every copy of a tensor counts here.
  int64_t allocated_bytes() const { return allocated_bytes_; }

 private:
  std::vector<Data> data_;
  int64_t peak_bytes_;
  int64_t allocated_bytes_;
};

/// Runs a graph, and holds its variables and queues. Any number of threads may call `run` at once,
/// and those calls must end before the session does. The graph must outlive the session, and may
/// grow between runs. Destroying a session stops and joins the threads of its queue runners.
///
/// A child of `fork` may destroy the session. It may also run it, unless a run was under way at the
/// fork or queue runners had been started: then its runs end with FAILED_PRECONDITION.
class Session {
 public:
  explicit Session(const Graph& graph, SessionOptions options = {});
  explicit Session(Graph&& graph, SessionOptions options = {}) = delete;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Computes `fetches`, running only the nodes that they need. Operations and None give empty
  /// data, and a TensorArray is stacked. A variable is read after the run's writes.
  ///
  /// The first run with given fetches and fed values makes a plan, which later runs reuse. After an
  /// error the session is still usable, and keeps the writes that came before it.
  absl::StatusOr<Results> run(const Values& fetches, const std::vector<Feed>& feeds = {},
                              const RunOptions& options = {});

  const Graph& graph() const;

  /// Not part of the API.
  class State;
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

}  // namespace runnel
