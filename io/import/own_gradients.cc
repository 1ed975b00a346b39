#include "runnel/io/import/own_gradients.h"

#include <numeric>

#include "absl/strings/str_replace.h"
#include "runnel/core/access.h"
#include "runnel/io/import/scope.h"
#include "runnel/ops/array/custom_gradient_op.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/sparse/indexed_slices.h"

namespace runnel::internal {
namespace {

using Objects = proto::SavedObjectGraph;
using Rule = std::function<void(Backward&)>;

constexpr int kNotCarried = -1;

// The object that first refers to each object, and its name there. Objects are listed breadth
// first, so these give the shortest paths, of which a checkpoint's keys are made.
using Parents = absl::flat_hash_map<int, std::pair<int, std::string_view>>;

Parents find_parents(const Objects& objects) {
  Parents parents;
  for (int id = 0; id < objects.nodes_size(); ++id) {
    for (const auto& child : objects.nodes(id).children()) {
      if (child.node_id() > id) parents.try_emplace(child.node_id(), id, child.local_name());
    }
  }
  return parents;
}

SavedGradient::Capture describe_capture(const Objects& objects, const Parents& parents, int id) {
  if (id < 0 || id >= objects.nodes_size()) return {};
  const Objects::SavedObject& object = objects.nodes(id);
  if (object.has_constant()) return {"", object.constant().operation(), ""};
  if (!object.has_variable()) {
    return {object.captured_tensor().concrete_function(), object.captured_tensor().name(), ""};
  }
  std::string key(kObjectKeySuffix);
  for (int depth = 0; parents.contains(id) && depth < kMostNesting; ++depth) {
    const auto [parent, name] = parents.at(id);
    key.insert(0, '/' + absl::StrReplaceAll(std::string(name), {{".", ".."}, {"/", ".S"}}));
    id = parent;
  }
  return {"", "", key.substr(1)};
}

// TensorFlow's rules for the ops whose gradients are lent to others. They are applied to an
// IdentityN of the node's result and then its inputs.
struct BorrowedRule {
  std::string_view op;
  size_t input_count;
  void (*apply)(Backward&);
};

void add_to_both(Backward& b, const Value& first, const Value& second) {
  if (b.needs(1)) b.add(1, sum_to_shape_of(first, b.input(1)));
  if (b.needs(2)) b.add(2, sum_to_shape_of(second, b.input(2)));
}

constexpr BorrowedRule kBorrowedRules[] = {
    {"Add", 2, [](Backward& b) { add_to_both(b, b.grad(), b.grad()); }},
    {"AddV2", 2, [](Backward& b) { add_to_both(b, b.grad(), b.grad()); }},
    {"Identity", 1, [](Backward& b) { b.add(1, b.raw_grad()); }},
    {"Mul", 2, [](Backward& b) { add_to_both(b, b.grad() * b.input(2), b.grad() * b.input(1)); }},
    {"Neg", 1, [](Backward& b) { b.add(1, -b.grad()); }},
    {"Relu", 1, [](Backward& b) { b.add(1, where(b.input(0) > 0, b.grad(), 0)); }},
    {"Sigmoid", 1, [](Backward& b) { b.add(1, b.grad() * b.input(0) * (1 - b.input(0))); }},
    {"StopGradient", 1, no_gradient},
    {"Sub", 2, [](Backward& b) { add_to_both(b, b.grad(), -b.grad()); }},
    {"Tanh", 1, [](Backward& b) { b.add(1, b.grad() * (1 - square(b.input(0)))); }},
};

// A node of the file, and the IdentityN that carries its gradient.
struct Site {
  // For a gradient that cannot be had: the ops' own, with a warning.
  void warn_and_pass_on(Backward& backward) const {
    Access::state(backward.graph())
        .warnings.report(
            {Warning::Kind::missing_custom_gradient,
             to_string(
                 label, " has the custom gradient '", gradient_name, "', which the file does ",
                 "not hold. The derivative of its ops is used instead, and may differ.\n  Fix: ",
                 "export it with tf.saved_model.save, which keeps a tf.custom_gradient."),
             backward.node().line});
    for (int i = 0; i < backward.node().input_count(); ++i) backward.add(i, backward.raw_grad(i));
  }

