#include "runnel/io/import/library.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "runnel/core/graph_state.h"
#include "runnel/io/files.h"

namespace runnel::internal {
namespace {

// Calls and long lists of outputs may make a graph this much larger than its file.
constexpr double kMostGrowth = 50;
constexpr double kSizeAlwaysAllowed = 100'000;
constexpr double kBytesAlwaysAllowed = 256 << 20;
// Nothing says how many outputs an unknown op has, but for the edges from it.
constexpr int kMostUnknownOutputs = 1 << 16;

int find_vertex(const Topology& topology, std::string_view name) {
  const auto found = topology.by_name.find(name);
  if (found == topology.by_name.end()) fail("Its input '", name, "' is not in the graph.");
  return found->second;
}

Vertex& add_vertex(Topology& topology, std::string_view name) {
  if (name.empty()) fail("A node has no name.");
  if (!topology.by_name.try_emplace(name, topology.vertices.size()).second) {
    fail("Two nodes have the name '", name, "'.");
  }
  return topology.vertices.emplace_back();
}

size_t count_data_inputs(const proto::NodeDef& node) {
  return std::count_if(node.input().begin(), node.input().end(),
                       [](const std::string& input) { return !input.starts_with('^'); });
}

}  // namespace

std::pair<std::string_view, int> split_tensor_name(std::string_view name) {
  const size_t colon = name.rfind(':');
  int index = 0;
  if (colon == std::string_view::npos ||
      !absl::SimpleAtoi(std::string(name.substr(colon + 1)), &index) || index < 0) {
    return {name, -1};
  }
  return {name.substr(0, colon), index};
}

Library::Library(const proto::GraphDef& graph, const LoadOptions& options)
    : stored_nodes_(graph.node_size()), stored_bytes_(static_cast<double>(graph.ByteSizeLong())) {
  for (const CustomOp& custom : options.ops) custom_ops_[custom.op->name] = &custom;
  for (const proto::FunctionDef& function : graph.library().function()) {
    functions_[function.signature().name()].definition = &function;
    stored_nodes_ += function.node_def_size();
  }
  Function whole;
  read_body(graph.node(), whole, top_level_, 0);
  require_bounded_growth(whole);
}

void Library::require_bounded_growth(const Function& expanded) const {
  if (expanded.size > kSizeAlwaysAllowed + kMostGrowth * stored_nodes_) {
    fail_with(absl::StatusCode::kResourceExhausted, "Its ", stored_nodes_,
              " nodes would expand to ", expanded.size, " nodes and outputs.");
  }
  if (expanded.bytes > kBytesAlwaysAllowed + kMostGrowth * stored_bytes_) {
    fail_with(absl::StatusCode::kResourceExhausted, "Its ", stored_bytes_,
              " bytes would expand to ", expanded.bytes, ", as each call copies its function.");
  }
}

const Topology& Library::read(std::string_view name) {
  const Function& function = read_function(name, 0);
  require_bounded_growth(function);
  return *function.topology;
}

const Topology* Library::find_function(std::string_view name) const {
  const auto found = functions_.find(name);
  return found == functions_.end() ? nullptr : found->second.topology.get();
}

const CustomOp* Library::find_custom_op(std::string_view name) const {
  const auto found = custom_ops_.find(name);
  return found == custom_ops_.end() ? nullptr : found->second;
}

void Library::read_body(const Nodes& nodes, Function& owner, Topology& topology, int nesting) {
  // In TensorFlow 1, any call beside a Switch may be in a branch.
  const bool has_branches = std::any_of(
      nodes.begin(), nodes.end(), [](const proto::NodeDef& node) { return node.op() == "Switch"; });
  const Override branches(conditional_calls_, conditional_calls_ + (has_branches ? 1 : 0));
  const auto about = [](const proto::NodeDef& node, const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      throw error.at(label_of(node), {});
    }
  };
  topology.vertices.reserve(topology.vertices.size() + nodes.size());
  for (const proto::NodeDef& node : nodes) {
    Vertex& vertex = add_vertex(topology, node.name());
    vertex.node = &node;
    about(node, [&] { read_node(vertex, owner, nesting); });
  }
  const bool in_function = owner.definition != nullptr;
  for (Vertex& vertex : topology.vertices) {
    if (vertex.node == nullptr) continue;
    about(*vertex.node, [&] {
      for (const std::string_view input : vertex.node->input()) {
        if (input.starts_with('^')) {
          vertex.controls.push_back(find_vertex(topology, input.substr(1)));
        } else {
          vertex.inputs.push_back(resolve(topology, input, in_function));
        }
      }
    });
  }
  find_structure(topology);

  int deepest_region = 0;
  for (const Region& region : topology.regions) {
    deepest_region = std::max(deepest_region, region.depth);
  }
  owner.depth += deepest_region + 1;
  if (owner.depth > kMostNesting) fail("Calls and loops nest more than ", kMostNesting, " deep.");
  for (const Vertex& vertex : topology.vertices) owner.size += std::max(vertex.output_count, 1);
}

