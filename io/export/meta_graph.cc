#include "runnel/io/export/meta_graph.h"

#include <algorithm>

#include "runnel/core/access.h"
#include "runnel/io/export/graph_writer.h"
#include "runnel/io/files.h"
#include "runnel/io/ops/tables.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/runtime/program.h"
#include "runnel/runtime/session_state.h"

namespace runnel::internal {
namespace {

using Kind = Value::Kind;
using NamedValues = std::map<std::string, Value>;

constexpr char kPredictMethod[] = "tensorflow/serving/predict";

// What each part adds to the name of a value, as for a placeholder.
std::vector<std::string> part_suffixes(const Value& value) {
  if (value.is_sparse() || value.is_slices()) return {"/indices", "/values", "/dense_shape"};
  if (!value.is_ragged()) return {""};
  std::vector<std::string> suffixes;
  suffixes.reserve(value.parts().size());
  for (int i = 0; i < value.ragged_rank(); ++i) suffixes.push_back(to_string("/row_splits_", i));
  suffixes.emplace_back("/values");
  return suffixes;
}

void require_top_level(const Graph& graph, const std::string& key, const Value& value) {
  if (!value) fail("'", key, "' is None.");
  for (const Output part : value.parts()) {
    if (part.node->graph != &graph) fail("'", key, "' belongs to another Graph.");
    if (part.node->block->parent != nullptr) {
      fail("'", key, "' is inside a while_loop or cond. Use one of the results of that.");
    }
  }
}

void describe_tensor(const Wire& wire, const Shape& shape, proto::TensorInfo& info) {
  info.set_name(wire.name);
  info.set_dtype(wire.type);
  *info.mutable_tensor_shape() = to_proto(shape);
}

// Ragged values and slices, with the arguments of TensorFlow's spec for them.
void describe_composite(const Value& value, const Wires& parts, proto::TensorInfo& info) {
  proto::TensorInfo::CompositeTensor& composite = *info.mutable_composite_tensor();
  proto::TypeSpecProto& spec = *composite.mutable_type_spec();
  proto::StructuredValue::Tuple& state = *spec.mutable_type_state()->mutable_tuple_value();
  const size_t values = value.is_ragged() ? parts.size() - 1 : 1;
  *state.add_values()->mutable_tensor_shape_value() = to_proto(value.shape());
  state.add_values()->set_tensor_dtype_value(parts[values].type);
  if (value.is_ragged()) {
    spec.set_type_spec_class(proto::TypeSpecProto::RAGGED_TENSOR_SPEC);
    state.add_values()->set_int64_value(value.ragged_rank());
    state.add_values()->set_tensor_dtype_value(parts[0].type);
  } else {
    spec.set_type_spec_class(proto::TypeSpecProto::INDEXED_SLICES_SPEC);
    state.add_values()->set_tensor_dtype_value(parts[0].type);
    state.add_values()->set_tensor_dtype_value(parts[2].type);
    *state.add_values()->mutable_tensor_shape_value() = to_proto(Shape{unknown});
  }
  const auto add_component = [&](size_t i) {
    describe_tensor(parts[i], value.parts()[i].type().shape, *composite.add_components());
  };
  add_component(values);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i != values) add_component(i);
  }
}

void describe(const std::string& key, const Value& value, const Wires& parts,
              proto::SignatureDef::Entry& entry) {
  entry.set_key(key);
  proto::TensorInfo& info = *entry.mutable_value();
  if (value.is_ragged() || value.is_slices()) return describe_composite(value, parts, info);
  if (value.kind() == Kind::operation) return describe_tensor(parts[0], {}, info);
  if (value.is_array()) return describe_tensor(parts[0], Shape{unknown} + value.shape(), info);
  if (value.is_dense()) return describe_tensor(parts[0], value.shape(), info);
  describe_tensor(parts[1], value.shape(), info);
  proto::TensorInfo::CooSparse& sparse = *info.mutable_coo_sparse();
  sparse.set_indices_tensor_name(parts[0].name);
  sparse.set_values_tensor_name(parts[1].name);
  sparse.set_dense_shape_tensor_name(parts[2].name);
}

Wire add_placeholder(Body& top, const std::string& name, const Type& type) {
  top.name_next(top.claim(name));
  return top.call("Placeholder", {}, {{"dtype", type.dtype}, {"shape", type.shape}});
}