  std::string label;
  std::string gradient_name;
  Items inputs;
  Items outputs;
  // Where each of those stands in the IdentityN. Only floats are carried.
  std::vector<int> input_slots = {};
  std::vector<int> output_slots = {};
};

// A forward item as the open block of a gradient can use it.
Item recalled(GraphState& state, const Item& forward) {
  if (!forward.value) return {};
  Item item(Value(state.visible(forward.value.output())));
  item.gap = forward.gap;
  return item;
}

// The rule that imports a gradient function.
struct SavedRule {
  void operator()(Backward& backward) const {
    GraphState& state = Access::state(backward.graph());
    const Topology& function = file->library->read(saved.function);
    const std::optional<Items> given = arguments(backward);
    const std::vector<int> counts = result_counts(function.results.size());
    if (!given || std::ssize(*given) != function.argument_count || counts.empty()) {
      return site->warn_and_pass_on(backward);
    }
    Import import = {*file->library, file, Emitter(backward.graph()), {file->producer}};
    const Outcome outcome = Scope(import, function, state.name_scope).import_all(*given);
    const Override controls(state.control_inputs, state.control_inputs);
    for (Node* target : outcome.targets) import.emitter.wait_for(target);
    const auto part = [&](size_t i) {
      const Item& result = outcome.results[i];
      if (result.gap == nullptr && result.value) {
        return import.emitter.read(import.emitter.pass_on(result));
      }
      fail_with(absl::StatusCode::kUnimplemented, "Result ", i, " of its gradient function '",
                saved.function, "' has a type that Runnel lacks.");
    };
    size_t next = 0;
    for (size_t i = 0; i < counts.size(); next += counts[i++]) {
      if (counts[i] == 0 || site->input_slots[i] == kNotCarried) continue;
      const Value values = part(next);
      backward.add(
          site->input_slots[i],
          counts[i] == 1 ? values : indexed_slices(part(next + 1), values, part(next + 2)));
    }
  }

  // Nothing if a captured variable is not in the graph.
  std::optional<Items> arguments(Backward& backward) const {
    GraphState& state = Access::state(backward.graph());
    Items all;
    for (size_t i = 0; saved.takes_inputs && i < site->inputs.size(); ++i) {
      all.push_back(recalled(state, site->inputs[i]));
    }
    for (size_t i = 0; i < site->outputs.size(); ++i) {
      const int slot = site->output_slots[i];
      const Item item =
          slot != kNotCarried ? backward.grad(slot) : recalled(state, site->outputs[i]);
      all.push_back(slot == kNotCarried && item.is_data() ? zeros_like(item.value) : item);
    }
    for (size_t i = 0; i < saved.captures.size(); ++i) {
      const std::string& key = saved.captures[i].key;
      if (!key.empty() && !file->variables_by_key.contains(key)) return std::nullopt;
      all.push_back(key.empty() ? recalled(state, *captured[i]) : file->variables_by_key.at(key));
    }
    return all;
  }

  // Empty if the results cannot be matched with the inputs.
  std::vector<int> result_counts(size_t results) const {
    std::vector<int> counts = saved.result_counts;
    if (counts.empty() && !site->inputs.empty()) {
      counts.assign(site->inputs.size(), 1);
      // The first input of a tf.custom_gradient's IdentityN is its result, which gets nothing.
      if (!saved.takes_inputs && results < counts.size()) counts[0] = 0;
    }
    const bool fits = counts.size() == site->inputs.size() &&
                      std::accumulate(counts.begin(), counts.end(), size_t{0}) == results;
    return fits ? counts : std::vector<int>();
  }