void Library::read_node(Vertex& vertex, Function& owner, int nesting) {
  const auto call = [&](std::string_view name) {
    // A recursion that can end is valid. One that cannot is refused below.
    const auto found = functions_.find(name);
    if (found != functions_.end() &&
        found->second.open_under.value_or(conditional_calls_) < conditional_calls_) {
      vertex.lack = "recursion";
      return;
    }
    const Function& callee = read_function(name, nesting + 1);
    owner.size += callee.size;
    owner.bytes += callee.bytes + callee.size * static_cast<double>(vertex.node->name().size());
    owner.depth = std::max(owner.depth, callee.depth);
  };
  const proto::NodeDef& node = *vertex.node;
  if (node.op().empty()) fail("The node has no op.");
  if (owner.definition != nullptr) owner.bytes += static_cast<double>(node.ByteSizeLong());
  for (const proto::AttrEntry& entry : node.attr()) {
    if (entry.value().has_placeholder()) vertex.lack = "an attribute that the caller sets";
  }
  if (const auto function = functions_.find(node.op()); function != functions_.end()) {
    vertex.output_count = function->second.definition->signature().output_arg_size();
    return call(node.op());
  }
  vertex.signature = find_signature(node.op());
  if (vertex.signature == nullptr) return;
  vertex.signature->check(node, count_data_inputs(node));
  vertex.output_count = static_cast<int>(vertex.signature->output_count(node));
  const Override branches(conditional_calls_,
                          conditional_calls_ + (is_plain_call(node.op()) ? 0 : 1));
  for (const OpSignature::Attribute& attribute : vertex.signature->attributes) {
    if (attribute.kind == "func") call(find_attr(node, attribute.name)->func().name());
    if (attribute.kind != "funcs") continue;
    for (const auto& named : find_attr(node, attribute.name)->list().func()) call(named.name());
  }
}

const Library::Function& Library::read_function(std::string_view name, int nesting) {
  const auto found = functions_.find(name);
  if (found == functions_.end()) fail("The function '", name, "' is not in the graph's library.");
  Function& function = found->second;
  if (function.open_under) fail("The function '", name, "' is recursive.");
  if (function.topology != nullptr) return function;
  if (nesting > kMostNesting) fail("Calls nest more than ", kMostNesting, " deep.");

  const proto::FunctionDef& definition = *function.definition;
  function = {.definition = &definition};  // An earlier attempt may have failed.
  const Override open(function.open_under, conditional_calls_);
  Topology topology;
  topology.name = definition.signature().name();
  for (const proto::OpDef::ArgDef& argument : definition.signature().input_arg()) {
    Vertex& vertex = add_vertex(topology, argument.name());
    vertex.kind = Vertex::Kind::argument;
    vertex.output_count = 1;
    ++topology.argument_count;
  }
  read_body(definition.node_def(), function, topology, nesting);

  absl::flat_hash_map<std::string_view, std::string_view> returned;
  for (const proto::StringEntry& entry : definition.ret()) returned[entry.key()] = entry.value();
  concerning(to_string("The results of the function '", name, "'"), [&] {
    for (const proto::OpDef::ArgDef& result : definition.signature().output_arg()) {
      if (!returned.contains(result.name())) fail("'", result.name(), "' is missing.");
      topology.results.push_back(resolve(topology, returned[result.name()], true));
      topology.result_types.push_back(result.type());
    }
    for (const proto::StringEntry& entry : definition.control_ret()) {
      topology.control_results.push_back(find_vertex(topology, entry.value()));
    }
  });
  function.topology = std::make_unique<Topology>(std::move(topology));
  return function;
}

// An input is "node" or "node:index", and in a function also "node:argument:index".
Edge Library::resolve(Topology& topology, std::string_view input, bool in_function) const {
  auto [name, index] = split_tensor_name(input);
  std::string_view argument;
  if (const size_t colon = name.rfind(':'); in_function && colon != std::string_view::npos) {
    argument = name.substr(colon + 1);
    name = name.substr(0, colon);
  }
  const int source = find_vertex(topology, name);
  Vertex& vertex = topology.vertices[source];
  const int64_t output =
      int64_t{std::max(index, 0)} + (argument.empty() ? 0 : first_output(vertex, argument));
  const bool is_unknown = vertex.node != nullptr && vertex.signature == nullptr &&
                          !functions_.contains(vertex.node->op());
  if (output >= (is_unknown ? kMostUnknownOutputs : vertex.output_count)) {
    fail("Its input '", input, "' is an output that '", name, "' does not have.");
  }
  vertex.output_count = std::max(vertex.output_count, static_cast<int>(output) + 1);
  return {source, static_cast<int>(output)};
}

int Library::first_output(const Vertex& vertex, std::string_view argument) const {
  if (vertex.node == nullptr) fail("A function's argument has no output '", argument, "'.");
  const std::string& op = vertex.node->op();
  int first = 0;
  if (const auto function = functions_.find(op); function != functions_.end()) {
    for (const auto& output : function->second.definition->signature().output_arg()) {
      if (output.name() == argument) return first;
      ++first;
    }
  } else if (vertex.signature != nullptr) {
    for (const OpSignature::Argument& output : vertex.signature->outputs) {
      if (output.name == argument) return first;
      first += static_cast<int>(vertex.signature->count(*vertex.node, output));
    }
  } else if (const CustomOp* custom = find_custom_op(op); custom && !custom->outputs.empty()) {
    for (const std::string& output : custom->outputs) {
      if (output == argument) return first;
      ++first;
    }
  } else {
    return 0;
  }
  fail(label_of(*vertex.node), " has no output '", argument, "'.");
}

}  // namespace runnel::internal
