#include "runnel/io/import/import_graph.h"

#include "absl/container/flat_hash_set.h"
#include "runnel/core/access.h"
#include "runnel/io/import/scope.h"
#include "runnel/io/suggestions.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/unsupported.h"

namespace runnel::internal {
namespace {

using absl::StatusCode;

constexpr std::string_view kOnlyIfFetched = "only_if_fetched";

// "node" for "node", "node:1" or "^node".
std::string_view node_name_in(std::string_view input) {
  return split_tensor_name(input.substr(input.starts_with('^') ? 1 : 0)).first;
}

// Errors and profiles also name the nodes that loading made for one of the file's.
void refuse_inner_name(const ImportedGraph& graph, std::string name, const std::string& wanted) {
  if (std::ranges::count(Access::state(*graph.graph).nodes, name, &Node::name) == 0) return;
  while (!name.empty() && !graph.nodes.contains(name)) {
    const size_t end = name.find_last_of("/_");
    name.resize(end == std::string::npos ? 0 : end);
  }
  if (name.empty()) return;
  fail_with(
      StatusCode::kNotFound, "'", wanted, "' cannot be fetched or fed, as it is inside '", name,
      "': in a function that that calls, or among the ops that Runnel builds it from. Use the ",
      "inputs or outputs of '", name, "'.");
}

const ImportedGraph::Entry& find_node(const ImportedGraph& graph, std::string_view name,
                                      const std::string& wanted) {
  const auto found = graph.nodes.find(std::string(name));
  if (found == graph.nodes.end()) {
    refuse_inner_name(graph, std::string(name), wanted);
    fail_with(StatusCode::kNotFound, "The graph has no '", wanted, "'.",
              suggest(name, keys_of(graph.nodes)));
  }
  if (!found->second.operation) {
    fail("'", wanted, "' is inside a loop or a cond, so it cannot be fetched or fed. Use one of ",
         "the results, which are the Exit and Merge nodes.");
  }
  return found->second;
}

void summarize_gaps(const Block& block, ModelSummary& summary) {
  for (const Node* node : block.nodes) {
    if (node->op == &kUnsupported && node->find_attr<bool>(kOnlyIfFetched) == nullptr) {
      summary.unsupported_ops.try_emplace(node->attr<std::string>("op"), node->name);
    } else if (node->op == &kInvalid) {
      summary.invalid_nodes.emplace_back(error_of(*node).message());
    }
    for (const Block* inner : node->blocks) summarize_gaps(*inner, summary);
  }
}

// No dtype could hold them for a fetch or a feed.
void hide_complex_outputs(const Vertex& vertex, Emitter& emitter, std::vector<Value>& outputs) {
  if (vertex.signature == nullptr) return;
  const auto types = vertex.signature->types(*vertex.node, vertex.signature->outputs);
  for (size_t i = 0; i < std::min(types.size(), outputs.size()); ++i) {
    if (!is_complex(types[i])) continue;
    const std::string lack =
        to_string(vertex.node->op(), " [Runnel has no dtype ", name_of(types[i]), ']');
    outputs[i] = Value(emitter.unsupported(lack, {}, vertex.node->name()).value);
    outputs[i].output().node->attrs.emplace_back(kOnlyIfFetched, true);
  }
}

// TensorFlow's loops and conds pass out the lists and optionals that their gradients would need.
bool is_kept_for_gradients(const proto::NodeDef& node) {
  const proto::AttrValue* type = find_attr(node, "T");
  return node.op() == "Identity" && type != nullptr && type->type() == proto::DT_VARIANT;
}

}  // namespace

Value ImportedGraph::tensor(const std::string& name) const {
  const auto [node_name, given_index] = split_tensor_name(name);
  const std::vector<Value>& outputs = find_node(*this, node_name, name).outputs;
  int index = std::max(given_index, 0);
  // Nothing says how many outputs an unsupported op has.
  if (index >= std::ssize(outputs) && !outputs.empty() && outputs[0] &&
      outputs[0].output().node->op == &kUnsupported) {
    index = 0;
  }
  if (index >= std::ssize(outputs)) {
    fail_with(StatusCode::kNotFound, "The graph has no '", name, "': the node '", node_name,
              "' has ", outputs.size(), outputs.size() == 1 ? " output." : " outputs.");
  }
  if (!outputs[index]) fail("'", name, "' is a TensorArray's handle. Use its flow.");
  return outputs[index];
}

Value ImportedGraph::operation(const std::string& name) const {
  return find_node(*this, node_name_in(name), name).operation;
}

ImportedGraph import_graph(const proto::MetaGraphDef& meta_graph, const LoadOptions& options,
                           Graph& graph, absl::flat_hash_set<std::string>& reshaped_variables) {
  const proto::GraphDef& definition = meta_graph.graph_def();
  const Library library(definition, options);
  Import import = {library,
                   std::make_shared<SavedGradients>(meta_graph, options),
                   Emitter(graph),
                   {definition.versions().producer(), reshaped_variables}};
  Scope scope(import, library.top_level(), "");
  scope.import_all();

  ImportedGraph imported;
  imported.restored_keys = std::move(import.facts.restored_keys);
  reshaped_variables = std::move(import.facts.reshaped_variables);
  imported.gradients = import.gradients;
  imported.graph = &graph;
  imported.nodes.reserve(definition.node_size());
  const Value nothing = group(graph, {});
  for (const auto& [name, index] : library.top_level().by_name) {
    const Vertex& vertex = library.top_level().vertices[index];
    ImportedGraph::Entry& entry = imported.nodes[std::string(name)];
    if (vertex.region != 0 || vertex.kind == Vertex::Kind::passage ||
        vertex.kind == Vertex::Kind::pivot) {
      continue;
    }
    const Scope::Imported& result = scope.imported(index);
    entry.operation = result.done != nullptr ? as_operation(result.done) : nothing;
    for (const Item& output : result.outputs) entry.outputs.push_back(output.value);
    hide_complex_outputs(vertex, import.emitter, entry.outputs);
    // Its name stands for the placeholder itself, which enforces its shape. See `unchecked_input`.
    if (vertex.node->op() == "Placeholder" || vertex.node->op() == "PlaceholderV2") {
      entry.outputs[0] = Value(behind_identities(entry.outputs[0].output()));
    }
  }
  return imported;
}

void summarize(const proto::GraphDef& definition, const Graph& graph, ModelSummary& summary) {
  absl::flat_hash_set<std::string_view> used;
  for (const proto::NodeDef& node : definition.node()) {
    for (const std::string& input : node.input()) used.insert(node_name_in(input));
  }
  for (const proto::NodeDef& node : definition.node()) {
    ++summary.op_counts[node.op()];
    if (node.op().starts_with("Placeholder")) {
      summary.placeholders.push_back(node.name());
    } else if (!used.contains(node.name()) && !is_kept_for_gradients(node)) {
      summary.last_nodes.push_back(node.name());
    }
  }
  for (const proto::FunctionDef& function : definition.library().function()) {
    for (const proto::NodeDef& node : function.node_def()) ++summary.op_counts[node.op()];
  }
  summarize_gaps(*Access::state(graph).root, summary);
  // The nodes that follow from an invalid one repeat its error.
  std::vector<std::string>& errors = summary.invalid_nodes;
  std::sort(errors.begin(), errors.end());
  errors.erase(std::unique(errors.begin(), errors.end()), errors.end());
}

// The lowering of a placeholder adds that value as the very next node.
Value unchecked_input(const Value& input) {
  const Node& node = *input.output().node;
  std::deque<Node>& nodes = Access::state(input.graph()).nodes;
  if (node.op != &kPlaceholder || node.id + 1 == std::ssize(nodes)) return input;
  Node& next = nodes[node.id + 1];
  return next.op == &kIdentity && next.inputs[0] == input.output() ? Value(next.output()) : input;
}

}  // namespace runnel::internal
