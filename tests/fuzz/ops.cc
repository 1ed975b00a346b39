// Makes and mutates small GraphDefs, with every op in the importer's table of signatures.
#include <algorithm>

#include "runnel/io/import/scope.h"
#include "runnel/io/op_signature.h"
#include "runnel/io/tensor_proto.h"
#include "tests/fuzz/fuzz.h"

namespace runnel::fuzz {
namespace {

using internal::OpSignature;
using proto::AttrValue;
using proto::DataType;
using proto::NodeDef;
using proto::TensorProto;

constexpr int kMostNodes = 14;
constexpr int kMostListedElements = 256;
constexpr const char* kWords[] = {
    "",     "1",    "-2.5",       "1,2",          ",",     "\"a\"",  "SAME",          "EXPLICIT",
    "NHWC", "NCHW", "ROW_SPLITS", "VALUE_ROWIDS", "VALID", "IGNORE", "FIRST_DIM_SIZE"};

AttrValue& attr(NodeDef& node, std::string_view name) {
  for (proto::AttrEntry& entry : *node.mutable_attr()) {
    if (entry.key() == name) return *entry.mutable_value();
  }
  node.add_attr()->set_key(std::string(name));
  return *node.mutable_attr()->rbegin()->mutable_value();
}

// Whether the node holds a tensor, as a constant or as what is fed.
bool is_source(const NodeDef& node) { return node.op() == "Const" || node.op() == "Placeholder"; }

TensorProto& tensor_of(NodeDef& source) {
  return *attr(source, source.op() == "Const" ? "value" : "_fed").mutable_tensor();
}

class GraphMaker {
 public:
  GraphMaker(proto::GraphDef& graph, Random& random) : graph_(graph), random_(random) {}

  // Adds an op of any kind, whose inputs are new tensors or the last node's result.
  void add_any_op() {
    while (true) {
      const auto& [op, signature] = *std::next(
          internal::op_signatures().begin(), random_.below(std::ssize(internal::op_signatures())));
      // The last would open any path. Its files have a target of their own.
      if (internal::is_call(op) || op == "Print" || op == "InitializeTableFromTextFileV2") continue;
      return add_op(op);
    }
  }

  void change_a_node() {
    NodeDef& node = *graph_.mutable_node(random_.below(graph_.node_size()));
    if (node.op() == "Const" && random_.one_in(5)) return make_default(node);
    if (is_source(node)) {
      TensorProto tensor = tensor_of(node);
      if (!random_.one_in(6)) change(tensor);
      return make_source(node, tensor);
    }
    const OpSignature* signature = internal::find_signature(node.op());
    if (signature == nullptr || signature->attributes.empty()) return;
    const OpSignature::Attribute attribute = random_.pick(signature->attributes);
    if (attribute.kind != "type" && random_.one_in(2)) {
      attr(node, attribute.name) = any_attr(attribute);
    } else if (attribute.kind != "type") {
      mutate_message(attr(node, attribute.name), random_);
    }
  }

  // Replaces a size wherever it occurs, so that shapes which agreed still do.
  void change_a_size() {
    const int64_t from = random_.below(6), to = random_.one_in(2) ? any_size() : 0;
    for (NodeDef& node : *graph_.mutable_node()) {
      if (!is_source(node)) continue;
      TensorProto tensor = tensor_of(node);
      for (auto& dim : *tensor.mutable_tensor_shape()->mutable_dim()) {
        if (dim.size() == from) dim.set_size(to);
      }
      make_source(node, tensor);
    }
  }

  void change_a_dtype() {
    const DataType from = any_dtype(), to = any_dtype();
    for (NodeDef& node : *graph_.mutable_node()) {
      for (proto::AttrEntry& entry : *node.mutable_attr()) {
        if (entry.value().type() == from) entry.mutable_value()->set_type(to);
      }
      if (!is_source(node) || tensor_of(node).dtype() != from) continue;
      TensorProto& tensor = tensor_of(node);
      tensor.set_dtype(to);
      if (from == proto::DT_INT32)
        tensor.mutable_int64_val()->Add(tensor.int_val().begin(), tensor.int_val().end());
      fill(tensor);
    }
  }

