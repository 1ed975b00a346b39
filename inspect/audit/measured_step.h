// One run of a step, with what each of its kernels was given and gave.
#pragma once

#include <deque>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "runnel/inspect/profiler.h"
#include "runnel/runtime/plan.h"
#include "runnel/runtime/program.h"
#include "runnel/runtime/session.h"

namespace runnel::internal {

/// All the calls of one node's kernel.
struct Work {
  /// An input or an output. A variable counts as its value, and an array as a vector of handles.
  struct Operand {
    Output value;
    Shape shape = {};  // The largest that it had.
    int64_t bytes = 0;
    int64_t growths = 0;  // The calls in which it was larger than ever before.
    int64_t copies = 0;   // For a variable or an array: the calls that wrote to a copy of it.
  };

  const Operand& input(int i) const { return operands[i]; }
  const Operand& output(int i = 0) const { return operands[node->input_count() + i]; }

  const Node* node = nullptr;
  std::vector<Operand> operands;  // The inputs, then the outputs.
  OpCost cost = {};
};

/// The session's passes apply, except those that only fuse or tune, so that each cost has one op.
/// Its nodes are the plan's, which keep the names that they have in the graph.
class MeasuredStep {
 public:
  /// `readers` are nodes of the graph whose ids to note. Throws if the run fails.
  MeasuredStep(Session& session, const Request& request, std::vector<Tensor> feeds,
               const std::vector<const Node*>& readers);

  const std::deque<Node>& nodes() const { return Access::state(*plan_.program).nodes; }
  /// In the order of running.
  const std::deque<Work>& work() const { return work_; }
  const absl::flat_hash_set<int64_t>& ids_read(const Node& reader);
  /// Of a variable, a feed or a constant of the graph.
  Shape shape_of(const Node& source) const;

 private:
  static std::unique_ptr<Graph> program_noting_ids(const Graph& graph, Request request,
                                                   const std::vector<const Node*>& readers);
  void copy_variables(const Graph& graph, Resources& originals);
  void watch(Steps& steps, Resources& originals);

  Profiler profiler_;
  Resources resources_;
  Plan plan_;
  std::deque<Work> work_;
  absl::flat_hash_map<const Node*, Shape> shapes_;  // Of the graph's variables and feeds.
};

}  // namespace runnel::internal
