// The inside of a Graph: its nodes, and the context in which the next one is built.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "runnel/core/access.h"
#include "runnel/core/block.h"
#include "runnel/core/graph.h"
#include "runnel/core/op.h"
#include "runnel/core/scopes.h"

namespace runnel::internal {

/// Sends a graph's warnings to their handlers. Safe to share between threads.
class WarningRouter {
 public:
  /// With no kind, replaces every handler.
  void set_handler(std::optional<Warning::Kind> kind, WarningHandler handler);
  /// Diverts warnings, or stops doing so if given null. Returns where they were diverted before.
  std::vector<Warning>* capture_into(std::vector<Warning>* warnings);
  void report(const Warning& warning);

 private:
  std::recursive_mutex mutex_;
  WarningHandler handler_ = log_warning;
  std::map<Warning::Kind, WarningHandler> by_kind_;
  std::vector<Warning>* captured_ = nullptr;
};

/// Hands out "name", then "name_1", "name_2" and so on.
class UniqueNames {
 public:
  std::string claim(const std::string& name);

 private:
  absl::flat_hash_map<std::string, int> uses_;
};

struct VariableRecord {
  Node* handle;
  Node* initializer;
  bool trainable;
};

struct GraphState {
  explicit GraphState(Graph& owner) : graph(owner), root(&blocks.emplace_back()), block(root) {}

  /// Adds a node to the open block, with the open scopes' name and control dependencies, and infers
  /// its types. Throws, naming the op and the line, if an input is wrong.
  Node* add_node(const OpDef& op, std::vector<Output> inputs, Attrs attrs = {},
                 const std::string& name = "", std::shared_ptr<const Attachment> attachment = {});
  /// Adds a node that owns finished blocks. The outer values that they use join its inputs.
  Node* add_owner(const OpDef& op, std::vector<Output> inputs, std::vector<Block*> owned,
                  Types outputs, const std::string& name);
  /// Appends a node as it is, with no checks.
  Node* append(Node node);
  /// A new block inside the open one.
  Block* add_block();

  /// `value`, or its stand-in, as the open block can use it. Throws if there is none.
  Output visible(Output value);

  void set_line(SourceLine caller) {
    if (caller) line = caller;
  }

  Graph& graph;
  std::deque<Node> nodes;
  std::deque<Block> blocks;
  Block* root;
  UniqueNames names;
  WarningRouter warnings;

  std::vector<VariableRecord> variables;
  absl::flat_hash_map<std::string, size_t> variable_by_name;
  int64_t random_seed = 0;
  int64_t random_ops = 0;

  // The context of the next node.
  Block* block;
  SourceLine line;         // The last line of the user's program that was seen.
  std::string name_scope;  // Empty, or ends with a slash; so does `variable_scope`.
  std::string variable_scope;
  Reuse reuse = Reuse::no;
  std::vector<Node*> control_inputs;
  const Node* gradient_of = nullptr;
  Timing timing = Timing::in_order;
};

/// The node's attachment. Throws unless it is a `T`.
template <class T>
const T& attachment_of(const Node& node) {
  const auto* found = dynamic_cast<const T*>(node.attachment.get());
  if (found == nullptr) fail(node.label(), " was not built by its own builder.");
  return *found;
}

/// Appends to `owner.inputs` the outer values that its blocks use, and sets its effect.
void capture_outer_values(Node& owner);

/// Gives a variable another value for as long as it lives.
template <class T>
class Override {
 public:
  Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), old_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { variable_ = std::move(old_); }

 private:
  T& variable_;
  T old_;
};

/// Builds in another block, free of control dependencies, for as long as it lives.
class BlockScope {
 public:
  BlockScope(GraphState& state, Block* block)
      : block_(state.block, block),
        control_inputs_(state.control_inputs, {}),
        line_(state.line, state.line) {}

 private:
  Override<Block*> block_;
  Override<std::vector<Node*>> control_inputs_;
  Override<SourceLine> line_;
};

/// Calls `action`, and adds `place` and `line` to any error from it that has none yet.
template <class Action>
decltype(auto) blaming(std::string_view place, SourceLine line, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    if (!line) throw;
    throw error.at(place, line);
  }
}

}  // namespace runnel::internal
