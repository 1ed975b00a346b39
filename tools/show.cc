// runnel show.
#include <algorithm>
#include <set>

#include "absl/strings/str_format.h"
#include "runnel/core/graph_state.h"
#include "runnel/inspect/audit/phases.h"
#include "runnel/inspect/dot.h"
#include "runnel/io/files.h"
#include "runnel/io/import/emitter.h"
#include "runnel/io/model.h"
#include "runnel/ops/array/unsupported.h"
#include "runnel/ops/state/variables.h"
#include "runnel/platform/printable.h"
#include "runnel/runtime/liveness.h"
#include "runnel/tools/commands.h"
#include "runnel/tools/support.h"
#include "runnel/tools/text.h"

namespace runnel::tools {
namespace {

constexpr size_t kMostListed = 40;

std::string section(const std::string& title, const std::vector<Row>& rows) {
  return rows.empty() ? "" : to_string('\n', internal::printable(title), '\n', format_table(rows));
}

Row describe(const std::string& name, const Value& value) {
  if (value.output().node->op == &internal::kUnsupported) return {name, "unsupported"};
  const char* kind = value.is_sparse()   ? "sparse "
                     : value.is_ragged() ? "ragged "
                     : value.is_slices() ? "slices of "
                     : value.is_array()  ? "array of "
                                         : "";
  return {name, to_string(kind, value.dtype()), to_string(value.shape())};
}

std::string show_support(const Model& model) {
  std::string text;
  for (const auto& [name, signature] : model.signatures()) {
    const absl::Status support = check_support(model.graph(), signature);
    text += to_string("The signature ", internal::printable(name),
                      support.ok() ? " runs." : " does not run. ", support.message(), '\n');
  }
  return text.empty() ? text : '\n' + text;
}

std::string show_signature(const std::string& name, const Signature& signature) {
  std::vector<Row> rows;
  for (const auto* ends : {&signature.inputs, &signature.outputs}) {
    for (const auto& [key, value] : *ends) {
      Row& row = rows.emplace_back(describe(key, value));
      row.insert(row.begin(), ends == &signature.inputs ? "input" : "output");
    }
  }
  return section("Signature " + name, rows);
}

// Whether the node is in a scope that TensorFlow's gradients or its saver made.
bool is_leftover(const std::string& name) {
  return internal::find_gradient_scope(name) != std::string::npos ||
         internal::find_scope(name, "save") != std::string::npos;
}

// The nodes that nothing uses, but for those that are only there for a gradient or a saver.
std::vector<std::string> outputs_of(const Model& model) {
  std::vector<std::string> names = model.summary().last_nodes;
  std::erase_if(names, is_leftover);
  return names.empty() ? model.summary().last_nodes : names;
}

// The nodes that the signatures need, or else the outputs.
std::vector<const Node*> needed_nodes(const Model& model) {
  internal::Request request;
  for (const auto& [name, signature] : model.signatures()) {
    for (const auto& [key, output] : signature.outputs) {
      request.fetches.insert(request.fetches.end(), output.parts().begin(), output.parts().end());
    }
  }
  for (const std::string& name : model.signatures().empty() ? outputs_of(model) : Row()) {
    const absl::StatusOr<Value> operation = model.operation(name);
    if (operation.ok()) request.targets.push_back(operation->output().node);
  }
  return internal::Liveness(model.graph(), request).nodes();
}

std::string show_gaps(const Model& model) {
  std::map<std::string, std::string> unsupported;
  std::set<std::string> errors;
  for (const Node* node : needed_nodes(model)) {
    if (node->op == &internal::kUnsupported) {
      unsupported.try_emplace(node->attr<std::string>("op"), node->name);
    } else if (node->op == &internal::kInvalid) {
      errors.emplace(internal::error_of(*node).message());
    }
  }
  std::vector<Row> rows;
  rows.reserve(unsupported.size());
  for (const auto& [op, node] : unsupported) rows.push_back({op, node});
  std::string text = section("Unsupported ops, which matter only to runs that need them", rows);
  if (!errors.empty()) text += "\nInvalid nodes\n";
  for (const std::string& error : errors) text += "  " + error + '\n';
  return text;
}

std::vector<Row> describe_nodes(const Model& model, const std::vector<std::string>& names) {
  std::vector<Row> rows;
  for (const std::string& name : names) {
    if (!model.operation(name).ok()) continue;
    if (rows.size() == kMostListed) {
      rows.push_back({"..."});
      break;
    }
    const absl::StatusOr<Value> tensor = model.tensor(name);
    rows.push_back(tensor.ok() ? describe(name + ":0", *tensor) : Row{name, "operation"});
  }
  return rows;
}

std::string show_variables(const Graph& graph) {
  std::vector<Row> rows;
  double elements = 0;
  for (const internal::VariableRecord& record : Access::state(graph).variables) {
    const Variable variable(Value(record.handle->output()));
    rows.push_back(describe(variable.name(), variable));
    rows.back().emplace_back(record.trainable ? "trainable" : "");
    if (variable.shape().is_known())
      elements += static_cast<double>(variable.shape().num_elements());
  }
  return section(absl::StrFormat("Variables (%d, of %.0f elements)", rows.size(), elements), rows);
}

std::string show_ops(const ModelSummary& summary) {
  constexpr std::string_view kSaverOps[] = {"MergeV2Checkpoints", "RestoreV2", "SaveV2",
                                            "ShardedFilename"};
  std::vector<std::pair<int64_t, std::string>> ops;
  int64_t nodes = 0;
  for (const auto& [op, count] : summary.op_counts) {
    if (std::ranges::count(kSaverOps, op) > 0) continue;
    ops.emplace_back(-count, op);
    nodes += count;
  }
  std::sort(ops.begin(), ops.end());
  std::vector<Row> counts;
  counts.reserve(ops.size());
  for (const auto& [negated, op] : ops) counts.push_back({op, absl::StrFormat("%6d", -negated)});
  return section(to_string("Ops (", nodes, " nodes)"), counts);
}

// What the signatures need, which leaves out savers and initializers; failing that, everything.
std::string draw(const Model& model, const DotOptions& options) {
  Values outputs;
  for (const auto& [name, signature] : model.signatures()) {
    for (const auto& [key, output] : signature.outputs) outputs.push_back(output);
  }
  return outputs.empty() ? to_dot(model.graph(), options) : to_dot(outputs, options);
}

}  // namespace

std::string show(const Arguments& arguments) {
  const Model model = internal::or_throw(Model::load(
      arguments.model,
      {.checkpoint = arguments.checkpoint, .reads_weights = !arguments.checkpoint.empty()}));
  if (arguments.dot) return draw(model, {.scope_depth = arguments.scope_depth});
  const ModelSummary& summary = model.summary();
  std::string text = internal::printable(summary.path);
  if (!summary.tensorflow_version.empty())
    text += ", from TensorFlow " + internal::printable(summary.tensorflow_version);
  text += '\n' + show_support(model);
  for (const auto& [name, signature] : model.signatures()) {
    text += show_signature(name, signature);
  }
  if (model.signatures().empty()) {
    text += section("Inputs", describe_nodes(model, summary.placeholders));
    text += section("Outputs (nodes that nothing uses)", describe_nodes(model, outputs_of(model)));
  }
  // The messages among them may have several lines.
  return internal::printable_lines(text + show_variables(model.graph()) + show_ops(summary) +
                                   show_gaps(model));
}

}  // namespace runnel::tools
