// Ties a loaded graph's variables to their initializers and to a checkpoint.
#include <set>

#include "absl/container/flat_hash_set.h"
#include "runnel/core/graph_state.h"
#include "runnel/io/checkpoint.h"
#include "runnel/io/checkpoint_slices.h"
#include "runnel/io/files.h"
#include "runnel/io/model_file.h"
#include "runnel/io/model_parts.h"
#include "runnel/io/ops/tables.h"
#include "runnel/io/restoring.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/unsupported.h"
#include "runnel/ops/state/variable_ops.h"
#include "runnel/ops/support/add_op.h"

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

// The nodes of this op that the operations run, outside loops and conds.
std::vector<const Node*> assignments_of(const std::vector<Value>& operations,
                                        const OpDef& op = kAssign) {
  std::vector<const Node*> pending, assignments;
  pending.reserve(operations.size());
  for (const Value& operation : operations) pending.push_back(operation.output().node);
  for (absl::flat_hash_set<const Node*> seen; !pending.empty();) {
    const Node& node = *pending.back();
    pending.pop_back();
    if (!seen.insert(&node).second) continue;
    pending.insert(pending.end(), node.control_inputs.begin(), node.control_inputs.end());
    for (const Output input : node.inputs) pending.push_back(input.node);
    if (node.op == &op) assignments.push_back(&node);
  }
  return assignments;
}

// Follows an input of the restore op back to the key that it reads, if any. Reading the checkpoint
// here, rather than running that op, lets a model load whose other state Runnel cannot restore.
const SavedKey* key_behind(const ImportedGraph& imported, Output value) {
  while (value.node->op == &kIdentity) value = value.node->inputs[0];
  const auto found = imported.restored_keys.find(value);
  return found != imported.restored_keys.end() ? &found->second : nullptr;
}

absl::flat_hash_map<const Node*, SavedKey> keys_by_handle(const ImportedGraph& imported,
                                                          const Value& restore) {
  absl::flat_hash_map<const Node*, SavedKey> keys;
  for (const Node* assignment : assignments_of({restore})) {
    const SavedKey* key = key_behind(imported, assignment->inputs[1]);
    if (key != nullptr) keys[assignment->inputs[0].node] = *key;
  }
  return keys;
}

// The operations that fill the mutable tables that the checkpoint holds.
std::vector<Value> restore_tables(const ImportedGraph& imported, const Value& restore,
                                  const CheckpointReader& checkpoint) {
  std::vector<Value> fills;
  for (const Node* fill : assignments_of({restore}, kImportTable)) {
    const SavedKey* keys = key_behind(imported, fill->inputs[1]);
    const SavedKey* values = key_behind(imported, fill->inputs[2]);
    if (keys == nullptr || values == nullptr) continue;
    fills.push_back(add_op(kImportTable, {fill->inputs[0], or_throw(checkpoint.read(keys->key)),
                                          or_throw(checkpoint.read(values->key))}));
  }
  return fills;
}

// Turns a variable into an unsupported op, which fails the runs that use it.
void make_unsupported(Node& handle, const Error& reason) {
  handle.attrs.emplace_back("op", to_string(handle.op->name, " [", reason.what(), "]"));
  handle.op = &kUnsupported;
  handle.effect = kUnsupported.effect;
}

// Leaves those out of the graph's list. With `unset_too`, it also leaves out the handles that
// nothing gives a value, which Keras 3 has in its graphs and which could not be saved.
void forget_variables(GraphState& state, bool unset_too) {
  absl::flat_hash_set<const Node*> written;
  for (const Node& node : state.nodes) {
    if (node.effect != Effect::writes) continue;
    for (const Output input : node.inputs) written.insert(input.node);
  }
  std::erase_if(state.variables, [&](const VariableRecord& record) {
    return record.handle->op == &kUnsupported || (unset_too && !written.contains(record.handle));
  });
  state.variable_by_name.clear();
  for (size_t i = 0; i < state.variables.size(); ++i) {
    state.variable_by_name[state.variables[i].handle->attr<std::string>("shared_name")] = i;
  }
}

