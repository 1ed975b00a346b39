#include "runnel/runtime/program.h"

#include <algorithm>

#include "runnel/control_flow/structure.h"
#include "runnel/control_flow/tensor_array.h"
#include "runnel/core/access.h"
#include "runnel/core/evaluate.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/array/unsupported.h"
#include "runnel/ops/state/variable_ops.h"
#include "runnel/ops/support/traits.h"
#include "runnel/runtime/liveness.h"

namespace runnel::internal {
namespace {

bool knows_as_much(const Type& type, const Type& old) {
  return type.shape == old.shape && type.sizes == old.sizes &&
         type.value.has_value() == old.value.has_value();
}

// Whether a gradient rule may have read this input's value, such as an axis, as it built its nodes.
bool may_be_built_in(const Node& node, int input) {
  const bool is_position = input == 1 && traits_of(node).takes_positions;
  return is_index(node.input(input).dtype) && !is_position && node.blocks.empty() &&
         node.op->gradient != no_gradient;
}

// Throws if a needed gradient may have been built for the old value of a constant that is fed.
void require_gradients_hold(const Graph& graph, const Request& request, const Liveness& live) {
  absl::flat_hash_map<const Node*, const Node*> fed_source;  // For known values that change.
  for (const Request::Fed& fed : request.feeds) {
    if (fed.value.type().value.has_value()) fed_source[fed.value.node] = fed.value.node;
  }
  if (fed_source.empty()) return;
  for (const Node& node : Access::state(graph).nodes) {
    if (node.outputs.empty() || !node.outputs[0].value.has_value()) continue;
    for (const Output input : node.inputs) {
      if (const auto found = fed_source.find(input.node); found != fed_source.end()) {
        const Node* source = found->second;
        fed_source.try_emplace(&node, source);
      }
    }
  }
  for (const Node* node : live.nodes()) {
    const Node* forward = node->gradient_of;
    for (int i = 0; forward != nullptr && i < forward->input_count(); ++i) {
      const auto found = fed_source.find(forward->inputs[i].node);
      if (found == fed_source.end() || !may_be_built_in(*forward, i)) continue;
      fail("Cannot feed ", found->second->label(), ", built at ", found->second->line, ", as the ",
           "gradient of ", forward->label(), " was built for its value. Make it a placeholder.");
    }
  }
}

// Copies the live part of a graph. Where a feed leaves less known, types are inferred again.
class Copier {
 public:
  Copier(const Graph& source, const Request& request)
      : live_(source, request),
        program_(std::make_unique<Graph>()),
        state_(Access::state(*program_)),
        copies_(Access::state(source).nodes.size()) {
    require_supported(live_.nodes());
    require_gradients_hold(source, request, live_);
    has_gradients_ = std::any_of(live_.nodes().begin(), live_.nodes().end(),
                                 [](const Node* node) { return node->gradient_of != nullptr; });
    for (const Request::Fed& fed : request.feeds) add_feed(fed);
    copy_nodes(*Access::state(source).root);
    for (const Output fetch : request.fetches) state_.root->results.push_back(copy_of(fetch));
    for (const Node* target : request.targets) state_.root->targets.push_back(copies_[target->id]);
  }

  std::unique_ptr<Graph> take() { return std::move(program_); }

 private:
  Output copy_of(Output value) const {
    const auto moved = moved_.find(value);
    return moved != moved_.end() ? moved->second : copies_[value.node->id]->output(value.index);
  }

  // A node like `original`, with no inputs or outputs yet.
  Node start_copy(const Node& original) const {
    Node copy;
    copy.op = original.op;
    copy.name = original.name;
    copy.line = original.line;
    copy.attrs = original.attrs;
    copy.attachment = original.attachment;
    copy.timing = original.timing;
    copy.effect = original.op->effect;
    for (const Node* before : original.control_inputs) {
      if (live_.contains(*before)) copy.control_inputs.push_back(copies_[before->id]);
    }
    return copy;
  }

  Output add_parameter(const Node& original, const Type& type) {
    Node parameter;
    parameter.op = &kParameter;
    parameter.name = original.name;
    parameter.line = original.line;
    parameter.outputs = {type};
    return state_.block->parameters.emplace_back(state_.append(std::move(parameter))->output());
  }

  void add_feed(const Request::Fed& fed) {
    Value value(add_parameter(*fed.value.node, fed.type));
    state_.line = fed.value.node->line;
    if (fed.value.type().array_depth > 0) {
      const TensorArrayOptions options = {.dynamic_size = true,
                                          .element_shape = fed.value.type().shape};
      value = TensorArray(*program_, value.dtype(), 0, options).unstack(value);
    }
    stand_in(fed.value, value.output());
  }

  // Gradients leave out the sums that known shapes make needless, so there those must still hold.
  void stand_in(Output original, Output copy) {
    const Type& old = original.type();
    if (has_gradients_ && old.array_depth == 0 && !copy.type().shape.refines(old.shape)) {
      state_.line = original.node->line;
      copy = state_
                 .add_node(kEnsureShape, {copy}, {{"shape", old.shape}},
                           original.node->name + "/shape_that_gradients_rely_on")
                 ->output();
    }
    moved_.try_emplace(original, copy);
    if (!knows_as_much(copy.type(), old)) loosened_.insert(original);
  }

  bool has_loosened_input(const Node& node) const {
    return !loosened_.empty() && std::any_of(node.inputs.begin(), node.inputs.end(),
                                             [this](Output x) { return loosened_.contains(x); });
  }

  void copy_nodes(const Block& block) {
    for (Node* node : block.nodes) {
      if (!live_.contains(*node) || node->op == &kParameter) continue;
      if (node->blocks.empty()) {
        copy_op(*node);
      } else {
        copy_owner(*node);
      }
    }
  }

