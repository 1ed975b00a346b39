#include "runnel/io/import/emitter.h"

#include <algorithm>

#include "runnel/control_flow/structure.h"
#include "runnel/io/ops/tables.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/array/unsupported.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/state/variable_ops.h"
#include "runnel/ops/support/add_op.h"

namespace runnel::internal {
namespace {

struct Failure : Attachment {
  absl::Status status;
};

// Such a node has no effect and cannot fail, so nothing needs to wait for it.
bool is_inert(const Node& node) {
  return node.control_inputs.empty() &&
         (node.op == &kParameter || node.op == &kConst || node.op == &kVarHandle ||
          node.op == &kReadVariable || is_table(node));
}

}  // namespace

// It counts as reading, so that no pass evaluates it.
const OpDef kInvalid = {
    .name = "Invalid",
    .effect = Effect::reads,
    .bind = [](const Node& node, Resources& /*resources*/) -> Kernel {
      return [&node](KernelContext& /*context*/) { throw Error(error_of(node)); };
    },
    .gradient = [](Backward& backward) { throw Error(error_of(backward.node())); },
};

const absl::Status& error_of(const Node& invalid) { return attachment_of<Failure>(invalid).status; }

void refuse_feature(std::string_view feature) {
  fail_with(absl::StatusCode::kUnimplemented, feature);
}

bool is_gap(const Node& node) { return node.op == &kInvalid || node.op == &kUnsupported; }

Node* Emitter::add(const OpDef& op, std::vector<Output> inputs, Attrs attrs,
                   const std::string& name) {
  const Override scope(state.name_scope, "");
  return state.add_node(op, std::move(inputs), std::move(attrs), name);
}

void Emitter::wait_for(Node* node) {
  if (node == nullptr || is_inert(*node)) return;
  for (; !node->block->encloses(state.block); node = node->block->owner) {
    if (node->block->owner == nullptr) refuse_feature(kUnstructured);
    node->block->targets.push_back(node);
  }
  std::vector<Node*>& before = state.control_inputs;
  if (before.empty() || before.back() != node) before.push_back(node);
}

bool Emitter::follows_write(const Node& node) {
  const auto follows = [this](const Node* source) {
    return source->id < std::ssize(follows_write_) && follows_write_[source->id];
  };
  while (std::ssize(follows_write_) <= node.id) {
    const Node& next = state.nodes[follows_write_.size()];
    follows_write_.push_back(
        next.effect == Effect::writes ||
        std::any_of(next.control_inputs.begin(), next.control_inputs.end(), follows) ||
        std::any_of(next.inputs.begin(), next.inputs.end(),
                    [&](Output x) { return follows(x.node); }));
  }
  return follows_write_[node.id];
}

Node* Emitter::group() {
  if (state.control_inputs.size() > 1) return runnel::group(graph, {}).output().node;
  return state.control_inputs.empty() ? nullptr : state.control_inputs[0];
}

Value Emitter::read(const Item& item) {
  const Value& variable = item.variable ? item.variable : item.value;
  if (!is_variable(variable)) return item.value;
  if (!is_variable(item.value) && !loop_assigns) {
    const auto written = last_write_.find(variable.output().node);
    if (written == last_write_.end() || written->second <= item.value.output().node->id) {
      return item.value;
    }
  }
  const Override controls(state.control_inputs, state.control_inputs);
  wait_for(item.after);
  return Variable(variable).read_value();
}

Value Emitter::predicate(const Item& item, const std::string& name) {
  if (item.gap != nullptr) return stand_in(item, {boolean, {}});
  if (!item.is_data() || item.value.is_array()) {
    fail("The condition of ", name, " is not a tensor.");
  }
  // A bool of unknown shape is taken to be a scalar, which costs a loop nothing. The run checks it.
  const Value value = read(item);
  return value.dtype() == boolean && !value.shape().has_rank() ? value : truth_of(value);
}

Item Emitter::pass_on(Item item, const std::string& name) {
  if (!item.value || item.gap != nullptr || (name.empty() && state.control_inputs.empty())) {
    return item;
  }
  const Override controls(state.control_inputs, state.control_inputs);
  if (item.variable || item.is_handle()) wait_for(item.after);
  if (item.is_handle() || (item.variable && name.empty())) {
    item.after = group();
    if (item.variable) item.value = item.variable;
    return item;
  }
  const Value& source = item.variable ? item.variable : item.value;
  Node* node = name.empty()
                   ? state.add_node(kIdentity, {source.output()})
                   : add(item.variable ? kReadVariable : kIdentity, {source.output()}, {}, name);
  item.value = Value(node->output());
  if (item.variable) item.after = node;
  return item;
}

Item Emitter::reach(Item item) {
  if (item.value) item.value = reach(item.value);
  return item;
}

Value Emitter::reach(const Value& value) {
  Output output = value.output();
  if (output.node->block->encloses(state.block)) return value;
  if (output.node->op == &kConst && is_inert(*output.node)) {
    return graph.constant(output.type().value);
  }
  while (!output.node->block->encloses(state.block)) {
    const Block* home = output.node->block;
    Node* owner = home->owner;
    if (owner == nullptr || owner->op != &kIf) refuse_feature(kUnstructured);
    Type type = output.type().without_content();
    for (Block* branch : owner->blocks) {
      const BlockScope inside(state, branch);
      const Output result = branch == home ? output : filler(graph, type).output();
      type.shape = type.shape.join(result.type().shape);
      branch->results.push_back(result);
    }
    owner->outputs.push_back(type);
    output = owner->output(owner->output_count() - 1);
  }
  return Value(output);
}

Item Emitter::add_gap(const OpDef& op, Attrs attrs, const Items& inputs, const std::string& name) {
  const Override controls(state.control_inputs, state.control_inputs);
  std::vector<Output> needed;
  for (const Item& input : inputs) {
    wait_for(input.after);
    if (input.value) needed.push_back(input.value.output());
  }
  Node* node = add(op, std::move(needed), std::move(attrs), name);
  // Gradients follow floats, and must come to this node rather than pass it by.
  node->outputs = {{float32, Shape::any()}};
  Item item(Value(node->output()));
  item.gap = node;
  return item;
}

Item Emitter::unsupported(const std::string& op, const Items& inputs, const std::string& name) {
  return add_gap(kUnsupported, {{"op", op}}, inputs, name);
}

Item Emitter::invalid(const Error& error, const Items& inputs, const std::string& name) {
  ++invalid_count;
  const auto failure = std::make_shared<Failure>();
  failure->status = error.status();
  Item item = add_gap(kInvalid, {}, inputs, name);
  item.last_node()->attachment = failure;
  return item;
}

Item Emitter::blocked(const Node& gap, const Items& inputs, const std::string& name) {
  Item item = add_gap(*gap.op, gap.attrs, inputs, name);
  item.last_node()->attachment = gap.attachment;
  item.gap = &gap;
  return item;
}

Value Emitter::stand_in(const Item& item, const Type& type) {
  const BlockScope beside(state, item.value.output().node->block);
  Node* node = add(*item.gap->op, {item.value.output()}, item.gap->attrs, item.gap->name);
  node->attachment = item.gap->attachment;
  node->outputs = {type.without_content()};
  return Value(node->output());
}

Value filler(Graph& graph, const Type& type) {
  if (type.array_depth > 0) return typed_list(array_new(graph, type.dtype, 0, {}), type);
  Shape empty = type.shape.has_rank() ? type.shape : Shape();
  for (int axis = 0; axis < empty.rank(); ++axis) empty[axis] = 0;
  return graph.constant(Tensor::zeros(type.dtype, empty));
}

Value typed_list(const Value& untyped, const Type& type) {
  return add_op(kArrayNew, {add_op(kArraySize, {untyped.output()})},
                {{"dtype", type.dtype},
                 {"element_shape", Shape::any()},
                 {"same_shapes", false},
                 {"dynamic_size", false},
                 {"overwrite", true},
                 {"depth", type.array_depth}});
}

Value truth_of(const Value& x) {
  if (x.dtype() == boolean && x.shape().rank() == 0) return x;
  const Value is_set = reduce_any(not_equal(x, Tensor::zeros(x.dtype(), {})));
  return where(equal(rank(x), 0), is_set, size(x) > 0);
}

std::optional<Type> dense_type(proto::DataType type) {
  const std::optional<DType> dtype = find_dtype(type);
  if (!dtype) return std::nullopt;
  return Type(*dtype, Shape::any());
}

}  // namespace runnel::internal
