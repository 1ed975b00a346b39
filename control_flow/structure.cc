#include "runnel/control_flow/structure.h"

#include <algorithm>

#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/support/traits.h"

namespace runnel::internal {
namespace {

std::vector<Output> saved_value(Output history) {
  for (const Block* block : history.node->blocks) {
    for (const Block::Saved& saved : block->saved) {
      if (saved.output == history.index) return {saved.value};
    }
  }
  return {};
}

std::vector<Output> while_sources(Output output) {
  const Node& loop = *output.node;
  if (output.index >= variable_count(loop)) return saved_value(output);
  return {loop.blocks[0]->parameters[output.index]};
}

std::vector<Output> if_sources(Output output) {
  const std::vector<Block*>& branches = output.node->blocks;
  if (output.index >= std::ssize(branches[0]->results)) return saved_value(output);
  return {branches[0]->results[output.index], branches[1]->results[output.index]};
}

std::vector<Output> parameter_sources(Output parameter) {
  const Block& head = *parameter.node->block;
  if (head.owner == nullptr || parameter == head.parameters.back()) return {};
  const auto index = std::find(head.parameters.begin(), head.parameters.end(), parameter) -
                     head.parameters.begin();
  return {head.owner->inputs[index], head.owner->blocks[1]->results[index]};
}

void replace_uses(Block& block, const absl::flat_hash_map<Output, Output>& replacements) {
  const auto replace = [&](Output& value) {
    if (const auto found = replacements.find(value); found != replacements.end()) {
      value = found->second;
    }
  };
  for (Node* node : block.nodes) {
    for (Output& input : node->inputs) replace(input);
    for (Block* inner : node->blocks) replace_uses(*inner, replacements);
  }
  for (Output& result : block.results) replace(result);
  for (Block::Saved& saved : block.saved) replace(saved.value);
}

}  // namespace

const OpDef kWhile = {.name = "While",
                      .gradient = while_gradient,
                      .sources = while_sources,
                      .traits = &kTraits<Role::loop>};
const OpDef kIf = {.name = "If", .gradient = if_gradient, .sources = if_sources};
const OpDef kParameter = {.name = "Parameter", .sources = parameter_sources};

int own_input_count(const Node& node) {
  if (node.op == &kWhile) return variable_count(node);
  return node.op == &kIf ? 1 : node.input_count();
}

LoopBuilder::LoopBuilder(GraphState& state) : state_(state), head_(state.add_block()) {
  const BlockScope inside(state, head_);
  body_ = state.add_block();
  head_->parameters.push_back(add_parameter({int32, {}}, "iteration"));
}

Output LoopBuilder::add_parameter(const Type& type, const std::string& name) {
  const BlockScope inside(state_, head_);
  Node* parameter = state_.add_node(kParameter, {}, {}, name);
  parameter->outputs = {type.without_content()};
  return parameter->output();
}

Output LoopBuilder::add_variable(Output initial, const Type& type) {
  const BlockScope outside(state_, head_->parent);
  const Output parameter = add_parameter(type, "variable");
  initial_.push_back(state_.visible(initial));
  head_->parameters.insert(head_->parameters.end() - 1, parameter);
  return parameter;
}

Node* LoopBuilder::finish(Output condition, const std::vector<Output>& next,
                          const std::string& name) {
  {
    const BlockScope in_head(state_, head_);
    head_->results = {state_.visible(condition)};
    const BlockScope in_body(state_, body_);
    for (const Output value : next) body_->results.push_back(state_.visible(value));
  }
  Types outputs;
  absl::flat_hash_map<Output, Output> unchanged;
  for (size_t i = 0; i < next.size(); ++i) {
    const Output parameter = head_->parameters[i];
    const Type& result = body_->results[i].type();
    Type& output = outputs.emplace_back(parameter.type());
    // As in TensorFlow, an array takes the shape of what the loop writes. Reads check it.
    if (output.same_shapes && result.shape.refines(output.shape)) output.shape = result.shape;
    if (behind_identities(body_->results[i]) == parameter) unchanged[parameter] = initial_[i];
  }
  outputs.emplace_back(int32, Shape());
  if (!unchanged.empty()) {
    replace_uses(*head_, unchanged);
    replace_uses(*body_, unchanged);
  }
  for (size_t i = 0; i < next.size(); ++i) {
    if (unchanged.contains(head_->parameters[i])) body_->results[i] = head_->parameters[i];
  }
  return state_.add_owner(kWhile, initial_, {head_, body_}, std::move(outputs), name);
}

Node* add_if(GraphState& state, Output predicate, Block* if_true, Block* if_false,
             const std::string& name) {
  for (Block* branch : {if_true, if_false}) {
    const BlockScope inside(state, branch);
    for (Output& result : branch->results) result = state.visible(result);
  }
  Types outputs;
  for (size_t i = 0; i < if_true->results.size(); ++i) {
    Type& type = outputs.emplace_back(if_true->results[i].type().without_content());
    const Type& other = if_false->results[i].type();
    type.same_shapes = type.same_shapes && other.same_shapes;
    // An array that one branch leaves unwritten takes the other's shape. Reads check it.
    const bool is_one_array =
        type.same_shapes && (!type.shape.has_rank() || !other.shape.has_rank());
    type.shape = is_one_array ? type.shape.merge(other.shape) : type.shape.join(other.shape);
  }
  return state.add_owner(kIf, {predicate}, {if_true, if_false}, std::move(outputs), name);
}

void target_all_writes(Block& block) {
  for (Node* node : block.nodes) {
    if (node->effect == Effect::writes) block.targets.push_back(node);
  }
}

Output history_of(Block& block, Output value) {
  Node& owner = *block.owner;
  for (const Block::Saved& saved : block.saved) {
    if (saved.value == value) return owner.output(saved.output);
  }
  Type type = value.type();
  type.value = Tensor();
  ++type.array_depth;
  block.saved.push_back({value, owner.output_count()});
  owner.outputs.push_back(type);
  if (value.node->block->owner != &owner) owner.inputs.push_back(value);
  return owner.output(block.saved.back().output);
}

Invariants::Invariants(const Node& loop) : loop_(loop) {
  for (const Block* block : loop.blocks) {
    for (const Node* node : block->nodes) {
      if (node->effect != Effect::writes) continue;
      for (const Output input : node->inputs) written_.insert(behind_identities(input).node);
    }
  }
}

bool Invariants::contains(const Node& node) {
  for (const int i : {0, 1}) {
    const std::vector<Node*>& nodes = loop_.blocks[i]->nodes;
    for (; seen_[i] < nodes.size(); ++seen_[i]) {
      if (is_invariant(*nodes[seen_[i]])) invariant_.insert(nodes[seen_[i]]);
    }
  }
  return invariant_.contains(&node);
}

bool Invariants::is_invariant(const Node& node) const {
  if (node.op == &kParameter || node.effect > Effect::reads) return false;
  if (node.op == &kConst) return true;
  if (!node.control_inputs.empty()) return false;
  bool reads_variable = false;
  for (const Output input : node.inputs) {
    if (input.node->block->owner == &loop_ && !invariant_.contains(input.node)) return false;
    if (!input.type().is_resource) continue;
    if (written_.contains(behind_identities(input).node)) return false;
    reads_variable = true;
  }
  return node.effect == Effect::pure || (reads_variable && node.blocks.empty());
}

}  // namespace runnel::internal
