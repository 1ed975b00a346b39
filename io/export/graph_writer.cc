#include "runnel/io/export/graph_writer.h"

#include <algorithm>

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/input/queue_spec.h"
#include "runnel/io/export/lists.h"
#include "runnel/io/import/lowering.h"
#include "runnel/io/import/own_gradients.h"
#include "runnel/io/ops/tables.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/debug_ops.h"
#include "runnel/ops/math/signal_ops.h"
#include "runnel/ops/state/variable_ops.h"

namespace runnel::internal {
namespace {

constexpr int kProducer = 2129;  // The GraphDef version of TensorFlow 2.19.
constexpr int64_t kLeastSharedElements = 256;

// Runnel runs a block's nodes in order, but TensorFlow only follows edges. This finds the edges
// that keep the order of each variable's reads and writes, and that of prints and assertions.
class EffectOrder {
 public:
  /// The earlier nodes that this one must follow.
  std::vector<const Node*> add(const Node& node) {
    std::vector<const Node*> before;
    for (const Node* state : states_of(node)) {
      Uses& uses = uses_[state];
      if (uses.write != nullptr) before.push_back(uses.write);
      if (node.effect == Effect::writes) {
        before.insert(before.end(), uses.reads.begin(), uses.reads.end());
        uses = {&node, {}};
      } else {
        uses.reads.push_back(&node);
      }
    }
    std::erase(before, &node);
    return before;
  }

 private:
  struct Uses {
    const Node* write = nullptr;
    std::vector<const Node*> reads;  // Since the write.
  };

  // The variables' handles; null stands for the world outside.
  static std::vector<const Node*> states_of(const Node& node) {
    std::vector<const Node*> states;
    if (node.effect == Effect::pure) return states;
    for (Output input : node.inputs) {
      if (!input.type().is_resource) continue;
      while (input.node->op == &kIdentity) input = input.node->inputs[0];
      states.push_back(input.node);
    }
    if (node.effect == Effect::writes && (states.empty() || !node.blocks.empty())) {
      states.push_back(nullptr);
    }
    return states;
  }

