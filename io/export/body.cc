#include "runnel/io/export/body.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "runnel/io/bytes.h"
#include "runnel/io/op_signature.h"
#include "runnel/io/tensor_proto.h"

namespace runnel::internal {
namespace {

using Argument = OpSignature::Argument;

bool is_index_type(proto::DataType type) {
  return type == proto::DT_INT32 || type == proto::DT_INT64;
}

bool is_list(const Argument& argument) {
  return !argument.count_attr.empty() || !argument.list_attr.empty();
}

// The attributes that a node's inputs determine. All of an op's lists of inputs have one length.
std::map<std::string_view, proto::AttrValue> derived_attrs(const OpSignature& signature,
                                                           const Wires& inputs) {
  const int64_t lists = std::count_if(signature.inputs.begin(), signature.inputs.end(), is_list);
  const int64_t singles = std::ssize(signature.inputs) - lists;
  const int64_t length = lists > 0 ? (std::ssize(inputs) - singles) / lists : 0;
  std::map<std::string_view, proto::AttrValue> attrs;
  size_t next = 0;
  for (const Argument& argument : signature.inputs) {
    if (!argument.count_attr.empty()) attrs[argument.count_attr].set_i(length);
    if (!argument.list_attr.empty()) attrs[argument.list_attr].mutable_list();
    for (int64_t i = 0; i < (is_list(argument) ? length : 1) && next < inputs.size(); ++i) {
      const proto::DataType type = inputs[next++].type;
      if (!argument.list_attr.empty()) attrs[argument.list_attr].mutable_list()->add_type(type);
      // Where integers of both widths share an attribute, the wider wins.
      if (!argument.type_attr.empty() && attrs[argument.type_attr].type() != proto::DT_INT64) {
        attrs[argument.type_attr].set_type(type);
      }
    }
  }
  return attrs;
}

// The reverse of `append_attr`.
void set_attr(proto::AttrValue& value, const Attr::Content& content, std::string_view kind) {
  if (const auto* flag = std::get_if<bool>(&content)) value.set_b(*flag);
  if (const auto* integer = std::get_if<int64_t>(&content)) value.set_i(*integer);
  if (const auto* real = std::get_if<double>(&content)) value.set_f(static_cast<float>(*real));
  if (const auto* dtype = std::get_if<DType>(&content)) value.set_type(to_proto(*dtype));
  if (const auto* shape = std::get_if<Shape>(&content)) *value.mutable_shape() = to_proto(*shape);
  if (const auto* data = std::get_if<Tensor>(&content); data != nullptr && kind == "floats") {
    const std::span<const float> numbers = data->values<float>();
    value.mutable_list()->mutable_f()->Add(numbers.begin(), numbers.end());
  } else if (data != nullptr) {
    *value.mutable_tensor() = to_proto(*data);
  }
  if (const auto* list = std::get_if<std::vector<int64_t>>(&content)) {
    value.mutable_list()->mutable_i()->Add(list->begin(), list->end());
  }
  const auto* text = std::get_if<std::string>(&content);
  if (text == nullptr) return;
  if (kind == "func") {
    value.mutable_func()->set_name(*text);
  } else if (kind == "strings") {
    for (const auto item : absl::StrSplit(*text, ',')) {
      value.mutable_list()->add_s(std::string(item));
    }
  } else {
    value.set_s(*text);
  }
}

// A node with all of its attributes but those left at their defaults, and nothing else.
proto::NodeDef with_attrs(const OpSignature& signature, const Wires& inputs, const Attrs& attrs,
                          const DataTypes& results) {
  proto::NodeDef node;
  const auto derived = derived_attrs(signature, inputs);
  for (const OpSignature::Attribute& attribute : signature.attributes) {
    const auto given = std::find_if(attrs.begin(), attrs.end(),
                                    [&](const Attr& attr) { return attr.name == attribute.name; });
    if (const auto found = derived.find(attribute.name); found != derived.end()) {
      add_attr(node, attribute.name) = found->second;
    } else if (given != attrs.end()) {
      set_attr(add_attr(node, attribute.name), given->content, attribute.kind);
    } else if (attribute.kind == "types") {
      proto::AttrValue::ListValue& list = *add_attr(node, attribute.name).mutable_list();
      for (const proto::DataType type : results) list.add_type(type);
    } else if (attribute.kind == "type" && !attribute.default_value && !results.empty()) {
      add_attr(node, attribute.name).set_type(results[0]);
    }
  }
  // Runnel's own settings, which TensorFlow ignores.
  for (const Attr& attr : attrs) {
    if (attr.name.starts_with('_')) set_attr(add_attr(node, attr.name), attr.content, "");
  }
  return node;
}

void add_entry(proto::StringEntry& entry, const std::string& key, const std::string& value) {
  entry.set_key(key);
  entry.set_value(value);
}

}  // namespace

/// The two functions of a While or an If take the same arguments.
struct Body::Arguments {
  Wire add(Body& body, const Wire& outer) {
    given.push_back(outer);
    return taken.emplace_back(Wire{body.claim("argument"), outer.type, this});
  }

