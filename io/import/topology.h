// The structure of a list of NodeDefs: its edges, the loops and conds that TensorFlow 1 spells with
// Switch and Merge, and an order in which to import it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runnel/io/op_signature.h"

namespace runnel::internal {

/// How deep loops, conds and calls may nest. It bounds every recursion over them.
inline constexpr int kMostNesting = 200;

/// An output of a vertex.
struct Edge {
  int vertex = -1;
  int index = 0;

  friend auto operator<=>(Edge, Edge) = default;
  template <class State>
  friend State AbslHashValue(State state, Edge edge) {
    return State::combine(std::move(state), edge.vertex, edge.index);
  }
};

/// A node, a function's argument, or a whole loop.
struct Vertex {
  enum class Kind : uint8_t {
    op,            // Any node not listed below.
    argument,      // Has no NodeDef.
    passage,       // Passes its first input on, as Enter and Switch do.
    pivot,         // A Switch of its own predicate, which ties nodes with no inputs to a branch.
    cond_merge,    // Its inputs are the false branch's result, then the true one's.
    loop_merge,    // A loop variable. Its one input is the first value.
    exit,          // Its one input is the loop_merge whose last value it gives.
    loop,          // Has no NodeDef. It waits for the whole frame, and the exits wait for it.
    unstructured,  // Control flow that is neither a cond nor a loop.
  };

  const proto::NodeDef* node = nullptr;
  const OpSignature* signature = nullptr;
  Kind kind = Kind::op;
  std::vector<Edge> inputs;
  std::vector<int> controls;
  int output_count = 0;   // For an unknown op, as many as are used.
  std::string_view lack;  // A feature that Runnel lacks, if the node is known to need one.

  int region = 0;           // Where it runs.
  int rank = 0;             // Its place in the order.
  int inner = -1;           // A loop's frame; a cond_merge's false branch; a loop_merge's position.
  int group = -1;           // Shared by the cond_merges that become one If.
  int next = -1;            // A loop_merge's NextIteration.
  bool true_first = false;  // Whether a cond_merge's node lists the true branch first.
};

/// The top level, a branch, or a loop's frame. A cond's true branch follows its false one.
struct Region {
  int parent = -1;
  int depth = 0;
  bool is_frame = false;
  Edge predicate;  // A frame's is its LoopCond.

  // For a frame.
  int loop = -1;
  std::vector<int> merges;
  bool assigns = false;  // Whether anything in it writes to a reference variable.
};

/// Vertices come in the order of the arguments, then of the nodes. Region 0 is the top level.
struct Topology {
  std::vector<Vertex> vertices;
  std::vector<Region> regions = {{}};
  absl::flat_hash_map<std::string_view, int> by_name;

  // For a function.
  std::string_view name;
  int argument_count = 0;
  std::vector<Edge> results;
  std::vector<proto::DataType> result_types;
  std::vector<int> control_results;
};

/// Finds the conds and loops, and ranks the vertices: edges first, then reads before writes.
/// Throws if there is a cycle.
void find_structure(Topology& topology);

/// The op's name, less the "Ref" of its form for reference variables.
std::string_view plain_op(const proto::NodeDef& node);
/// Whether this op just runs the function in its attribute "f".
inline bool is_plain_call(std::string_view op) {
  return op == "PartitionedCall" || op == "StatefulPartitionedCall";
}
/// Such as `MatMul "scores"`.
std::string label_of(const proto::NodeDef& node);

}  // namespace runnel::internal