// `keys` has the missing key of each variable that was restored by its name instead.
void warn_of_missing_keys(Graph& graph, const std::map<std::string, std::string>& keys) {
  const auto& [name, key] = *keys.begin();
  std::string message = to_string("The checkpoint has no key '", key, "', which the graph's saver ",
                                  "asks for, so the variable was restored from '", name, "'.");
  if (keys.size() > 1) message += to_string(" The same goes for ", keys.size() - 1, " more.");
  message += " If the saver wants other values, such as moving averages, these are not them.";
  Access::state(graph).warnings.report({Warning::Kind::restored_by_name, message, {}});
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

  for (VariableRecord& record : Access::state(graph).variables) {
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
                                     const CheckpointReader& checkpoint) {
  const std::string& restore_op = meta_graph.saver_def().restore_op_name();
  const NameScope scope(graph, "restore");
  absl::flat_hash_map<const Node*, SavedKey> saver_keys;
  std::vector<Value> initializers;
  if (!restore_op.empty()) {
    saver_keys = keys_by_handle(imported, imported.operation(restore_op));
    initializers = restore_tables(imported, imported.operation(restore_op), checkpoint);
  }
  std::map<std::string, std::string> missing_keys;
  std::map<std::string, Tensor> by_key;  // The parts of a partitioned variable share one read.
  bool has_found_any = false;
  for (VariableRecord& record : Access::state(graph).variables) {
    const Variable variable(Value(record.handle->output()));
    // The name serves for a graph with no saver, and for a checkpoint that a `Saver` wrote.
    std::string key = variable.name();
    std::string slice;
    if (const auto saved = saver_keys.find(record.handle); saved != saver_keys.end()) {
      const std::string& wanted = saved->second.key;
      imported.gradients->variables_by_key[wanted] = variable;
      if (checkpoint.contains(wanted) || !checkpoint.contains(key)) {
        key = wanted;
        slice = saved->second.slice;
      } else if (!wanted.ends_with(kObjectKeySuffix)) {
        // An object's path can only mean the variable itself, but another name may mean anything.
        missing_keys[key] = wanted;
      }
    } else if (!checkpoint.contains(key)) {
      continue;
    }
    has_found_any = true;
    try {
      Tensor& whole = by_key[key];
      if (!whole.has_value()) whole = or_throw(checkpoint.read(key));
      const Tensor value = checked_for(variable, key, slice_named(slice, whole));
      initializers.push_back(group(graph, {assign(variable, value)}));
      record.initializer = initializers.back().output().node;
    } catch (const Error& error) {
      if (!absl::IsUnimplemented(error.status())) throw;
      make_unsupported(*record.handle, error);
    }
  }
  if (!has_found_any && restore_op.empty() && !Access::state(graph).variables.empty()) {
    // This throws, as the checkpoint is another model's.
    or_throw(checkpoint.read(graph.variables()[0].name()));
  }
  forget_variables(Access::state(graph), /*unset_too=*/!restore_op.empty());
  if (!missing_keys.empty()) warn_of_missing_keys(graph, missing_keys);
  return initializers;
}

void leave_variables_unset(const proto::MetaGraphDef& meta_graph, Graph& graph) {
  forget_variables(Access::state(graph), !meta_graph.saver_def().restore_op_name().empty());
}

bool needs_checkpoint(const Graph& graph, const std::vector<Value>& init_steps) {
  absl::flat_hash_set<const Node*> set;
  for (const Node* assignment : assignments_of(init_steps)) set.insert(assignment->inputs[0].node);
  const std::vector<Variable> all = graph.variables();
  return std::any_of(all.begin(), all.end(),
                     [&](const Variable& one) { return !set.contains(one.output().node); });
}

}  // namespace runnel::internal
