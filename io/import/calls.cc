// Imports calls by replacing each with its function, and TensorFlow 2's While, If and Case.
#include "runnel/io/import/scope.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel::internal {
namespace {

// Whether a function has state makes no difference here.
std::string_view kind_of_call(std::string_view op) {
  for (const std::string_view prefix : {"Stateless", "Stateful"}) {
    if (op.starts_with(prefix)) op.remove_prefix(prefix.size());
  }
  return op;
}

}  // namespace

bool is_call(std::string_view op) {
  const std::string_view kind = kind_of_call(op);
  return (kind == "PartitionedCall" || kind == "While" || kind == "If" || kind == "Case") &&
         find_signature(op) != nullptr;
}

Outcome Scope::call(const std::string& function, const Items& arguments, const std::string& name) {
  const Topology& topology = *import_.library.find_function(function);
  return Scope(import_, topology, name + "/", this).import_all(arguments);
}

// Halves the branches at each level. An index that is out of range takes the last branch.
Outcome Scope::import_case(const Vertex& vertex, const Value& index, int first, int last,
                           const Items& arguments, const std::string& name) {
  if (first == last) {
    const std::string& function = find_attr(*vertex.node, "branches")->list().func(first).name();
    return call(function, arguments, to_string(name, "/branch_", first));
  }
  const int middle = first + (last - first) / 2;
  return import_cond(
      emitter_, name, (index >= first) & (index <= middle),
      [&] { return import_case(vertex, index, first, middle, arguments, name); },
      [&] { return import_case(vertex, index, middle + 1, last, arguments, name); });
}

Scope::Imported Scope::import_call(const Vertex& vertex, const Items& inputs,
                                   const std::string& name) {
  const proto::NodeDef& node = *vertex.node;
  const auto call_attr = [&](const char* attr, const Items& arguments, const char* part) {
    return call(find_attr(node, attr)->func().name(), arguments, name + part);
  };
  const std::string_view kind = kind_of_call(node.op());
  Outcome outcome;
  if (vertex.signature == nullptr) {
    outcome = call(node.op(), inputs, name);
  } else if (kind == "PartitionedCall") {
    outcome = call_attr("f", inputs, "");
  } else if (kind == "While") {
    outcome = import_loop(
        emitter_, name, inputs, [&](const Items& now) { return call_attr("cond", now, "/cond"); },
        [&](const Items& now) { return call_attr("body", now, "/body"); });
  } else if (const Items arguments(inputs.begin() + 1, inputs.end()); kind == "If") {
    outcome = import_cond(
        emitter_, name, emitter_.predicate(inputs[0], name),
        [&] { return call_attr("then_branch", arguments, "/then"); },
        [&] { return call_attr("else_branch", arguments, "/else"); });
  } else {
    const int branches = find_attr(node, "branches")->list().func_size();
    if (branches == 0 || !inputs[0].is_data()) fail("A Case needs an index and some branches.");
    outcome = import_case(vertex, emitter_.read(inputs[0]), 0, branches - 1, arguments, name);
  }
  if (std::ssize(outcome.results) != vertex.output_count) {
    fail("The function gives ", outcome.results.size(), " results, but the node has ",
         vertex.output_count, " outputs.");
  }

  // The results come only once the effects have happened, those behind unused arguments too.
  for (const Item& input : inputs) {
    Node* source = input.last_node();
    if (source != nullptr && emitter_.follows_write(*source)) emitter_.wait_for(source);
  }
  for (Node* target : outcome.targets) emitter_.wait_for(target);
  Node* effects = emitter_.group();
  emitter_.state.control_inputs.assign(effects != nullptr ? 1 : 0, effects);
  if (is_named(vertex)) return name_results(outcome.results, name);
  for (Item& result : outcome.results) result = emitter_.pass_on(result);
  return {std::move(outcome.results), effects};
}

}  // namespace runnel::internal
