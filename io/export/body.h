// Writes TensorFlow's nodes, at a graph's top level or in a function.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runnel/core/graph_state.h"
#include "runnel/io/proto/graph.pb.h"

namespace runnel::internal {

using DataTypes = std::vector<proto::DataType>;

/// A tensor of the graph that is being written.
struct Wire {
  std::string name;  // As an input spells it, where the tensor is at home.
  proto::DataType type = proto::DT_INVALID;
  const void* home = nullptr;
};

using Wires = std::vector<Wire>;

/// A list of nodes. A function's nodes may take the wires of the bodies around it, which then
/// become its arguments.
class Body {
 public:
  /// Fills a function, given the loop's variables if it has any, and returns its results.
  using Build = absl::FunctionRef<Wires(Body&, const Wires&)>;

  /// The top level of `graph`.
  Body(proto::GraphDef& graph, UniqueNames& names) : graph_(graph), names_(names) {}

  /// The nearest name that TensorFlow allows and that nothing in the graph or its functions has.
  std::string claim(std::string_view wanted);

  /// Adds a node of an op in the signature table. The attributes that follow from the inputs are
  /// derived, and integers are cast to the width that the op takes. `results` gives the types that
  /// nothing else does.
  Wires add(std::string_view op, const Wires& inputs, const Attrs& attrs = {},
            const DataTypes& results = {});
  /// The same for a node whose attributes are all in `described`.
  Wires add_described(std::string_view op, Wires inputs, proto::NodeDef described);
  /// `add`, for the first output.
  Wire call(std::string_view op, const Wires& inputs, const Attrs& attrs = {},
            const DataTypes& results = {});
  Wire constant(const Tensor& value);
  /// Adds a node with no checks and no attributes.
  proto::NodeDef& add_node(std::string_view op, const Wires& inputs);

  /// `shapes` hold in every iteration. If there are too few, the rest are unknown.
  Wires add_while(const Wires& initial, const std::vector<Shape>& shapes, Build condition,
                  Build step);
  Wires add_if(const Wire& predicate, Build if_true, Build if_false);

  /// Makes a node of this function run on every call.
  void add_target(const std::string& node);
  proto::NodeDef& last_node() const { return *last_; }
  /// Gives the next node a name that was claimed.
  void name_next(std::string claimed) { next_name_ = std::move(claimed); }

  /// The names of the next nodes start with this.
  std::string scope;
  /// The nodes of this body that the next nodes wait for.
  std::vector<std::string> after;

 private:
  struct Arguments;

  Body(Body& outer, Arguments& arguments);

  std::string input_name(const Wire& wire);
  void add_results(const Wires& results);
  /// Puts the function in the library, and returns its name.
  std::string finish(std::string_view kind);

  proto::GraphDef& graph_;
  UniqueNames& names_;
  Arguments* arguments_ = nullptr;  // Null at the top level.
  proto::FunctionDef function_;
  proto::NodeDef* last_ = nullptr;
  std::string next_name_;
};

proto::AttrValue& add_attr(proto::NodeDef& node, std::string_view name);
proto::TensorProto to_proto(const Tensor& tensor);

}  // namespace runnel::internal