  Wires given;  // The inputs of the node.
  Wires taken;  // The same, as the functions know them.
  absl::flat_hash_map<std::string, std::string> captured;
};

Body::Body(Body& outer, Arguments& arguments)
    : graph_(outer.graph_), names_(outer.names_), arguments_(&arguments) {}

std::string Body::claim(std::string_view wanted) {
  std::string name(wanted);
  for (char& letter : name) {
    if (!absl::ascii_isalnum(letter) && letter != '.' && letter != '-' && letter != '/') {
      letter = '_';
    }
  }
  if (name.empty() || !absl::ascii_isalnum(name[0])) name.insert(0, "n");
  if (name.back() == '/') name.back() = '_';
  // TensorFlow's Python renames nodes whose names differ only in case.
  return name + names_.claim(absl::AsciiStrToLower(name)).substr(name.size());
}

std::string Body::input_name(const Wire& wire) {
  if (arguments_ == nullptr || wire.home == this || wire.home == arguments_) return wire.name;
  std::string& name = arguments_->captured[wire.name];
  if (name.empty()) name = arguments_->add(*this, wire).name;
  return name;
}

proto::NodeDef& Body::add_node(std::string_view op, const Wires& inputs) {
  last_ = arguments_ == nullptr ? graph_.add_node() : function_.add_node_def();
  last_->set_op(std::string(op));
  if (next_name_.empty()) {
    // A node that was named after its op keeps that name.
    const bool names_op = scope.find(op, scope.rfind('/') + 1) != std::string::npos;
    next_name_ = claim(names_op ? scope : to_string(scope, scope.empty() ? "" : "/", op));
  }
  last_->set_name(std::exchange(next_name_, ""));
  for (const Wire& input : inputs) last_->add_input(input_name(input));
  for (const std::string& node : after) last_->add_input('^' + node);
  return *last_;
}

Wires Body::add(std::string_view op, const Wires& inputs, const Attrs& attrs,
                const DataTypes& results) {
  return add_described(op, inputs, with_attrs(op_signatures().at(op), inputs, attrs, results));
}

Wires Body::add_described(std::string_view op, Wires inputs, proto::NodeDef described) {
  const OpSignature& signature = op_signatures().at(op);
  signature.check(described, inputs.size());
  const DataTypes wanted = signature.types(described, signature.inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].type == wanted[i]) continue;
    if (!is_index_type(inputs[i].type) || !is_index_type(wanted[i])) {
      fail_with(absl::StatusCode::kUnimplemented, "Input ", i, " of TensorFlow's ", op, " must be ",
                name_of(wanted[i]), ", but is ", name_of(inputs[i].type), ".");
    }
    inputs[i] = call("Cast", {inputs[i]}, {}, {wanted[i]});
  }
  proto::NodeDef& node = add_node(op, inputs);
  node.mutable_attr()->Swap(described.mutable_attr());

  const DataTypes types = signature.types(node, signature.outputs);
  Wires outputs;
  for (const Argument& argument : signature.outputs) {
    for (int64_t i = 0; i < signature.count(node, argument); ++i) {
      const std::string name = arguments_ == nullptr
                                   ? to_string(node.name(), ':', outputs.size())
                                   : to_string(node.name(), ':', argument.name, ':', i);
      outputs.push_back({name, types[outputs.size()], this});
    }
  }
  return outputs;
}

