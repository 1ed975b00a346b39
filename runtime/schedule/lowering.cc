// What the compiler knows of each value, and the walk over the steps.
#include "runnel/runtime/schedule/lowering.h"

#include <algorithm>
#include <cstring>

#include "runnel/core/evaluate.h"

namespace runnel::internal {
namespace {

bool has_known_shape(const Type& type) { return type.shape.is_known(); }

}  // namespace

TypedNode::TypedNode(const Node& original, Types inputs) {
  source_.outputs = std::move(inputs);
  node_.op = original.op;
  node_.graph = original.graph;
  node_.attrs = original.attrs;
  node_.attachment = original.attachment;
  node_.effect = original.effect;
  node_.outputs = original.outputs;
  for (int i = 0; i < source_.output_count(); ++i) node_.inputs.push_back(source_.output(i));
}

bool TypedNode::infer() {
  try {
    if (node_.op->infer != nullptr) infer_types(node_);
  } catch (const Error&) {
    throw NoSchedule();
  }
  return std::all_of(node_.outputs.begin(), node_.outputs.end(), has_known_shape);
}

Fact Lowering::observe(Fact::Kind kind, int slot) {
  for (const Fact& fact : facts_) {
    if (fact.kind == kind && fact.slot == slot) return fact;
  }
  return facts_.emplace_back(Fact::observe(kind, slot, slots_));
}

Known& Lowering::known(int slot, const Type& declared) {
  const auto [found, is_new] =
      known_.try_emplace(slot, Known{.type = declared, .is_in_slot = true, .is_outer = true});
  Type& type = found->second.type;
  if (is_new && type.array_depth == 0 && !type.is_resource && !type.shape.is_known()) {
    type.shape = observe(Fact::Kind::shape, slot).shape;
  }
  return found->second;
}

Types Lowering::input_types(const Step& step) {
  Types types;
  types.reserve(step.inputs.size());
  for (int i = 0; i < std::ssize(step.inputs); ++i) types.push_back(input(step, i).type);
  return types;
}

bool Lowering::infer(const Step& step, TypedNode& node) {
  if (node.infer()) return true;
  bool knows_more = false;
  for (int i = 0; i < node->input_count(); ++i) {
    Type& type = node.input(i);
    const auto found = known_.find(step.inputs[i].slot);
    if (found != known_.end() && found->second.is_outer && is_plain(type) && is_index(type.dtype) &&
        !type.value.has_value() && type.shape.num_elements() <= Shape::kMaxRank) {
      type.value = observe(Fact::Kind::value, step.inputs[i].slot).value;
      knows_more = true;
    }
  }
  return knows_more && node.infer();
}

void Lowering::define(int slot, Type type, const std::optional<View>& view) {
  known_.insert_or_assign(slot, Known{.type = std::move(type), .view = view});
}

bool Lowering::is_plain(const Type& type) {
  return type.array_depth == 0 && !type.is_resource && type.dtype != string &&
         type.shape.is_known() && type.shape.num_elements() > 0 &&
         type.shape.rank() < Shape::kMaxRank;
}

View Lowering::view_of(int slot, Known& value) {
  if (value.view) return *value.view;
  const Type& type = value.type;
  if (value.is_outer) return *(value.view = code_.in_slot(slot, type.dtype, type.shape));
  if (type.value.has_value()) return *(value.view = code_.constant(type.value));
  return *(value.view = view_of_result(slot, type));
}

View Lowering::whole(const View& view) {
  if (view.is_partial) throw NoSchedule();
  if (tiling_.axes() > 0) read_by_all_.insert(view.storage);
  return view;
}

View Lowering::partial(const View& view) {
  if (view.is_partial) return view;
  if (!tiling_.covers(view.shape)) throw NoSchedule();
  const std::optional<View> rows = tiling_.rows_of(view);
  if (!rows) throw NoSchedule();
  if (!view.is_contiguous()) read_by_all_.insert(view.storage);
  return *rows;
}

View Lowering::new_value(const Type& type, bool is_lasting) {
  const bool has_rows = tiling_.covers(type.shape);
  const Shape shape = has_rows ? tiling_.local(type.shape) : type.shape;
  return is_lasting ? code_.lasting(type.dtype, shape, has_rows)
                    : code_.temporary(type.dtype, shape, has_rows);
}

void Lowering::store(const View& value, const View& target) {
  if (tiling_.axes() > 0 && !tiling_.covers(target.shape)) {
    const View from = code_.contiguous(whole(value));
    const auto write = [bytes = from.byte_size()](Machine& machine, const Instruction& at) {
      if (machine.first_row() == 0) std::memcpy(at.result, at.operands[0], bytes);
    };
    return code_.act(write, {from}, &target);
  }
  const View from = tiling_.axes() > 0 ? partial(value) : value;
  const View to = tiling_.axes() > 0 ? partial(target) : target;
  if (!code_.redirect(from, to)) code_.copy(from, to);
}

Lowering::Operands Lowering::operands_of(const Step& step, const Node& node) {
  const bool has_rows = tiling_.covers(node.outputs[0].shape);
  return {*this, step, node, has_rows ? row_inputs(node, tiling_.axes()) : std::nullopt};
}

View Lowering::Operands::input(int i) const {
  const View view = lowering.view_of(step, i);
  const bool holds_rows = rows && std::find(rows->begin(), rows->end(), i) != rows->end();
  return holds_rows ? lowering.partial(view) : lowering.whole(view);
}

Shape Lowering::Operands::shape(int output) const {
  return rows ? lowering.tiling_.local(node.outputs[output].shape) : node.outputs[output].shape;
}

View Lowering::Operands::new_result() const {
  return lowering.code_.temporary(node.outputs[0].dtype, shape(), rows.has_value());
}

void Lowering::lower(const Steps& steps) {
  for (const Step& step : steps) {
    if (!step.members.empty()) {
      lower(step.members);
      continue;
    }
    code_.set_node(step.node);
    if (lower_step(step)) {
      after(step);
    } else {
      call(step);
    }
  }
}

bool Lowering::lower_step(const Step& step) {
  if (!step.kernel || step.node->effect != Effect::pure) return false;
  if (role_of(*step.node) == Role::no_op) return true;
  TypedNode node(*step.node, input_types(step));
  if (node->outputs.empty() || !infer(step, node)) return false;
  const Types& results = node->outputs;
  const auto is_constant = [](const Type& type) { return type.value.has_value(); };
  std::vector<View> views;
  if (!std::all_of(results.begin(), results.end(), is_constant)) {
    const auto is_usable = [](Output input) {
      return is_plain(input.type()) || input.type().shape == Shape{0};
    };
    if (!std::all_of(results.begin(), results.end(), is_plain) || node->inputs.empty() ||
        !is_plain(node->input(0)) ||
        !std::all_of(node->inputs.begin(), node->inputs.end(), is_usable)) {
      return false;
    }
    const Operands in = operands_of(step, *node);
    if (const std::optional<View> result = lower_arithmetic(in)) {
      views = {*result};
    } else if (std::optional<std::vector<View>> parts = lower_views(in)) {
      views = std::move(*parts);
    } else {
      return false;
    }
  }
  for (int i = 0; i < std::ssize(results); ++i) {
    define(step.first_output + i, results[i],
           views.empty() ? std::nullopt : std::optional(views[i]));
  }
  return true;
}

}  // namespace runnel::internal
