// What flows along the edges of a graph that is being imported, and the nodes that stand for it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runnel/core/graph_state.h"
#include "runnel/io/proto/tensor.pb.h"
#include "runnel/ops/state/variables.h"

namespace runnel::internal {

/// An output of one of TensorFlow's nodes. An optional with no value is an empty item, and so is a
/// TensorArray's handle, as its flow carries the whole array.
struct Item {
  Item() = default;
  Item(Value value) : value(std::move(value)) {}

  /// Whether it can be a loop variable or a cond's result.
  bool is_data() const { return value && gap == nullptr && !is_handle(); }
  bool is_handle() const {
    return value.is_dense() && value.output().type().is_resource && !variable;
  }
  /// The node to wait for in order to wait for this, if any.
  Node* last_node() const { return after != nullptr || !value ? after : value.output().node; }

  /// A tensor, an array, a variable or a lookup table.
  Value value;
  /// For one of TensorFlow 1's references: the variable, of which `value` may be a read.
  Value variable;
  /// What must run before the variable is used.
  Node* after = nullptr;
  /// Set if this comes from a node that could not be imported. Its type is then not known until
  /// some node uses it, and `value` only carries the dependency.
  const Node* gap = nullptr;
  /// For a list of lists or of optionals that holds nothing yet. Files do not say what those hold,
  /// so it takes the type of the first element that it gets, or of the list that it stands beside.
  bool is_untyped = false;
};

using Items = std::vector<Item>;

/// Where in a checkpoint an output of a RestoreV2 node lies.
struct SavedKey {
  std::string key;
  std::string slice;  // See `slice_named`.
};

/// Stands for a node whose shape rule failed, and fails the runs that need it with that error.
extern const OpDef kInvalid;
const absl::Status& error_of(const Node& invalid);
/// Whether a node is a gap: one of those, or one that stands for an unsupported op.
bool is_gap(const Node& node);

/// Makes the node count as an unsupported op. `feature` is the part of it that Runnel lacks.
[[noreturn]] void refuse_feature(std::string_view feature);
inline constexpr std::string_view kUnstructured = "unstructured control flow";

/// Adds nodes to the graph's open block, under its open control dependencies.
class Emitter {
 public:
  explicit Emitter(Graph& graph) : graph(graph), state(Access::state(graph)) {}

  /// Adds a node that has exactly this name, unless that is taken.
  Node* add(const OpDef& op, std::vector<Output> inputs, Attrs attrs, const std::string& name);

  /// Makes the nodes that follow wait for `node`, unless that is null or can make no difference.
  void wait_for(Node* node);
  /// Whether the node, or any that it needs, writes or asserts.
  bool follows_write(const Node& node);
  /// A node that waits for all of the open control dependencies, or null if there are none.
  Node* group();

  /// The item as a tensor or an array. A variable is read, and a reference's read is renewed if the
  /// variable may have changed since: in TensorFlow 1 the two share their memory.
  Value read(const Item& item);
  /// The item as the condition of the While or If of this name.
  Value predicate(const Item& item, const std::string& name);
  /// The item, made to wait for the open control dependencies. With a `name`, it is a new node.
  Item pass_on(Item item, const std::string& name = "");
  /// The item as the open block can use it. One from a branch that has been closed, as gradients in
  /// TensorFlow 1 have, becomes another result of that If.
  Item reach(Item item);

  // Gaps. Each needs its inputs, so that one error can list all the unsupported ops of a run.

  Item unsupported(const std::string& op, const Items& inputs, const std::string& name);
  Item invalid(const Error& error, const Items& inputs, const std::string& name);
  /// A gap that only follows from another.
  Item blocked(const Node& gap, const Items& inputs, const std::string& name);
  /// A gap's output as a value of some type. It can be fed.
  Value stand_in(const Item& item, const Type& type);

  void note_write(const Value& variable) { last_write_[variable.output().node] = next_id(); }

  Graph& graph;
  GraphState& state;
  /// Whether a loop that is being built writes to reference variables.
  bool loop_assigns = false;
  /// What has been found to hold for the variables of each loop, by its name.
  absl::flat_hash_map<std::string, Types> loop_types;
  int invalid_count = 0;

 private:
  int next_id() const { return static_cast<int>(state.nodes.size()); }
  Item add_gap(const OpDef& op, Attrs attrs, const Items& inputs, const std::string& name);
  Value reach(const Value& value);

  absl::flat_hash_map<const Node*, int> last_write_;
  std::vector<bool> follows_write_;  // By id, as far as it has been asked.
};

/// What a branch gives in place of a value that only the other branch has.
Value filler(Graph& graph, const Type& type);

/// A list as long as an untyped one, of this type.
Value typed_list(const Value& untyped, const Type& type);

/// A condition as TensorFlow reads it: a scalar that is not zero, or any other tensor that is not
/// empty.
Value truth_of(const Value& x);

/// The type of a tensor of unknown shape; nothing for a dtype that Runnel lacks.
std::optional<Type> dense_type(proto::DataType type);

inline Value as_operation(Node* node) { return {Value::Kind::operation, {node->output()}}; }

}  // namespace runnel::internal