  std::shared_ptr<const Site> site;
  std::shared_ptr<SavedGradients> file;
  const SavedGradient& saved;
  std::vector<std::shared_ptr<const Item>> captured = {};  // Null for a variable.
};

template <class Map>
const SavedGradient* find_gradient(const Map& gradients, const std::string& name) {
  const auto found = gradients.find(name);
  return found == gradients.end() ? nullptr : &found->second;
}

}  // namespace

SavedGradients::SavedGradients(const proto::MetaGraphDef& meta_graph, const LoadOptions& options)
    : producer(meta_graph.graph_def().versions().producer()), options_(options) {
  const proto::FunctionDefLibrary& stored = meta_graph.graph_def().library();
  if (stored.gradient().empty() && stored.registered_gradients().empty()) return;
  *functions_.mutable_library() = stored;
  library.emplace(functions_, options_);
  for (const auto& entry : stored.gradient()) {
    by_function[entry.function_name()] = {entry.gradient_func(), true};
  }
  const Objects& objects = meta_graph.object_graph_def();
  const Parents parents = find_parents(objects);
  absl::flat_hash_map<std::string_view, const Objects::ConcreteFunction*> described;
  for (const auto& entry : objects.concrete_functions()) described[entry.key()] = &entry.value();
  for (const auto& entry : stored.registered_gradients()) {
    if (!library->has_function(entry.gradient_func())) continue;
    SavedGradient& saved = by_name[entry.registered_op_type()] = {entry.gradient_func()};
    const auto found = described.extract(saved.function);
    if (!found) continue;
    for (const int id : found.mapped()->bound_inputs()) {
      saved.captures.push_back(describe_capture(objects, parents, id));
    }
    for (const auto& result : found.mapped()->output_signature().list_value().values()) {
      saved.result_counts.push_back(result.has_none_value()        ? 0
                                    : result.has_type_spec_value() ? 3
                                                                   : 1);
    }
  }
}

std::shared_ptr<const Item> Scope::capture(const SavedGradient::Capture& wanted) {
  if (wanted.function != topology_.name) return caller_ ? caller_->capture(wanted) : nullptr;
  const auto [name, index] = split_tensor_name(wanted.tensor);
  const auto found = topology_.by_name.find(name);
  if (found == topology_.by_name.end() || topology_.vertices[found->second].region != 0) {
    return nullptr;
  }
  const Edge edge = {found->second, std::max(index, 0)};
  if (edge.index >= topology_.vertices[edge.vertex].output_count) return nullptr;
  return captures_.emplace_back(edge, std::make_shared<Item>()).second;
}

void Scope::attach_own_gradient(const Vertex& vertex, const Items& inputs, Items& outputs) {
  const proto::NodeDef& node = *vertex.node;
  // On a call, the attribute only names what TensorFlow derives from the function anyway.
  const bool is_partitioned_call = vertex.signature != nullptr && is_plain_call(node.op());
  const proto::AttrValue* named = is_partitioned_call ? nullptr : find_attr(node, kGradientName);
  const std::string& callee = is_partitioned_call ? find_attr(node, "f")->func().name() : node.op();
  const bool is_overridden = named != nullptr && !named->s().empty() && named->s() != node.op();
  const SavedGradient* saved = is_overridden
                                   ? find_gradient(import_.gradients->by_name, named->s())
                                   : find_gradient(import_.gradients->by_function, callee);
  if (!is_overridden && saved == nullptr) return;

  const Override controls(emitter_.state.control_inputs, {});
  const auto site = std::make_shared<Site>(
      Site{label_of(node), is_overridden ? named->s() : saved->function, inputs, outputs});
  std::vector<Output> carried;
  bool has_arrays = false;
  const auto carry = [&](const Item& item) {
    if (item.gap != nullptr || !item.value || !is_float(item.value.dtype())) return kNotCarried;
    has_arrays |= item.value.is_array();
    if (item.value.is_array()) return kNotCarried;
    carried.push_back(emitter_.read(item).output());
    return static_cast<int>(carried.size()) - 1;
  };
  for (const Item& output : outputs) {
    site->output_slots.push_back(output.is_handle() ? kNotCarried : carry(output));
  }
  if (carried.empty()) return;
  for (const Item& input : inputs) site->input_slots.push_back(carry(input));

  Rule rule = [site](Backward& backward) { site->warn_and_pass_on(backward); };
  if (saved != nullptr && !has_arrays) {
    SavedRule function = {site, import_.gradients, *saved};
    bool is_complete = true;
    for (const SavedGradient::Capture& wanted : saved->captures) {
      function.captured.push_back(wanted.key.empty() ? capture(wanted) : nullptr);
      is_complete &= !wanted.key.empty() || function.captured.back() != nullptr;
    }
    if (is_complete) rule = function;
  }
  for (const BorrowedRule& borrowed : kBorrowedRules) {
    if (saved == nullptr && borrowed.op == site->gradient_name && outputs.size() == 1 &&
        inputs.size() == borrowed.input_count && carried.size() == 1 + inputs.size()) {
      rule = borrowed.apply;
    }
  }
  Node* carrier = add_custom_gradient(emitter_.state, std::move(carried), std::move(rule),
                                      {{kGradientName, site->gradient_name}});
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int slot = site->output_slots[i];
    if (slot != kNotCarried) outputs[i] = Value(carrier->output(slot));
  }
}

}  // namespace runnel::internal