  void copy_op(Node& node) {
    Node copy = start_copy(node);
    for (const Output input : node.inputs) {
      copy.inputs.push_back(copy_of(input));
      if (input.type().is_resource && !copy.inputs.back().type().is_resource) {
        return use_fed_variable(node);
      }
    }
    copy.outputs = node.outputs;
    const bool infer_again = has_loosened_input(node) && node.op->infer != nullptr;
    if (infer_again) {
      try {
        infer_types(copy);
      } catch (const Error& error) {
        throw error.at(node.label(), node.line);
      }
    }
    Node* added = copies_[node.id] = state_.append(std::move(copy));
    for (int i = 0; infer_again && i < node.output_count(); ++i) {
      stand_in(node.output(i), added->output(i));
    }
  }

  void use_fed_variable(Node& node) {
    state_.line = node.line;
    const Value fed(copy_of(node.inputs[0]));
    Value result;
    if (node.op == &kReadVariable) {
      result = identity(fed);
    } else if (role_of(node) == Role::variable_gather) {
      const auto* batch_dims = node.find_attr<int64_t>("batch_dims");
      const int64_t axis = batch_dims != nullptr ? *batch_dims : 0;
      result = gather(fed, Value(copy_of(node.inputs[1])), axis, axis);
    } else {
      fail("A variable that is fed can only be read, but this run also needs ", node.label(),
           ", built at ", node.line, ", which uses it.");
    }
    copies_[node.id] = result.output().node;
    stand_in(node.output(), result.output());
  }

  void copy_owner(Node& node) {
    const bool is_loop = node.op == &kWhile;
    const bool loosen = has_loosened_input(node);
    const auto type_of = [loosen](Output value) {
      Type type = loosen ? value.type().without_content() : value.type();
      if (loosen) type.shape = Shape::any();
      return type;
    };
    // The outputs that stay: the loop variables or results, a loop's count, and then histories.
    std::vector<int> kept;
    for (int i = 0; i < std::ssize(node.blocks[1]->results); ++i) {
      if (is_loop ? live_.contains(node.blocks[0]->parameters[i])
                  : live_.contains(node.output(i))) {
        kept.push_back(i);
      }
    }
    const std::vector<int> results = kept;
    if (is_loop) kept.push_back(variable_count(node));

    Node copy = start_copy(node);
    if (!is_loop) copy.inputs.push_back(copy_of(node.inputs[0]));
    for (const Block* block : node.blocks) {
      const bool is_head = is_loop && copy.blocks.empty();
      const BlockScope around(state_, is_loop && !is_head ? copy.blocks[0] : state_.block);
      Block& inner = *copy.blocks.emplace_back(state_.add_block());
      const BlockScope inside(state_, &inner);
      if (is_head) {
        for (const int i : results) copy.inputs.push_back(copy_of(node.inputs[i]));
        for (const int i : kept) {
          const Output parameter = block->parameters[i];
          stand_in(parameter, add_parameter(*parameter.node, type_of(parameter)));
          copies_[parameter.node->id] = inner.parameters.back().node;
        }
      }
      copy_nodes(*block);
      for (const int i : is_head ? std::vector{0} : results) {
        inner.results.push_back(copy_of(block->results[i]));
      }
      for (const Node* target : block->targets) inner.targets.push_back(copies_[target->id]);
      for (const auto& [value, output] : block->saved) {
        if (!live_.contains(node.output(output))) continue;
        inner.saved.push_back({copy_of(value), static_cast<int>(kept.size())});
        kept.push_back(output);
      }
    }
    for (const int i : kept) copy.outputs.push_back(type_of(node.output(i)));
    Node* added = copies_[node.id] = state_.append(std::move(copy));
    for (Block* inner : added->blocks) inner->owner = added;
    capture_outer_values(*added);
    for (int k = 0; k < std::ssize(kept); ++k) stand_in(node.output(kept[k]), added->output(k));
  }

  Liveness live_;
  std::unique_ptr<Graph> program_;
  GraphState& state_;
  bool has_gradients_ = false;
  std::vector<Node*> copies_;                  // By the original's id.
  absl::flat_hash_map<Output, Output> moved_;  // Values that are not simply their node's copy's.
  absl::flat_hash_set<Output> loosened_;       // Originals of which less is known now.
};

}  // namespace

std::unique_ptr<Graph> extract_program(const Graph& graph, const Request& request) {
  std::unique_ptr<Graph> program = Copier(graph, request).take();
  GraphState& state = Access::state(*program);
  for (Output& result : state.root->results) {
    const Value value(result);
    state.line = result.node->line;
    if (value.is_array()) result = array_stack(value).output();
    if (is_variable(value)) result = Variable(value).read_value().output();
  }
  // An owner comes after the nodes inside it.
  for (Node& node : state.nodes) {
    const bool checks_shape =
        node.op == &kEnsureShape && !node.input(0).shape.refines(node.attr<Shape>("shape"));
    const auto has_targets = [](const Block* block) { return !block->targets.empty(); };
    if (node.effect >= Effect::random || checks_shape ||
        std::any_of(node.blocks.begin(), node.blocks.end(), has_targets)) {
      node.block->targets.push_back(&node);
    }
  }
  return program;
}

std::unique_ptr<Graph> pruned(const Graph& program) {
  const Block& top = *Access::state(program).root;
  Request request = {.feeds = {}, .fetches = top.results, .targets = top.targets};
  for (const Output parameter : top.parameters) {
    request.feeds.push_back({parameter, parameter.type()});
  }
  return Copier(program, request).take();
}

}  // namespace runnel::internal