// One run's worth of a graph, on its way into a GraphDef.
class Run {
 public:
  Run(GraphWriter& writer, const Graph& graph, const NamedValues& inputs,
      const NamedValues& outputs)
      : writer_(writer), outputs_(outputs) {
    if (outputs.empty()) fail("There are no outputs.");
    Request request;
    for (const auto& [key, input] : inputs) {
      require_top_level(graph, key, input);
      if (input.is_array() || input.kind() == Kind::operation) {
        fail("'", key, "' is ", input, ", which cannot be an input.");
      }
      for (const Output part : input.parts()) {
        if (std::any_of(request.feeds.begin(), request.feeds.end(),
                        [&](const Request::Fed& fed) { return fed.value == part; })) {
          fail("'", key, "' feeds ", part.name(), ", which is fed already.");
        }
        const Type& type = part.type();
        request.feeds.push_back(
            {part, part.node->op == &kPlaceholder ? type : Type(type.dtype, type.shape)});
      }
    }
    for (const auto& [key, output] : outputs) {
      require_top_level(graph, key, output);
      if (output.kind() == Kind::operation) {
        request.targets.push_back(output.parts()[0].node);
      } else {
        request.fetches.insert(request.fetches.end(), output.parts().begin(), output.parts().end());
      }
    }
    program_ = extract_program(graph, request);
  }

  const Block& root() const { return *Access::state(*program_).root; }

  /// Makes a placeholder stand for a top-level value of the program.
  Wire bind(Output value, const std::string& name) {
    return bound_[value] = add_placeholder(writer_.top(), name, value.type());
  }

  /// Writes the nodes, and returns the parts of each output. `names` has a claimed one for each.
  std::map<std::string, Wires> write(const std::vector<std::string>& names) {
    Body& top = writer_.top();
    std::vector<std::string> targets;
    const Wires results = writer_.write(*program_, std::move(bound_), targets);
    auto name = names.begin();
    auto result = results.begin();
    auto target = targets.begin();
    std::map<std::string, Wires> written;
    for (const auto& [key, output] : outputs_) {
      for (size_t i = 0; i < output.parts().size(); ++i) {
        const bool is_operation = output.kind() == Kind::operation;
        const Wire source = is_operation ? top.constant(true) : *result++;
        const Override controls(top.after, {});
        const std::string operation = is_operation ? *target++ : "";
        if (!operation.empty()) top.after = {operation};
        top.name_next(*name++);
        written[key].push_back(top.call("Identity", {source}));
      }
    }
    return written;
  }

 private:
  GraphWriter& writer_;
  const NamedValues& outputs_;
  std::unique_ptr<Graph> program_;
  absl::flat_hash_map<Output, Wire> bound_;
};

void export_signature(GraphWriter& writer, const Graph& graph, const std::string& name,
                      const Signature& signature, proto::SignatureDef& definition) {
  Run run(writer, graph, signature.inputs, signature.outputs);
  for (const Node* node : run.root().nodes) {
    if (node->op != &kPlaceholder) continue;
    fail("Its outputs need the placeholder '", node->name, "', which is not among its inputs.");
  }
  auto parameter = run.root().parameters.begin();
  for (const auto& [key, input] : signature.inputs) {
    Wires parts;
    for (const std::string& suffix : part_suffixes(input)) {
      parts.push_back(run.bind(*parameter++, to_string(name, '_', key, suffix)));
    }
    describe(key, input, parts, *definition.add_inputs());
  }
  std::vector<std::string> names;
  for (const auto& [key, output] : signature.outputs) {
    for (const std::string& suffix : part_suffixes(output)) {
      names.push_back(writer.top().claim(to_string(name, '/', key, suffix)));
    }
  }
  for (const auto& [key, parts] : run.write(names)) {
    describe(key, signature.outputs.at(key), parts, *definition.add_outputs());
  }
  definition.set_method_name(signature.method_name.empty() ? kPredictMethod
                                                           : signature.method_name);
  for (const auto& [key, value] : signature.defaults) {
    const auto input = signature.inputs.find(key);
    if (input == signature.inputs.end() || !input->second.is_dense() || !value.has_value() ||
        input->second.dtype() != value.dtype()) {
      fail("The default '", key, "' is not that of a dense input of its dtype.");
    }
    proto::SignatureDef::DefaultEntry& entry = *definition.add_defaults();
    entry.set_key(key);
    *entry.mutable_value() = to_proto(value);
  }
}