Wire Body::call(std::string_view op, const Wires& inputs, const Attrs& attrs,
                const DataTypes& results) {
  return add(op, inputs, attrs, results)[0];
}

Wire Body::constant(const Tensor& value) {
  return call("Const", {}, {{"value", value}, {"dtype", value.dtype()}});
}

void Body::add_target(const std::string& node) {
  const auto& known = function_.signature().control_output();
  if (std::find(known.begin(), known.end(), node) != known.end()) return;
  function_.mutable_signature()->add_control_output(node);
  add_entry(*function_.add_control_ret(), node, node);
}

void Body::add_results(const Wires& results) {
  for (const Wire& result : results) {
    proto::OpDef::ArgDef& output = *function_.mutable_signature()->add_output_arg();
    output.set_name(claim("result"));
    output.set_type(result.type);
    add_entry(*function_.add_ret(), output.name(), input_name(result));
  }
}

std::string Body::finish(std::string_view kind) {
  std::string name = to_string(kind, '_', graph_.library().function_size());
  proto::OpDef& signature = *function_.mutable_signature();
  signature.set_name(name);
  signature.set_is_stateful(true);
  for (const Wire& argument : arguments_->taken) {
    proto::OpDef::ArgDef& input = *signature.add_input_arg();
    input.set_name(argument.name);
    input.set_type(argument.type);
  }
  *graph_.mutable_library()->add_function() = std::move(function_);
  return name;
}

Wires Body::add_while(const Wires& initial, const std::vector<Shape>& shapes, Build condition,
                      Build step) {
  Arguments arguments;
  for (const Wire& first : initial) arguments.add(*this, first);
  const Wires variables = arguments.taken;
  Body head(*this, arguments);
  Body body(*this, arguments);
  head.add_results(condition(head, variables));
  body.add_results(step(body, variables));
  // What a loop captures is a variable that never changes.
  body.add_results({arguments.taken.begin() + std::ssize(initial), arguments.taken.end()});

  Wires last = add("While", arguments.given,
                   {{"cond", head.finish("while_cond")}, {"body", body.finish("while_body")}});
  // Without these, TensorFlow takes the first values' shapes to hold for the last.
  proto::AttrValue::ListValue& listed = *add_attr(*last_, "output_shapes").mutable_list();
  for (size_t i = 0; i < last.size(); ++i) {
    *listed.add_shape() = to_proto(i < shapes.size() ? shapes[i] : Shape::any());
  }
  last.resize(initial.size());
  return last;
}

Wires Body::add_if(const Wire& predicate, Build if_true, Build if_false) {
  Arguments arguments;
  Body first(*this, arguments);
  Body second(*this, arguments);
  const Wires results = if_true(first, {});
  first.add_results(results);
  second.add_results(if_false(second, {}));

  DataTypes types;
  for (const Wire& result : results) types.push_back(result.type);
  Wires inputs = arguments.given;
  inputs.insert(inputs.begin(), predicate);
  return add("If", inputs,
             {{"then_branch", first.finish("if_true")}, {"else_branch", second.finish("if_false")}},
             types);
}

proto::AttrValue& add_attr(proto::NodeDef& node, std::string_view name) {
  proto::AttrEntry& entry = *node.add_attr();
  entry.set_key(std::string(name));
  return *entry.mutable_value();
}

proto::TensorProto to_proto(const Tensor& tensor) {
  proto::TensorProto message;
  message.set_dtype(to_proto(tensor.dtype()));
  *message.mutable_tensor_shape() = to_proto(tensor.shape());
  if (tensor.dtype() == string) {
    for (const std::string& text : tensor.values<std::string>()) message.add_string_val(text);
  } else if (tensor.size() > 0) {
    message.set_tensor_content(std::string(raw_bytes(tensor)));
  }
  return message;
}

}  // namespace runnel::internal
