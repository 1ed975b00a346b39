// What TensorFlow's files take for granted about an op: its arguments, and its attributes with
// their defaults.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "runnel/core/attrs.h"
#include "runnel/io/proto/graph.pb.h"

namespace runnel::internal {

struct OpSignature {
  /// One tensor, or a list of them.
  struct Argument {
    std::string_view name;  // Outputs only.
    proto::DataType type = proto::DT_INVALID;
    std::string_view type_attr;   // Holds the type, if that is not fixed.
    std::string_view count_attr;  // Holds the length of a list of one type.
    std::string_view list_attr;   // Holds the types of a list.
    bool is_ref = false;
  };

  struct Attribute {
    std::string_view name;
    std::string_view kind;  // "int", "ints", "type", "func" and so on.
    std::optional<proto::AttrValue> default_value;
    bool is_required = false;
  };

  /// Throws unless the node has the attributes and the number of inputs that the op needs. The
  /// functions below need a node that has passed.
  void check(const proto::NodeDef& node, size_t input_count) const;

  /// The node's attribute, or else the default, or else null.
  const proto::AttrValue* find_attr(const proto::NodeDef& node, std::string_view attr) const;
  int64_t count(const proto::NodeDef& node, const Argument& argument) const;
  int64_t output_count(const proto::NodeDef& node) const;
  /// A type for each tensor of `inputs` or `outputs`; DT_INVALID where the node does not say.
  std::vector<proto::DataType> types(const proto::NodeDef& node,
                                     const std::vector<Argument>& arguments) const;

  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<Attribute> attributes;
};

/// By the op's name.
const std::map<std::string_view, OpSignature>& op_signatures();
/// Null for an op that is not in the table.
const OpSignature* find_signature(std::string_view op);
/// The text that they are read from.
std::string_view op_signature_table();

/// The attribute as the node itself has it, or null.
const proto::AttrValue* find_attr(const proto::NodeDef& node, std::string_view name);

/// Appends an attribute in the form that ops read, unless it has none. A list of dtypes becomes a
/// list of integers, a list of floats a tensor, and a list of strings one string with commas.
void append_attr(Attrs& attrs, std::string_view name, const proto::AttrValue& value,
                 std::string_view kind = "");

}  // namespace runnel::internal