 private:
  int64_t any_size() {
    if (random_.one_in(12)) return std::max<int64_t>(random_.integer(), 0);
    return random_.one_in(8) ? random_.below(70) : random_.below(5);
  }

  DataType any_dtype() {
    constexpr DType kCommon[] = {float32, float32, int32, int64};
    return internal::to_proto(random_.one_in(3) ? static_cast<DType>(random_.below(7))
                                                : random_.pick(kCommon));
  }

  // Most ops want shapes that agree, or a scalar or a vector beside them.
  Shape any_shape() {
    if (!shapes_.empty() && random_.one_in(2)) {
      const Shape earlier = random_.pick(shapes_);
      const Shape related[] = {earlier, earlier,          {},
                               {},      {earlier.rank()}, earlier.slice(0, 1),
                               earlier, earlier.slice(1), {earlier.rank(), 2}};
      return random_.pick(related);
    }
    Shape& shape = shapes_.emplace_back();
    for (int axes = random_.below(random_.one_in(6) ? 9 : 4); axes > 0; --axes) {
      shape.push_back(any_size());
    }
    return shape;
  }

  // Sets the element, or lists one more.
  void put_element(TensorProto& tensor, int index, bool is_tame) {
    const auto put = [index](auto* field, auto value) {
      *(index < field->size() ? field->Mutable(index) : field->Add()) = value;
    };
    const int64_t integer = is_tame ? random_.below(3) : random_.integer();
    const double real = is_tame ? random_.below(9) / 2. - 2 : random_.real();
    switch (tensor.dtype()) {
      case proto::DT_FLOAT:
        return put(tensor.mutable_float_val(), static_cast<float>(real));
      case proto::DT_DOUBLE:
        return put(tensor.mutable_double_val(), real);
      case proto::DT_INT64:
        return put(tensor.mutable_int64_val(), integer);
      case proto::DT_BOOL:
        return put(tensor.mutable_bool_val(), integer % 2 == 0);
      case proto::DT_STRING:
        return put(tensor.mutable_string_val(), random_.pick(kWords));
      default:
        return put(tensor.mutable_int_val(), static_cast<int32_t>(integer));
    }
  }

  static int element_count(const TensorProto& tensor) {
    double count = 1;
    for (const auto& dim : tensor.tensor_shape().dim()) count *= static_cast<double>(dim.size());
    return static_cast<int>(std::clamp<double>(count, 0, kMostListedElements));
  }

  // Lists the elements that are missing. Past those, the last one repeats.
  void fill(TensorProto& tensor) {
    int listed = tensor.int_val_size();
    if (tensor.dtype() == proto::DT_FLOAT) listed = tensor.float_val_size();
    if (tensor.dtype() == proto::DT_DOUBLE) listed = tensor.double_val_size();
    if (tensor.dtype() == proto::DT_INT64) listed = tensor.int64_val_size();
    if (tensor.dtype() == proto::DT_BOOL) listed = tensor.bool_val_size();
    if (tensor.dtype() == proto::DT_STRING) listed = tensor.string_val_size();
    for (int i = listed; i < element_count(tensor); ++i) put_element(tensor, i, true);
  }

  void change(TensorProto& tensor) {
    auto& dims = *tensor.mutable_tensor_shape()->mutable_dim();
    if (element_count(tensor) > 0 && !random_.one_in(3)) {
      do {
        put_element(tensor, random_.below(element_count(tensor)), false);
      } while (random_.one_in(2));
    } else if (dims.empty() || random_.one_in(4)) {
      dims.Add()->set_size(any_size());
    } else if (random_.one_in(3)) {
      dims.erase(dims.begin() + random_.below(dims.size()));
    } else {
      dims[random_.below(dims.size())].set_size(any_size());
    }
  }

