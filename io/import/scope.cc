#include "runnel/io/import/scope.h"

#include <algorithm>

namespace runnel::internal {
namespace {

using Kind = Vertex::Kind;

// The op, with the feature of it that an UNIMPLEMENTED error names.
std::string describe_lack(const std::string& op, const Error& error) {
  const std::string_view message = error.what();
  const std::string_view feature = message.substr(0, message.find('\n'));
  return feature.empty() ? op : to_string(op, " [", feature, "]");
}

}  // namespace

Scope::Scope(Import& import, const Topology& topology, std::string prefix, Scope* caller)
    : import_(import),
      emitter_(import.emitter),
      topology_(topology),
      prefix_(std::move(prefix)),
      caller_(caller),
      imported_(topology.vertices.size()) {}

Outcome Scope::import_all(const Items& arguments) {
  if (std::ssize(arguments) != topology_.argument_count) {
    fail("The function takes ", topology_.argument_count, " arguments, but is given ",
         arguments.size(), ".");
  }
  for (int i = 0; i < topology_.argument_count; ++i) record(i, {{arguments[i]}});
  std::vector<int> ordered(topology_.vertices.size(), -1);
  for (int i = topology_.argument_count; i < std::ssize(ordered); ++i) {
    if (topology_.vertices[i].region == 0) ordered[topology_.vertices[i].rank] = i;
  }
  std::erase(ordered, -1);
  import_vertices(ordered);
  for (const auto& [edge, item] : captures_) *item = item_at(edge);

  Outcome outcome;
  for (size_t i = 0; i < topology_.results.size(); ++i) {
    outcome.results.push_back(item_at(topology_.results[i], topology_.result_types[i]));
  }
  for (const int vertex : topology_.control_results) {
    outcome.targets.push_back(imported_[vertex].done);
  }
  // A function from before control results existed runs all of its writes.
  for (const int vertex : ordered) {
    Node* done = imported_[vertex].done;
    if (done != nullptr && done->effect == Effect::writes) outcome.targets.push_back(done);
  }
  return outcome;
}

void Scope::import_vertices(const std::vector<int>& ordered) {
  GraphState& state = emitter_.state;
  for (auto next = ordered.begin(); next != ordered.end();) {
    const Vertex& vertex = topology_.vertices[*next];
    const Override controls(state.control_inputs, state.control_inputs);
    const auto end = std::find_if(next + 1, ordered.end(), [&](int other) {
      return vertex.kind != Kind::cond_merge || topology_.vertices[other].group != vertex.group;
    });
    try {
      if (vertex.kind == Kind::cond_merge) {
        import_merges({next, end});
      } else {
        record(*next, import_vertex(vertex));
      }
    } catch (const Error& error) {
      if (!absl::IsUnimplemented(error.status())) throw;
      const std::string op = vertex.node != nullptr ? vertex.node->op() : "While";
      const std::string name = prefix_ + (vertex.node != nullptr ? vertex.node->name() : op);
      const Item gap = emitter_.unsupported(describe_lack(op, error), {}, name);
      for (; next != end; ++next) record(*next, from_gap(topology_.vertices[*next], gap));
    }
    next = end;
  }
}

void Scope::record(int vertex, Imported imported) {
  imported.exists = true;
  imported_[vertex] = std::move(imported);
  history_.push_back(vertex);
}

Scope::Imported Scope::import_vertex(const Vertex& vertex) {
  if (vertex.kind == Kind::loop) return import_frame(vertex);
  const std::string name = prefix_ + vertex.node->name();
  const Override scope(emitter_.state.name_scope, name + "/");
  try {
    if (vertex.kind == Kind::exit) return import_exit(vertex, name);
    if (vertex.kind == Kind::unstructured) refuse_feature(kUnstructured);
    wait_for_controls(vertex);
    const Items inputs = inputs_of(vertex);
    Imported imported = import_node(vertex, inputs, name);
    attach_own_gradient(vertex, inputs, imported.outputs);
    return imported;
  } catch (const Error& error) {
    throw error.at(label_of(*vertex.node), {});
  }
}

Scope::Imported Scope::import_node(const Vertex& vertex, const Items& inputs,
                                   const std::string& name) {
  const std::string& op = vertex.node->op();
  if (vertex.kind != Kind::op || plain_op(*vertex.node) == "Identity" || op == "IdentityN") {
    return import_passage(vertex, inputs, name);
  }
  if (!vertex.lack.empty()) {
    return from_gap(vertex,
                    emitter_.unsupported(to_string(op, " [", vertex.lack, "]"), inputs, name));
  }
  if (is_call(op) || import_.library.has_function(op)) return import_call(vertex, inputs, name);
  return import_op(vertex, inputs, name);
}

Scope::Imported Scope::import_passage(const Vertex& vertex, Items inputs, const std::string& name) {
  if (vertex.kind == Kind::op && is_named(vertex)) return name_results(std::move(inputs), name);
  if (vertex.kind != Kind::op) inputs.resize(1);  // Drops a Switch's predicate.
  for (Item& input : inputs) input = emitter_.pass_on(input);
  // Whatever waits for a pivot is in its branch, and so comes after the predicate anyway.
  for (size_t i = 0; i < inputs.size() && vertex.kind != Kind::pivot; ++i) {
    emitter_.wait_for(imported_[vertex.inputs[i].vertex].done);
  }
  if (vertex.kind != Kind::op) inputs = Items(vertex.output_count, inputs[0]);
  return {std::move(inputs), emitter_.group()};
}

Scope::Imported Scope::name_results(Items results, const std::string& name) {
  for (Item& result : results) result = emitter_.pass_on(result, name);
  for (const Item& result : results) emitter_.wait_for(result.last_node());
  return {std::move(results), emitter_.group()};
}

// A node that cannot be built becomes a gap, which matters only to the runs that need it.
Scope::Imported Scope::import_op(const Vertex& vertex, const Items& inputs,
                                 const std::string& name) {
  const std::string& op = vertex.node->op();
  Imported lowered;
  try {
    lowered.outputs = lower(vertex, inputs, name);
  } catch (const Blocked& blocked) {
    return from_gap(vertex, emitter_.blocked(*blocked.gap, inputs, name));
  } catch (const Error& error) {
    if (absl::IsUnimplemented(error.status())) {
      return from_gap(vertex, emitter_.unsupported(describe_lack(op, error), inputs, name));
    }
    if (op == "Const") throw;  // The file is damaged.
    return from_gap(vertex, emitter_.invalid(error.at(label_of(*vertex.node), {}), inputs, name));
  }
  std::vector<Node*> ends;
  for (const Item& output : lowered.outputs) {
    Node* end = output.last_node();
    if (end != nullptr && (ends.empty() || ends.back() != end)) ends.push_back(end);
  }
  emitter_.state.control_inputs = std::move(ends);
  lowered.done = emitter_.group();
  std::erase_if(lowered.outputs,
                [](const Item& output) { return output.value.kind() == Value::Kind::operation; });
  return lowered;
}

Items Scope::lower(const Vertex& vertex, const Items& inputs, const std::string& name) {
  const std::string& op = vertex.node->op();
  const CustomOp* custom = import_.library.find_custom_op(op);
  if (custom == nullptr && vertex.signature == nullptr) refuse_feature("");
  const SourceNode node(emitter_, import_.facts, *vertex.node, vertex.signature, name, inputs);
  if (custom != nullptr) {
    Items outputs = node.add(*custom->op, node.inputs(), node.attrs());
    if (std::ssize(outputs) < vertex.output_count) {
      fail("The graph uses ", vertex.output_count, " outputs, but the op has ", outputs.size(),
           ".");
    }
    if (!prefix_.empty() && !vertex.signature && outputs.size() > 1 && custom->outputs.empty()) {
      fail("In a function, a CustomOp with several outputs needs their names.");
    }
    return outputs;
  }
  return node.lower();
}

Scope::Imported Scope::from_gap(const Vertex& vertex, const Item& gap) {
  return {Items(std::max(vertex.output_count, 1), gap), gap.value.output().node};
}

Item Scope::item_at(Edge edge, proto::DataType type) {
  Imported& source = imported_[edge.vertex];
  if (edge.index >= std::ssize(source.outputs)) {
    const proto::NodeDef& node = *topology_.vertices[edge.vertex].node;
    return emitter_.unsupported(to_string(node.op(), " [", kUnstructured, "]"), {},
                                prefix_ + node.name());
  }
  Item& item = source.outputs[edge.index];
  if (const std::optional<Type> wanted = dense_type(type); wanted && item.gap != nullptr) {
    item = emitter_.stand_in(item, *wanted);
  }
  return emitter_.reach(item);
}

Items Scope::inputs_of(const Vertex& vertex) {
  std::vector<proto::DataType> types;
  if (vertex.signature != nullptr) {
    types = vertex.signature->types(*vertex.node, vertex.signature->inputs);
    // A stand-in is no use where a variable is needed.
    const std::vector<OpSignature::Argument>& arguments = vertex.signature->inputs;
    for (size_t i = 0; i < std::min(arguments.size(), types.size()); ++i) {
      if (arguments[i].is_ref) types[i] = proto::DT_INVALID;
    }
  } else if (import_.library.find_custom_op(vertex.node->op()) != nullptr) {
    const proto::AttrValue* type = find_attr(*vertex.node, "T");
    if (type != nullptr) types.assign(vertex.inputs.size(), type->type());
  }
  types.resize(vertex.inputs.size(), proto::DT_INVALID);
  Items inputs;
  inputs.reserve(types.size());
  for (size_t i = 0; i < types.size(); ++i) inputs.push_back(item_at(vertex.inputs[i], types[i]));
  return inputs;
}

void Scope::wait_for_controls(const Vertex& vertex) {
  for (const int control : vertex.controls) emitter_.wait_for(imported_[control].done);
}

bool is_structural(std::string_view op) {
  if (op.starts_with("Ref")) op.remove_prefix(3);
  for (const std::string_view passage :
       {"Enter", "Exit", "Identity", "IdentityN", "LoopCond", "Merge", "NextIteration", "Switch"}) {
    if (op == passage) return true;
  }
  return is_call(op);
}

}  // namespace runnel::internal
