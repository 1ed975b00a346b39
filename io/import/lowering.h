// How one of TensorFlow's nodes becomes Runnel's. Most ops are found by name among the `OpDef`s;
// the rest have a `Lowering`, which builds them from other ops.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "runnel/io/import/emitter.h"
#include "runnel/io/op_signature.h"
#include "runnel/io/ops/registry.h"

namespace runnel::internal {

/// What lowerings know of the whole graph, and find out about it.
struct GraphFacts {
  int producer = 0;  // The version of the GraphDef.
  /// The reference variables that an Assign may give another shape.
  absl::flat_hash_set<std::string> reshaped_variables = {};
  absl::flat_hash_map<Output, SavedKey> restored_keys = {};
  /// The handles of the lookup tables, by their names.
  absl::flat_hash_map<std::string, Value> tables = {};
};

/// Thrown for an input that is a gap, where no stand-in will do.
struct Blocked {
  const Node* gap;
};

/// A node that is being imported.
class SourceNode {
 public:
  /// `signature` is null for a custom op.
  SourceNode(Emitter& emitter, GraphFacts& facts, const proto::NodeDef& node,
             const OpSignature* signature, const std::string& name, const Items& inputs);

  /// Builds a node that has a signature. A dtype or a rank that the op lacks is UNIMPLEMENTED.
  Items lower() const;

  const std::string& op() const { return node_.op(); }
  /// With the names of the calls that it is inside.
  const std::string& name() const { return name_; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  const std::vector<proto::DataType>& input_types() const { return input_types_; }
  std::vector<proto::DataType> output_types() const;

  /// An input of any kind but a gap.
  const Item& item(int i) const;

  // Each of these throws if the input is of another kind.

  Value input(int i) const;
  std::vector<Value> inputs(int first = 0) const;
  Value array(int i) const;
  /// The nodes that follow wait for the writes that the edge has passed.
  Value variable(int i) const;
  /// Checks that an input is a TensorArray's handle.
  void require_array_handle(int i) const;

  /// The node's attribute or its default. Throws if there is neither.
  const proto::AttrValue& attr(std::string_view attr_name) const;
  /// One of Runnel's own attributes, which start with an underscore. Empty if it is missing.
  const proto::AttrValue& setting(std::string_view attr_name) const;
  DType dtype(std::string_view attr_name) const;
  Shape shape(std::string_view attr_name) const;
  /// All of them, as an `OpDef` reads them.
  Attrs attrs() const;

  /// Adds a node of the same name with this op, and returns its outputs or, if it has none, its
  /// operation.
  Items add(const OpDef& op_def, const std::vector<Value>& values, Attrs attrs) const;
  /// The same for one of Runnel's ops, with the node's own attributes and `more`.
  Items add(std::string_view op_name, const std::vector<Value>& values, Attrs more = {}) const;
  /// The same with the node's own inputs too.
  Items add_as(std::string_view op_name) const;
  /// Builds the node again on other inputs, with real numbers in place of complex ones.
  Items as_real(const Items& inputs) const;
  /// Makes the nodes that follow fail with this message unless a bool scalar holds.
  void require(const Value& condition, const std::string& message) const;

  Emitter& emitter;
  GraphFacts& facts;
  Graph& graph;

 private:
  Items build() const;
  /// Whether the node can be built if the attribute holds this type, and its inputs follow suit.
  bool builds_with(std::string_view type_attr, proto::DataType type) const;
  void require_declared_type(int i, DType actual) const;

  const proto::NodeDef& node_;
  const OpSignature* signature_;
  const std::string& name_;
  const Items& inputs_;
  std::vector<proto::DataType> input_types_;
};

struct Lowering {
  std::string_view op;
  Items (*build)(const SourceNode&);
};

using Lowerings = std::span<const Lowering>;

Lowerings tensor_lowerings();
Lowerings math_lowerings();
Lowerings attribute_lowerings();
Lowerings variable_lowerings();
Lowerings array_lowerings();
Lowerings layout_lowerings();
Lowerings sparse_lowerings();
Lowerings sequence_lowerings();
Lowerings feature_lowerings();
Lowerings complex_lowerings();
/// All of those, by their ops.
const absl::flat_hash_map<std::string_view, const Lowering*>& all_lowerings();

/// Null if there is none.
const Lowering* find_lowering(std::string_view op);

/// For a node that takes or gives complex numbers. Gives nothing if its op is not made for them.
std::optional<Items> lower_on_complex(const SourceNode& node);
/// For ZerosLike and AddN of lists and optionals.
Items lower_on_variants(const SourceNode& node);
/// TensorFlow's Div, in which integers round towards zero.
Value truncated_quotient(const Operand& x, const Operand& y);

}  // namespace runnel::internal
