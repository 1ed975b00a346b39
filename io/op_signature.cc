#include "runnel/io/op_signature.h"

#include <algorithm>
#include <climits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "runnel/core/error.h"
#include "runnel/io/tensor_proto.h"

namespace runnel::internal {
namespace {

using proto::AttrValue;

// Removes and returns the text up to the first `separator`, or all of it.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    const std::string_view word = take_until(text, separator);
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

proto::DataType type_named(std::string_view name) {
  if (name == "resource") return proto::DT_RESOURCE;
  if (name == "complex64") return proto::DT_COMPLEX64;
  if (name == "variant") return proto::DT_VARIANT;
  for (const DType dtype : {float32, float64, int32, int64, uint8, boolean, string}) {
    if (name == name_of(dtype)) return to_proto(dtype);
  }
  return proto::DT_INVALID;
}

AttrValue parse_default(std::string_view kind, const std::string& text) {
  AttrValue value;
  if (kind == "int") {
    value.set_i(std::stoll(text));
  } else if (kind == "float") {
    float number = 0;
    if (absl::SimpleAtof(text, &number)) value.set_f(number);
  } else if (kind == "bool") {
    value.set_b(text == "true");
  } else if (kind == "string") {
    value.set_s(text == "\\t" ? "\t" : text);
  } else if (kind == "type") {
    value.set_type(type_named(text));
  } else if (kind == "shape") {
    value.mutable_shape()->set_unknown_rank(true);
  } else {
    AttrValue::ListValue& list = *value.mutable_list();
    for (const std::string_view item : split(text, ',')) list.add_i(std::stoll(std::string(item)));
  }
  return value;
}

OpSignature::Attribute parse_attribute(std::string_view text) {
  const bool has_default = text.find('=') != std::string_view::npos;
  const std::string_view name = take_until(text, ':');
  const std::string_view kind = take_until(text, '=');
  if (!has_default) return {name, kind, std::nullopt, true};
  return {name, kind, parse_default(kind, std::string(text)), false};
}

// Also adds the attributes that the argument names.
OpSignature::Argument parse_argument(std::string_view text, OpSignature& signature) {
  const auto imply = [&](std::string_view name, std::string_view kind) {
    auto& all = signature.attributes;
    if (std::none_of(all.begin(), all.end(), [&](const auto& a) { return a.name == name; })) {
      // The inputs themselves tell a lone type, so handwritten graphs may leave it out.
      all.push_back({name, kind, std::nullopt, kind != "type"});
    }
    return name;
  };
  OpSignature::Argument argument;
  if (text.find(':') != std::string_view::npos) argument.name = take_until(text, ':');
  argument.is_ref = text.starts_with('&');
  if (argument.is_ref) text.remove_prefix(1);
  if (text.starts_with('[')) {
    argument.list_attr = imply(text.substr(1, text.size() - 2), "types");
    return argument;
  }
  if (text.find('*') != std::string_view::npos) {
    argument.count_attr = imply(take_until(text, '*'), "int");
  }
  argument.type = type_named(text);
  if (argument.type == proto::DT_INVALID) argument.type_attr = imply(text, "type");
  return argument;
}

// Empty for an empty list, which fits every kind of list.
std::string_view kind_of(const AttrValue& value) {
  constexpr std::string_view kKinds[] = {"nothing", "",     "string", "int",    "float",
                                         "bool",    "type", "shape",  "tensor", "placeholder",
                                         "func"};
  if (!value.has_list()) return kKinds[value.value_case()];
  const AttrValue::ListValue& list = value.list();
  if (list.s_size() > 0) return "strings";
  if (list.i_size() > 0) return "ints";
  if (list.f_size() > 0) return "floats";
  if (list.b_size() > 0) return "bools";
  if (list.type_size() > 0) return "types";
  if (list.shape_size() > 0) return "shapes";
  if (list.tensor_size() > 0) return "tensors";
  return list.func_size() > 0 ? "funcs" : "";
}

}  // namespace

const std::map<std::string_view, OpSignature>& op_signatures() {
  static const auto signatures = [] {
    std::map<std::string_view, OpSignature> all;
    for (std::string_view line : split(op_signature_table(), '\n')) {
      OpSignature& signature = all[split(take_until(line, '|'), ' ')[0]];
      const std::vector<std::string_view> inputs = split(take_until(line, '|'), ' ');
      const std::vector<std::string_view> outputs = split(take_until(line, '|'), ' ');
      for (const auto word : split(line, ' ')) {
        signature.attributes.push_back(parse_attribute(word));
      }
      for (const auto word : inputs) signature.inputs.push_back(parse_argument(word, signature));
      for (const auto word : outputs) signature.outputs.push_back(parse_argument(word, signature));
    }
    return all;
  }();
  return signatures;
}

const OpSignature* find_signature(std::string_view op) {
  const auto found = op_signatures().find(op);
  return found == op_signatures().end() ? nullptr : &found->second;
}

const AttrValue* find_attr(const proto::NodeDef& node, std::string_view name) {
  // Of repeated keys, the last one counts, as in any protobuf map.
  const auto found =
      std::find_if(node.attr().rbegin(), node.attr().rend(),
                   [&](const proto::AttrEntry& entry) { return entry.key() == name; });
  return found == node.attr().rend() ? nullptr : &found->value();
}

const AttrValue* OpSignature::find_attr(const proto::NodeDef& node, std::string_view attr) const {
  if (const AttrValue* own = internal::find_attr(node, attr)) return own;
  for (const Attribute& attribute : attributes) {
    if (attribute.name == attr && attribute.default_value) return &*attribute.default_value;
  }
  return nullptr;
}

void OpSignature::check(const proto::NodeDef& node, size_t input_count) const {
  for (const Attribute& attribute : attributes) {
    const AttrValue* value = internal::find_attr(node, attribute.name);
    if (value == nullptr) {
      if (attribute.is_required) fail("The attribute '", attribute.name, "' is missing.");
      continue;
    }
    const std::string_view kind = kind_of(*value);
    // Old files write an empty list as no value at all.
    const bool is_empty_list = attribute.kind.ends_with('s') && (kind.empty() || kind == "nothing");
    // A function may leave an attribute to its caller. The importer then refuses the node alone.
    const bool is_open = kind == "placeholder" && !attribute.kind.starts_with("func");
    if (kind != attribute.kind && !is_empty_list && !is_open) {
      fail("The attribute '", attribute.name, "' must hold ", attribute.kind, ", but holds ",
           kind.empty() ? "a list" : kind, ".");
    }
  }
  const auto checked_count = [&](const Argument& argument, int least) {
    const int64_t tensors = count(node, argument);
    if (!argument.count_attr.empty() && (tensors < least || tensors > INT_MAX / 8)) {
      fail("The attribute '", argument.count_attr, "' cannot be ", tensors, ".");
    }
    return tensors;
  };
  for (const Argument& output : outputs) checked_count(output, 0);
  size_t wanted = 0;
  for (const Argument& input : inputs) {
    // A list may be empty if the table gives its length a default.
    wanted += checked_count(input, find_attr({}, input.count_attr) != nullptr ? 0 : 1);
  }
  if (wanted != input_count) fail("It takes ", wanted, " inputs, but has ", input_count, ".");
}

int64_t OpSignature::count(const proto::NodeDef& node, const Argument& argument) const {
  if (!argument.list_attr.empty()) return find_attr(node, argument.list_attr)->list().type_size();
  return argument.count_attr.empty() ? 1 : find_attr(node, argument.count_attr)->i();
}

int64_t OpSignature::output_count(const proto::NodeDef& node) const {
  int64_t total = 0;
  for (const Argument& output : outputs) total += count(node, output);
  return total;
}

std::vector<proto::DataType> OpSignature::types(const proto::NodeDef& node,
                                                const std::vector<Argument>& arguments) const {
  std::vector<proto::DataType> all;
  for (const Argument& argument : arguments) {
    if (!argument.list_attr.empty()) {
      for (const int type : find_attr(node, argument.list_attr)->list().type()) {
        all.push_back(static_cast<proto::DataType>(type));
      }
      continue;
    }
    const AttrValue* attr =
        argument.type_attr.empty() ? nullptr : find_attr(node, argument.type_attr);
    all.insert(all.end(), count(node, argument), attr != nullptr ? attr->type() : argument.type);
  }
  return all;
}

void append_attr(Attrs& attrs, std::string_view name, const AttrValue& value,
                 std::string_view kind) {
  if (kind.empty()) kind = kind_of(value);
  const AttrValue::ListValue& list = value.list();
  if (kind == "string") {
    attrs.emplace_back(name, value.s());
  } else if (kind == "int") {
    attrs.emplace_back(name, value.i());
  } else if (kind == "float") {
    attrs.emplace_back(name, value.f());
  } else if (kind == "bool") {
    attrs.emplace_back(name, value.b());
  } else if (kind == "type") {
    attrs.emplace_back(name, from_proto(value.type()));
  } else if (kind == "shape") {
    attrs.emplace_back(name, from_proto(value.shape()));
  } else if (kind == "tensor") {
    attrs.emplace_back(name, from_proto(value.tensor()));
  } else if (kind == "strings") {
    attrs.emplace_back(name, absl::StrJoin(list.s(), ","));
  } else if (kind == "floats") {
    attrs.emplace_back(name, Tensor(std::vector<float>(list.f().begin(), list.f().end())));
  } else if (kind == "ints" || kind.empty()) {
    attrs.emplace_back(name, std::vector<int64_t>(list.i().begin(), list.i().end()));
  } else if (kind == "types") {
    std::vector<int64_t> dtypes;
    for (const int type : list.type()) {
      dtypes.push_back(static_cast<int64_t>(from_proto(static_cast<proto::DataType>(type))));
    }
    attrs.emplace_back(name, std::move(dtypes));
  }
}

}  // namespace runnel::internal