  absl::flat_hash_map<const Node*, Uses> uses_;
};

// Whether a loop's body uses a value that its condition computes.
bool body_uses_head(const Node& loop) {
  const Block& body = *loop.blocks[1];
  std::vector<Output> used = body.results;
  for (const Block::Saved& saved : body.saved) used.push_back(saved.value);
  for (const Node* node : body.nodes) {
    used.insert(used.end(), node->inputs.begin(), node->inputs.end());
  }
  return std::any_of(used.begin(), used.end(), [&](Output value) {
    return value.node->block == loop.blocks[0] && value.node->op != &kParameter;
  });
}

Wires write_sum_to_shape(Body& body, const Wire& x, const Wire& shape) {
  const Wire axes = body.call("BroadcastGradientArgs", {shape, body.call("Shape", {x})});
  return body.add("Reshape", {body.call("Sum", {x, axes}), shape});
}

Wires write_strided_slice_add(Body& body, const Node& node, Wires inputs) {
  const Wire sum = inputs[0];
  inputs[0] = body.call("Shape", {sum});
  return body.add("AddV2", {sum, body.call("StridedSliceGrad", inputs, node.attrs)});
}

Wires write_fourier(Body& body, const Node& node, const Wires& inputs) {
  const proto::DataType real = inputs[0].type;
  const auto complex = real == proto::DT_FLOAT ? proto::DT_COMPLEX64 : proto::DT_COMPLEX128;
  const auto call = [&](std::string_view op, const Wires& in, const char* of_real,
                        const char* of_complex) {
    proto::NodeDef described;
    add_attr(described, of_real).set_type(real);
    add_attr(described, of_complex).set_type(complex);
    return body.add_described(op, in, described)[0];
  };
  const Wire length = body.call("Pack", {inputs.back()});
  if (node.op == &kInverseFourier) {
    const Wire spectrum = call("Complex", {inputs[0], inputs[1]}, "T", "Tout");
    return {call("IRFFT", {spectrum, length}, "Treal", "Tcomplex")};
  }
  const Wire spectrum = call("RFFT", {inputs[0], length}, "Treal", "Tcomplex");
  return {call("Real", {spectrum}, "Tout", "T"), call("Imag", {spectrum}, "Tout", "T")};
}

// Writes a node that owns no blocks and is no array's.
Wires write_plain_op(Body& body, const Node& node, Wires inputs) {
  const std::string_view op = node.op->name;
  if (node.op == &kInvalid) throw Error(error_of(node));
  // A loaded gradient is saved as a name alone, so that differentiating the new file is never
  // silently different. A borrowed op's name would mean something else on an IdentityN.
  if (const auto* name = node.find_attr<std::string>(kGradientName)) {
    const std::string unsaved = name->starts_with("Unsaved-") ? *name : "Unsaved-" + *name;
    return body.add(op, inputs, {{kGradientName, unsaved}});
  }
  if (node.op == &kSumToShape) return write_sum_to_shape(body, inputs[0], inputs[1]);
  if (role_of(node) == Role::add_to_slice) return write_strided_slice_add(body, node, inputs);
  if (node.op == &kFourier || node.op == &kInverseFourier) return write_fourier(body, node, inputs);
  if (node.op == &print_op()) {
    inputs.insert(inputs.begin(), body.constant(0));  // TensorFlow's passes its first input on.
    return body.add(op, inputs);
  }
  if (QueueSpec::of(node) != nullptr) {
    fail_with(absl::StatusCode::kUnimplemented, "An input pipeline cannot be saved, but an output ",
              "needs this queue. Make the batch an input of the signature, or build the model on ",
              "placeholder_with_default(batch) and make that the input.");
  }
  if (find_op(op) != node.op || find_signature(op) == nullptr) {
    fail_with(absl::StatusCode::kUnimplemented, "The op ", op,
              " cannot be saved, as it is not one of TensorFlow's.");
  }
  if (node.op == &assert_op() && inputs.size() == 1) inputs.push_back(body.constant(""));
  if (!inputs.empty() && inputs[0].type == proto::DT_VARIANT) return body.add("Identity", inputs);
  if (node.find_attr<std::string>(kDefinition) != nullptr) {
    return body.add_described(op, inputs, definition_of(node));
  }
  DataTypes results;
  for (const Type& type : node.outputs) results.push_back(to_proto(type.dtype));
  return body.add(op, inputs, node.attrs, results);
}

}  // namespace

GraphWriter::GraphWriter(proto::GraphDef& graph) : top_(graph, names_) {
  graph.mutable_versions()->set_producer(kProducer);
}

const Wire& GraphWriter::variable(const Node& handle) {
  const auto& name = handle.attr<std::string>("shared_name");
  if (!variables_.contains(name)) {
    top_.name_next(top_.claim(name));
    variables_[name] = top_.call("VarHandleOp", {}, handle.attrs);
  }
  return variables_[name];
}

Wire GraphWriter::table(const Node& handle) {
  const auto [entry, is_new] = tables_.try_emplace(handle.attr<std::string>("shared_name"));
  if (is_new) entry->second = {top_.call(handle.op->name, {}, handle.attrs), handle};
  return entry->second.first;
}

Wire GraphWriter::shared_constant(const Tensor& value) {
  std::vector<std::pair<Tensor, Wire>>& views = constants_[value.data<char>()];
  for (const auto& [known, wire] : views) {
    if (known.shape() == value.shape()) return wire;
  }
  return views.emplace_back(value, top_.constant(value)).second;
}

Wires GraphWriter::wires_of(std::span<const Output> values) const {
  Wires wires;
  for (const Output value : values) wires.push_back(wires_.at(value));
  return wires;
}

Wires GraphWriter::write(const Graph& program, absl::flat_hash_map<Output, Wire> bound,
                         std::vector<std::string>& targets) {
  const Block& root = *Access::state(program).root;
  wires_ = std::move(bound);
  ends_.clear();
  for (Node* node : root.nodes) {
    if (node->op == &kVarHandle) wires_[node->output()] = variable(*node);
    if (is_table(*node)) wires_[node->output()] = table(*node);
  }
  for (Node* node : root.nodes) {
    if (node->op != &kConst || !node->control_inputs.empty()) continue;
    const auto& value = node->attr<Tensor>("value");
    const Override scope(top_.scope, node->name);
    if (value.size() >= kLeastSharedElements) wires_[node->output()] = shared_constant(value);
  }
  write_block(top_, root);
  for (const Node* target : root.targets) {
    targets.push_back(ends_.contains(target) ? ends_[target] : "");
  }
  return wires_of(root.results);
}

void GraphWriter::write_block(Body& body, const Block& block) {
  const bool is_top = block.parent == nullptr;
  EffectOrder order;
  for (Node* node : block.nodes) {
    if (node->op == &kParameter || (is_top && wires_.contains(node->output()))) continue;
    std::vector<const Node*> before = order.add(*node);
    before.insert(before.end(), node->control_inputs.begin(), node->control_inputs.end());
    const Override scope(body.scope, node->name);
    const Override controls(body.after, body.after);
    for (const Node* earlier : before) {
      if (earlier->block != &block || !ends_.contains(earlier)) continue;
      if (std::count(body.after.begin(), body.after.end(), ends_[earlier]) == 0) {
        body.after.push_back(ends_[earlier]);
      }
    }
    try {
      const Wires outputs = write_node(body, *node);
      for (int i = 0; i < node->output_count(); ++i) wires_[node->output(i)] = outputs[i];
    } catch (const Error& error) {
      throw error.at(node->label(), node->line);
    }
    ends_[node] = body.last_node().name();
  }
  for (const Node* target : block.targets) {
    if (!is_top && ends_.contains(target)) body.add_target(ends_[target]);
  }
}

Wires GraphWriter::write_node(Body& body, const Node& node) {
  if (node.op == &kWhile) return write_while(body, node);
  if (node.op == &kIf) return write_if(body, node);
  const Wires inputs = wires_of(node.inputs);
  if (std::optional<Wires> outputs = write_array_op(body, node, inputs)) return *outputs;
  Wires outputs = write_plain_op(body, node, inputs);
  // An op may have taken integers of another width, and so give them.
  for (int i = 0; i < node.output_count(); ++i) {
    const Type& type = node.outputs[i];
    if (type.array_depth == 0 && !type.is_resource && outputs[i].type != to_proto(type.dtype)) {
      outputs[i] = body.call("Cast", {outputs[i]}, {{"DstT", type.dtype}});
    }
  }
  return outputs;
}

// TensorFlow's loop has a variable for each output of Runnel's: the count and the histories too.
Wires GraphWriter::write_while(Body& body, const Node& loop) {
  const Block& head = *loop.blocks[0];
  const Block& step = *loop.blocks[1];
  const int count = variable_count(loop);
  Wires initial = wires_of(std::span(loop.inputs).first(count));
  initial.push_back(body.constant(0));
  for (int i = count + 1; i < loop.output_count(); ++i) {
    initial.push_back(empty_list(body, loop.outputs[i]));
  }
  std::vector<Shape> shapes;
  for (const Type& type : loop.outputs) {
    shapes.push_back(type.array_depth > 0 ? Shape() : type.shape);
  }
  const bool repeats_head = body_uses_head(loop);
  for (const Node* node : head.nodes) {
    if (repeats_head && node->effect > Effect::reads) {
      fail_with(absl::StatusCode::kUnimplemented, "The loop cannot be saved, as its body uses a ",
                "value from its condition, which has the effects of ", node->label(), ".");
    }
  }
  const auto bind = [&](const Wires& now) {
    for (int i = 0; i <= count; ++i) wires_[head.parameters[i]] = now[i];
  };
  return body.add_while(
      initial, shapes,
      [&](Body& function, const Wires& now) {
        bind(now);
        write_block(function, head);
        return wires_of(head.results);
      },
      [&](Body& function, const Wires& now) {
        bind(now);
        std::vector<std::string> head_ends;
        if (repeats_head) {
          write_block(function, head);
          for (const Node* node : head.nodes) {
            if (node->effect == Effect::reads) head_ends.push_back(ends_.at(node));
          }
        }
        const Override controls(function.after, head_ends);
        write_block(function, step);
        Wires next = wires_of(step.results);
        next.push_back(function.call("AddV2", {now[count], function.constant(1)}));
        next.resize(now.size());
        for (const auto& [value, output] : step.saved) {
          next[output] = function.call("TensorListPushBack", {now[output], wires_.at(value)});
        }
        return next;
      });
}

// Each branch gives its own histories one element, and the other branch's none.
Wires GraphWriter::write_if(Body& body, const Node& owner) {
  const auto write_branch = [&](Body& function, const Block& branch) {
    write_block(function, branch);
    Wires results = wires_of(branch.results);
    for (size_t i = results.size(); i < owner.outputs.size(); ++i) {
      results.push_back(empty_list(function, owner.outputs[i]));
    }
    for (const auto& [value, output] : branch.saved) {
      results[output] = function.call("TensorListPushBack", {results[output], wires_.at(value)});
    }
    return results;
  };
  return body.add_if(
      Wire(wires_.at(owner.inputs[0])),
      [&](Body& function, const Wires&) { return write_branch(function, *owner.blocks[0]); },
      [&](Body& function, const Wires&) { return write_branch(function, *owner.blocks[1]); });
}

}  // namespace runnel::internal
