#include "runnel/io/import/lowering.h"

#include "runnel/io/tensor_proto.h"
#include "runnel/ops/support/op_lists.h"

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
  if (!value.is_array()) fail("Input ", i, " must be a TensorArray or a TensorList.");
  return value;
}

Value SourceNode::variable(int i) const {
  const Item& given = item(i);
  const Value& variable = given.variable ? given.variable : given.value;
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

const Lowering* find_lowering(std::string_view op) {
  static const auto by_name = [] {
    absl::flat_hash_map<std::string_view, const Lowering*> all;
    for (const Lowerings family :
         {tensor_lowerings(), math_lowerings(), variable_lowerings(), array_lowerings()}) {
      for (const Lowering& lowering : family) all[lowering.op] = &lowering;
    }
    return all;
  }();
  const auto found = by_name.find(op);
  return found == by_name.end() ? nullptr : found->second;
}

const std::vector<const OpDef*>& all_ops() {
  static const auto ops = [] {
    std::vector<const OpDef*> all;
    for (const OpList family : {basic_ops(),
                                elementwise_ops(),
                                variable_ops(),
                                random_ops(),
                                debug_ops(),
                                shape_ops(),
                                layout_ops(),
                                joining_ops(),
                                slicing_ops(),
                                reduction_ops(),
                                gather_ops(),
                                segment_ops(),
                                matmul_ops(),
                                selection_ops(),
                                nn_ops(),
                                convolution_ops(),
                                sparse_ops(),
                                sparse_math_ops(),
                                serialize_sparse_ops(),
                                edit_distance_ops(),
                                string_ops(),
                                ragged_ops(),
                                ctc_ops(),
                                optimizer_ops()}) {
      all.insert(all.end(), family.begin(), family.end());
    }
    return all;
  }();
  return ops;
}

const OpDef* find_op(std::string_view name) {
  static const auto by_name = [] {
    absl::flat_hash_map<std::string_view, const OpDef*> all;
    for (const OpDef* op : all_ops()) all[op->name] = op;
    return all;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

void refuse_feature(std::string_view feature) {
  fail_with(absl::StatusCode::kUnimplemented, feature);
}

}  // namespace runnel::internal