// The nodes of TensorFlow 1's Saver, and the collections from which TensorFlow makes its variables.
void export_saver(GraphWriter& writer, const std::vector<VariableRecord>& variables,
                  proto::MetaGraphDef& meta_graph) {
  Body& top = writer.top();
  const Override scope(top.scope, "save");
  std::vector<std::string> keys;
  DataTypes types;
  for (const VariableRecord& record : variables) {
    keys.push_back(record.handle->attr<std::string>("shared_name"));
    types.push_back(to_proto(record.handle->outputs[0].dtype));
  }
  const Wire prefix =
      top.call("PlaceholderWithDefault", {top.constant("model")}, {{"shape", Shape()}});
  Wires to_save = {prefix, top.constant(keys), top.constant(std::vector<std::string>(keys.size()))};
  const Wires restored = top.add("RestoreV2", to_save, {}, types);

  const auto add_collection = [&](const char* name) {
    proto::MetaGraphDef::CollectionEntry& entry = *meta_graph.add_collection_def();
    entry.set_key(name);
    return entry.mutable_value()->mutable_bytes_list();
  };
  proto::CollectionDef::BytesList* all = add_collection("variables");
  proto::CollectionDef::BytesList* trainable = add_collection("trainable_variables");
  std::vector<std::string> assignments;
  for (size_t i = 0; i < variables.size(); ++i) {
    const Wire& handle = writer.variable(*variables[i].handle);
    top.add("AssignVariableOp", {handle, restored[i]});
    assignments.push_back(top.last_node().name());
    to_save.push_back(top.call("ReadVariableOp", {handle}, {}, {types[i]}));

    proto::VariableDef listed;
    listed.set_variable_name(handle.name);
    listed.set_initializer_name(assignments.back());
    listed.set_snapshot_name(to_save.back().name);
    listed.set_is_resource(true);
    listed.set_trainable(variables[i].trainable);
    all->add_value(listed.SerializeAsString());
    if (variables[i].trainable) trainable->add_value(listed.SerializeAsString());
  }

  proto::NodeDef& save = top.add_node("SaveV2", to_save);
  proto::AttrValue::ListValue& dtypes = *add_attr(save, "dtypes").mutable_list();
  for (const proto::DataType type : types) dtypes.add_type(type);
  proto::SaverDef& saver = *meta_graph.mutable_saver_def();
  saver.set_version(proto::SaverDef::V2);
  saver.set_filename_tensor_name(prefix.name);
  const Override controls(top.after, {save.name()});
  saver.set_save_tensor_name(top.call("Identity", {prefix}).name);
  top.after = assignments;
  saver.set_restore_op_name(top.add_node("NoOp", {}).name());
}

// The model's init op, which fills its tables from constants.
void export_tables(GraphWriter& writer, Resources& resources, proto::MetaGraphDef& meta_graph) {
  Body& top = writer.top();
  const Override scope(top.scope, "init_all_tables");
  std::vector<std::string> imports;
  for (const auto& [name, table] : writer.tables()) {
    const auto [keys, values] = Table::of(table.second, resources).content({});
    top.add(kImportTable.name, {table.first, top.constant(keys), top.constant(values)});
    imports.push_back(top.last_node().name());
  }
  const Override controls(top.after, imports);
  proto::MetaGraphDef::CollectionEntry& entry = *meta_graph.add_collection_def();
  entry.set_key("saved_model_main_op");
  entry.mutable_value()->mutable_node_list()->add_value(top.add_node("NoOp", {}).name());
}

}  // namespace

std::vector<Variable> export_meta_graph(Session& session,
                                        const std::map<std::string, Signature>& signatures,
                                        const std::vector<Variable>& extra,
                                        proto::MetaGraphDef& meta_graph) {
  const Graph& graph = session.graph();
  if (signatures.empty()) fail("A SavedModel needs a signature.");
  meta_graph.mutable_meta_info_def()->add_tags("serve");
  GraphWriter writer(*meta_graph.mutable_graph_def());
  for (const Variable& variable : extra) {
    require_top_level(graph, variable ? variable.name() : "An extra variable", variable);
    writer.variable(*variable.output().node);
  }
  for (const auto& named : signatures) {
    const std::string& name = named.first;
    concerning(to_string("The signature '", name, "'"), [&] {
      if (name.empty() || name.starts_with("__saved_model_")) fail("Choose another name.");
      proto::MetaGraphDef::SignatureEntry& entry = *meta_graph.add_signature_def();
      entry.set_key(name);
      export_signature(writer, graph, name, named.second, *entry.mutable_value());
    });
  }
  std::vector<VariableRecord> records;
  std::vector<Variable> variables;
  for (const VariableRecord& record : Access::state(graph).variables) {
    const Variable variable(Value(record.handle->output()));
    if (!writer.variables().contains(variable.name())) continue;
    records.push_back(record);
    variables.push_back(variable);
  }
  if (!records.empty()) export_saver(writer, records, meta_graph);
  if (!writer.tables().empty()) export_tables(writer, session.state().resources(), meta_graph);
  return variables;
}

void export_graph(const NamedValues& outputs, proto::GraphDef& definition) {
  if (outputs.empty()) fail("There are no outputs.");
  const auto& [first_key, first] = *outputs.begin();
  if (!first) fail("'", first_key, "' is None.");
  GraphWriter writer(definition);
  Run run(writer, *first.parts()[0].node->graph, {}, outputs);
  for (Node* node : run.root().nodes) {
    if (node->op == &kPlaceholder) run.bind(node->output(), node->name);
  }
  std::vector<std::string> names;
  for (const auto& [key, output] : outputs) {
    for (const std::string& suffix : part_suffixes(output)) {
      names.push_back(writer.top().claim(key + suffix));
      if (names.back() != key + suffix) {
        fail("An output cannot be named '", key, suffix, "': the name is taken, or not one that ",
             "TensorFlow allows.");
      }
    }
  }
  run.write(names);
}

}  // namespace runnel::internal
