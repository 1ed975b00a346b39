#include "runnel/io/import/lowering.h"

#include "absl/strings/match.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/debug.h"

namespace runnel::internal {

SourceNode::SourceNode(Emitter& emitter, GraphFacts& facts, const proto::NodeDef& node,
                       const OpSignature* signature, const std::string& name, const Items& inputs)
    : emitter(emitter),
      facts(facts),
      graph(emitter.graph),
      node_(node),
      signature_(signature),
      name_(name),
      inputs_(inputs),
      input_types_(signature != nullptr ? signature->types(node, signature->inputs)
                                        : std::vector(inputs.size(), proto::DT_INVALID)) {}

Items SourceNode::build() const {
  const std::vector<proto::DataType> types = output_types();
  if (std::ranges::any_of(input_types_, is_complex) || std::ranges::any_of(types, is_complex)) {
    if (std::optional<Items> outputs = lower_on_complex(*this)) return *outputs;
  }
  const Lowering* lowering = find_lowering(op());
  Items outputs = lowering != nullptr ? lowering->build(*this) : add_as(op());
  if (!types.empty() && outputs.size() != types.size()) {
    fail("It has ", outputs.size(), " outputs, but the node says ", types.size(), ".");
  }
  for (size_t i = 0; i < types.size(); ++i) {
    const Value& value = outputs[i].value;
    if (outputs[i].is_data() && value.is_dense() && types[i] != proto::DT_INVALID &&
        types[i] != proto::DT_VARIANT && from_proto(types[i]) != value.dtype()) {
      fail("Output ", i, " is ", value.dtype(), ", but the node says ", from_proto(types[i]), ".");
    }
  }
  return outputs;
}

Items SourceNode::lower() const {
  try {
    return build();
  } catch (const Error& error) {
    if (!absl::IsInvalidArgument(error.status()) || inputs_.empty()) throw;
    if (absl::StrContains(error.what(), to_string("at most ", Shape::kMaxRank, " axes"))) {
      refuse_feature(to_string("a rank above ", Shape::kMaxRank));
    }
    for (int i = 0; i < input_count(); ++i) {
      const Value& value = inputs_[i].value;
      if (!inputs_[i].is_data() || value.is_array() ||
          find_dtype(input_types_[i]) != value.dtype()) {
        throw;
      }
    }
    // TensorFlow checks dtypes before it writes a node. So if another dtype is all that it takes,
    // the node is valid, and Runnel's op has fewer dtypes than TensorFlow's.
    for (const OpSignature::Attribute& attribute : signature_->attributes) {
      const proto::DataType type = setting(attribute.name).type();
      if (type == proto::DT_INVALID || builds_with(attribute.name, type)) continue;
      if (builds_with(attribute.name, proto::DT_FLOAT) ||
          builds_with(attribute.name, proto::DT_INT32)) {
        refuse_feature(to_string(attribute.name, " is ", name_of(type)));
      }
    }
    throw;
  }
}

bool SourceNode::builds_with(std::string_view type_attr, proto::DataType type) const {
  const auto retyped = [&](proto::DataType new_type) {
    proto::NodeDef copy = node_;
    proto::AttrEntry& entry = *copy.add_attr();
    entry.set_key(std::string(type_attr));
    entry.mutable_value()->set_type(new_type);
    return copy;
  };
  // Inputs of that type lose their values, so that any two attempts know as much.
  const auto others = signature_->types(retyped(proto::DT_INVALID), signature_->inputs);
  Graph scratch;
  Emitter scratch_emitter(scratch);
  GraphFacts no_facts;
  try {
    Items inputs;
    for (int i = 0; i < input_count(); ++i) {
      const Type& given = inputs_[i].value.output().type();
      const bool follows = others[i] == proto::DT_INVALID;
      inputs.emplace_back(
          !follows && given.value.has_value()
              ? scratch.constant(given.value)
              : scratch.placeholder("x", follows ? from_proto(type) : given.dtype, given.shape));
    }
    SourceNode(scratch_emitter, no_facts, retyped(type), signature_, name_, inputs).build();
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::vector<proto::DataType> SourceNode::output_types() const {
  return signature_->types(node_, signature_->outputs);
}

const Item& SourceNode::item(int i) const {
  if (inputs_[i].gap != nullptr) throw Blocked{inputs_[i].gap};
  return inputs_[i];
}

void SourceNode::require_declared_type(int i, DType actual) const {
  const proto::DataType declared = input_types_[i];
  if (declared != proto::DT_INVALID && declared != proto::DT_RESOURCE &&
      from_proto(declared) != actual) {
    fail("Input ", i, " is ", actual, ", but the node says ", from_proto(declared), ".");
  }
}

Value SourceNode::input(int i) const {
  if (input_types_[i] != proto::DT_INVALID) from_proto(input_types_[i]);  // It may be unsupported.
  const Item& given = item(i);
  if (!given.is_data()) fail("Input ", i, " must be a tensor, but is a resource.");
  if (given.value.is_array()) refuse_feature("arithmetic on a TensorArray's flow");
  require_declared_type(i, given.value.dtype());
  return emitter.read(given);
}

std::vector<Value> SourceNode::inputs(int first) const {
  std::vector<Value> values;
  for (int i = first; i < input_count(); ++i) {
    values.push_back(input_types_[i] == proto::DT_RESOURCE ? variable(i) : input(i));
  }
  return values;
}

Value SourceNode::array(int i) const {
  const Value& value = item(i).value;
  // The flow of a gradient's array is typed as a float before anything shows it to be an array.
  const Node* source = value ? value.output().node : nullptr;
  if (value.is_dense() && is_gap(*source)) throw Blocked{source};
  if (!value.is_array()) refuse_feature("a flow or a list that no array's op made");
  return value;
}

Value SourceNode::variable(int i) const {
  const Item& given = item(i);
  const Value& variable = given.variable ? given.variable : given.value;
  if (!variable) refuse_feature("a resource that is not a variable");
  if (!is_variable(variable)) fail("Input ", i, " must be a variable.");
  require_declared_type(i, variable.dtype());
  emitter.wait_for(given.after);
  return variable;
}

void SourceNode::require_array_handle(int i) const {
  if (item(i).value) fail("Input ", i, " must be a TensorArray's handle.");
}

const proto::AttrValue& SourceNode::attr(std::string_view attr_name) const {
  const proto::AttrValue* value = signature_->find_attr(node_, attr_name);
  if (value == nullptr) fail("The attribute '", attr_name, "' is missing.");
  return *value;
}

const proto::AttrValue& SourceNode::setting(std::string_view attr_name) const {
  const proto::AttrValue* value = find_attr(node_, attr_name);
  return value != nullptr ? *value : proto::AttrValue::default_instance();
}

DType SourceNode::dtype(std::string_view attr_name) const {
  return from_proto(attr(attr_name).type());
}

Shape SourceNode::shape(std::string_view attr_name) const {
  return from_proto(attr(attr_name).shape());
}

Attrs SourceNode::attrs() const {
  Attrs all;
  if (signature_ != nullptr) {
    for (const OpSignature::Attribute& attribute : signature_->attributes) {
      const proto::AttrValue* value = signature_->find_attr(node_, attribute.name);
      if (value != nullptr) append_attr(all, attribute.name, *value, attribute.kind);
    }
  }
  for (const proto::AttrEntry& entry : node_.attr()) {
    // TensorFlow ignores attributes that start with an underscore, so Runnel's ops keep their own
    // settings there. Those are flags and numbers.
    const bool is_setting = entry.value().has_b() || entry.value().has_i();
    if (entry.key().starts_with('_') ? is_setting : signature_ == nullptr) {
      append_attr(all, entry.key(), entry.value());
    }
  }
  return all;
}

Items SourceNode::add(const OpDef& op_def, const std::vector<Value>& values, Attrs attrs) const {
  std::vector<Output> outputs;
  outputs.reserve(values.size());
  for (const Value& value : values) outputs.push_back(value.output());
  Node* node = emitter.add(op_def, std::move(outputs), std::move(attrs), name_);
  if (node->outputs.empty()) return {as_operation(node)};
  Items items;
  for (int i = 0; i < node->output_count(); ++i) items.emplace_back(Value(node->output(i)));
  return items;
}

Items SourceNode::add(std::string_view op_name, const std::vector<Value>& values,
                      Attrs more) const {
  const OpDef* op_def = find_op(op_name);
  if (op_def == nullptr) refuse_feature("");
  for (Attr& own : attrs()) more.push_back(std::move(own));
  return add(*op_def, values, std::move(more));
}

Items SourceNode::add_as(std::string_view op_name) const { return add(op_name, inputs()); }

Items SourceNode::as_real(const Items& inputs) const {
  proto::NodeDef real = node_;
  for (proto::AttrEntry& entry : *real.mutable_attr()) {
    const proto::DataType type = entry.value().type();
    if (is_complex(type)) entry.mutable_value()->set_type(real_type(type));
  }
  return SourceNode(emitter, facts, real, signature_, name_, inputs).build();
}

void SourceNode::require(const Value& condition, const std::string& message) const {
  if (condition.output().type().value == Tensor(true)) return;
  emitter.wait_for(assert_that(condition, {message}).output().node);
}

const absl::flat_hash_map<std::string_view, const Lowering*>& all_lowerings() {
  static const auto by_name = [] {
    absl::flat_hash_map<std::string_view, const Lowering*> all;
    for (const Lowerings family :
         {tensor_lowerings(), math_lowerings(), attribute_lowerings(), variable_lowerings(),
          array_lowerings(), layout_lowerings(), sparse_lowerings(), sequence_lowerings(),
          feature_lowerings(), complex_lowerings()}) {
      for (const Lowering& lowering : family) all[lowering.op] = &lowering;
    }
    return all;
  }();
  return by_name;
}

const Lowering* find_lowering(std::string_view op) {
  const auto found = all_lowerings().find(op);
  return found == all_lowerings().end() ? nullptr : found->second;
}

}  // namespace runnel::internal
