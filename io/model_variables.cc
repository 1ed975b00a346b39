// Ties a loaded graph's variables to their initializers and to a checkpoint.
#include <set>

#include "absl/container/flat_hash_set.h"
#include "runnel/core/graph_state.h"
#include "runnel/io/checkpoint.h"
#include "runnel/io/files.h"
#include "runnel/io/model_file.h"
#include "runnel/io/model_parts.h"
#include "runnel/io/restoring.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/state/variables.h"

namespace runnel::internal {
namespace {

std::vector<proto::VariableDef> listed_variables(const proto::MetaGraphDef& meta_graph,
                                                 std::string_view collection_name) {
  std::vector<proto::VariableDef> listed;
  if (const proto::CollectionDef* collection = find_collection(meta_graph, collection_name)) {
    for (const std::string& bytes : collection->bytes_list().value()) {
      if (!parse(bytes, listed.emplace_back())) listed.pop_back();
    }
  }
  return listed;
}

// Null unless the name is that of a variable's node.
const Node* find_handle(const ImportedGraph& imported, const std::string& name) {
  const auto found = imported.nodes.find(name.substr(0, name.rfind(':')));
  if (found == imported.nodes.end() || found->second.outputs.empty()) return nullptr;
  const Value& value = found->second.outputs[0];
  return is_variable(value) ? value.output().node : nullptr;
}

// Follows the restore op back to the assignments that it makes. Reading the checkpoint here, rather
// than running that op, lets a model load whose other state Runnel cannot restore.
absl::flat_hash_map<const Node*, std::string> keys_by_handle(const ImportedGraph& imported,
                                                             const Node* restore) {
  absl::flat_hash_map<const Node*, std::string> keys;
  absl::flat_hash_set<const Node*> seen;
  for (std::vector<const Node*> pending = {restore}; !pending.empty();) {
    const Node& node = *pending.back();
    pending.pop_back();
    if (!seen.insert(&node).second) continue;
    pending.insert(pending.end(), node.control_inputs.begin(), node.control_inputs.end());
    for (const Output input : node.inputs) pending.push_back(input.node);
    if (node.op->name != "AssignVariableOp") continue;
    Output value = node.inputs[1];
    while (value.node->op == &kIdentity) value = value.node->inputs[0];
    const auto key = imported.restored_keys.find(value);
    if (key != imported.restored_keys.end()) keys[node.inputs[0].node] = key->second;
  }
  return keys;
}

// Keras 3 leaves handles in its graphs that nothing gives a value, and that could not be saved.
void forget_unset_variables(GraphState& state) {
  absl::flat_hash_set<const Node*> written;
  for (const Node& node : state.nodes) {
    if (node.effect != Effect::writes) continue;
    for (const Output input : node.inputs) written.insert(input.node);
  }
  std::erase_if(state.variables,
                [&](const VariableRecord& record) { return !written.contains(record.handle); });
  state.variable_by_name.clear();
  for (size_t i = 0; i < state.variables.size(); ++i) {
    state.variable_by_name[state.variables[i].handle->attr<std::string>("shared_name")] = i;
  }
}

}  // namespace

void describe_variables(const proto::MetaGraphDef& meta_graph, const ImportedGraph& imported,
                        Graph& graph) {
  absl::flat_hash_map<const Node*, std::string> initializers;
  absl::flat_hash_set<const Node*> frozen;
  for (const char* collection : {"variables", "local_variables"}) {
    for (const proto::VariableDef& listed : listed_variables(meta_graph, collection)) {
      const Node* handle = find_handle(imported, listed.variable_name());
      initializers[handle] = listed.initializer_name();
      frozen.insert(handle);
    }
  }
  for (const proto::VariableDef& listed : listed_variables(meta_graph, "trainable_variables")) {
    frozen.erase(find_handle(imported, listed.variable_name()));
  }
  // Objects may share a name, and nothing then says which variable is which.
  std::map<std::string, std::set<bool>> trainable_by_name;
  for (const auto& object : meta_graph.object_graph_def().nodes()) {
    if (!object.has_variable()) continue;
    trainable_by_name[object.variable().name()].insert(object.variable().trainable());
  }

  for (VariableRecord& record : graph.state().variables) {
    const std::string name = Variable(Value(record.handle->output())).name();
    if (frozen.contains(record.handle) || trainable_by_name[name] == std::set{false}) {
      record.trainable = false;
    }
    const auto listed = initializers.try_emplace(record.handle, name + "/Assign").first;
    const auto found = imported.nodes.find(listed->second);
    if (found != imported.nodes.end() && found->second.operation) {
      record.initializer = found->second.operation.output().node;
    }
  }
}

std::vector<Value> restore_variables(const proto::MetaGraphDef& meta_graph,
                                     const ImportedGraph& imported, Graph& graph,
                                     const std::string& prefix) {
  const CheckpointReader checkpoint = or_throw(CheckpointReader::open(prefix));
  const std::string& restore_op = meta_graph.saver_def().restore_op_name();
  absl::flat_hash_map<const Node*, std::string> saver_keys;
  if (!restore_op.empty()) {
    saver_keys = keys_by_handle(imported, imported.operation(restore_op).output().node);
  }

  const NameScope scope(graph, "restore");
  std::vector<Value> initializers;
  for (VariableRecord& record : graph.state().variables) {
    const Variable variable(Value(record.handle->output()));
    // The name serves for a graph with no saver, and for a checkpoint that a `Saver` wrote.
    std::string key = variable.name();
    const auto saved = saver_keys.find(record.handle);
    if (saved == saver_keys.end()) {
      if (!checkpoint.contains(key)) continue;
    } else if (checkpoint.contains(saved->second) || !checkpoint.contains(key)) {
      key = saved->second;
    }
    const Tensor value = read_for_variable(checkpoint, key, variable);
    initializers.push_back(group(graph, {assign(variable, value)}));
    record.initializer = initializers.back().output().node;
  }
  if (initializers.empty() && restore_op.empty() && !graph.state().variables.empty()) {
    const Variable first = graph.variables()[0];
    read_for_variable(checkpoint, first.name(), first);  // Throws: the checkpoint is another's.
  }
  if (!restore_op.empty()) forget_unset_variables(graph.state());
  return initializers;
}

}  // namespace runnel::internal