  // Makes a constant, or a placeholder of which the shape, only the rank, or nothing is known.
  void make_source(NodeDef& node, TensorProto tensor) {
    fill(tensor);
    node.clear_attr();
    node.set_op(random_.one_in(3) ? "Const" : "Placeholder");
    attr(node, "dtype").set_type(tensor.dtype());
    tensor_of(node) = tensor;
    if (node.op() == "Const" || random_.one_in(2)) return;
    proto::TensorShapeProto& shape = *attr(node, "shape").mutable_shape() = tensor.tensor_shape();
    for (auto& dim : *shape.mutable_dim()) {
      if (random_.one_in(2)) dim.set_size(unknown);
    }
    graph_.mutable_versions()->set_producer(100);  // Older files cannot declare a scalar.
  }

  // The passes then learn more of the tensor than was known when its users were built.
  void make_default(NodeDef& constant) {
    const TensorProto tensor = tensor_of(constant);
    NodeDef& hidden = add_node("Const");
    tensor_of(hidden) = tensor;
    constant.clear_attr();
    constant.set_op("PlaceholderWithDefault");
    constant.add_input(hidden.name());
    attr(constant, "dtype").set_type(tensor.dtype());
    *attr(constant, "shape").mutable_shape() = internal::to_proto(Shape::of_rank(
        random_.one_in(3) ? unknown : std::min(tensor.tensor_shape().dim_size(), Shape::kMaxRank)));
  }

  AttrValue any_attr(const OpSignature::Attribute& attribute) {
    AttrValue value;
    const std::string_view kind = attribute.kind;
    if (kind == "int") value.set_i(random_.one_in(3) ? random_.integer() : 1 + random_.below(3));
    if (kind == "float") value.set_f(static_cast<float>(random_.real()));
    if (kind == "bool") value.set_b(random_.one_in(2));
    if (kind == "string") value.set_s(random_.pick(kWords));
    if (kind == "type") value.set_type(any_dtype());
    if (kind == "shape") *value.mutable_shape() = internal::to_proto(any_shape());
    for (int items = kind.ends_with('s') ? random_.below(5) : 0; items > 0; --items) {
      if (kind == "ints") value.mutable_list()->add_i(random_.integer());
      if (kind == "types") value.mutable_list()->add_type(any_dtype());
      if (kind == "strings") value.mutable_list()->add_s(random_.pick(kWords));
    }
    return value;
  }

  NodeDef& add_node(std::string_view op) {
    NodeDef& node = *graph_.add_node();
    node.set_name(to_string('n', graph_.node_size()));
    node.set_op(std::string(op));
    return node;
  }

  NodeDef& add_tensor(DataType dtype) {
    TensorProto tensor;
    tensor.set_dtype(dtype);
    *tensor.mutable_tensor_shape() = internal::to_proto(any_shape());
    NodeDef& source = add_node("Const");
    make_source(source, tensor);
    return source;
  }

  // Returns the input that stands for the variable, and makes `user` wait for its first value.
  std::string add_variable(DataType dtype, bool is_ref, NodeDef& user) {
    NodeDef& first = add_tensor(dtype);
    NodeDef& variable = add_node(is_ref ? "VariableV2" : "VarHandleOp");
    attr(variable, "dtype").set_type(dtype);
    *attr(variable, "shape").mutable_shape() = tensor_of(first).tensor_shape();
    if (random_.one_in(2)) attr(variable, "shape").mutable_shape()->set_unknown_rank(true);
    NodeDef& assign = add_node(is_ref ? "Assign" : "AssignVariableOp");
    assign.add_input(variable.name());
    assign.add_input(first.name());
    user.add_input("^" + assign.name());
    return variable.name();
  }

  std::string add_list(DataType dtype) {
    const std::string elements = add_tensor(dtype).name();
    NodeDef& sizes = add_node("Const");
    tensor_of(sizes).set_dtype(proto::DT_INT32);
    tensor_of(sizes).add_int_val(unknown);
    NodeDef& list = add_node("TensorListFromTensor");
    attr(list, "element_dtype").set_type(dtype);
    list.add_input(elements);
    list.add_input(sizes.name());
    return list.name();
  }

  // The last node's first result, and its type if the node says.
  std::pair<std::string, DataType> last_result() const {
    if (graph_.node().empty()) return {"", proto::DT_INVALID};
    const NodeDef& last = *graph_.node().rbegin();
    const OpSignature* signature = internal::find_signature(last.op());
    if (signature == nullptr || signature->outputs.empty()) return {"", proto::DT_INVALID};
    const OpSignature::Argument& output = signature->outputs[0];
    const AttrValue* type = signature->find_attr(last, output.type_attr);
    return {last.name(), type != nullptr ? type->type() : output.type};
  }

  void choose_attrs(NodeDef& node, const OpSignature& signature, DataType dtype) {
    for (const OpSignature::Attribute& attribute : signature.attributes) {
      AttrValue& value = attr(node, attribute.name) = any_attr(attribute);
      if (attribute.default_value && !random_.one_in(3)) value = *attribute.default_value;
      if (attribute.kind != "type" || attribute.default_value) continue;
      const bool is_main =
          attribute.name == "T" || attribute.name == "Tparams" || attribute.name.ends_with("dtype");
      if (!random_.one_in(8)) value.set_type(is_main ? dtype : proto::DT_INT32);
    }
    for (const OpSignature::Argument& input : signature.inputs) {
      if (!input.count_attr.empty()) attr(node, input.count_attr).set_i(1 + random_.below(3));
    }
  }

  void add_op(std::string_view op) {
    const OpSignature& signature = *internal::find_signature(op);
    const auto [earlier, earlier_type] = last_result();
    const DataType dtype = internal::find_dtype(earlier_type) ? earlier_type : any_dtype();
    NodeDef node;
    choose_attrs(node, signature, dtype);

    const bool is_array = op.starts_with("TensorArray") && op != "TensorArrayV3";
    if (is_array) add_op("TensorArrayV3");
    const std::string array = is_array ? graph_.node().rbegin()->name() : "";
    const std::vector<DataType> types = signature.types(node, signature.inputs);
    std::vector<std::string> inputs;
    for (size_t i = 0; i < types.size(); ++i) {
      const bool is_ref = i < signature.inputs.size() && signature.inputs[i].is_ref;
      if (is_array && (i == 0 || i + 1 == types.size())) {
        inputs.push_back(array + (i == 0 ? ":0" : ":1"));
      } else if (is_ref || types[i] == proto::DT_RESOURCE) {
        inputs.push_back(add_variable(dtype, is_ref, node));
      } else if (types[i] == earlier_type && (i == 0 || random_.one_in(3))) {
        inputs.push_back(earlier);
      } else {
        inputs.push_back(types[i] == proto::DT_VARIANT ? add_list(dtype)
                                                       : add_tensor(types[i]).name());
      }
    }
    NodeDef& added = add_node(op);
    for (const std::string& input : inputs) added.add_input(input);
    added.MergeFrom(node);
  }

  proto::GraphDef& graph_;
  Random& random_;
  std::vector<Shape> shapes_;
};

}  // namespace

std::string mutate_ops(const std::string& input, Random& random) {
  proto::GraphDef graph;
  if (random.one_in(5) || !internal::parse(input, graph)) graph.Clear();
  GraphMaker maker(graph, random);
  if (graph.node().empty() || (graph.node_size() < kMostNodes && random.one_in(12))) {
    maker.add_any_op();
  } else if (random.one_in(6)) {
    maker.change_a_size();
  } else if (random.one_in(8)) {
    maker.change_a_dtype();
  } else {
    maker.change_a_node();
  }
  return graph.SerializeAsString();
}

}  // namespace runnel::fuzz
