#include "runnel/inspect/audit/sized_values.h"

#include <algorithm>

#include "runnel/inspect/audit/tables.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/fused/arrays.h"
#include "runnel/ops/support/traits.h"

namespace runnel::internal {
namespace {

using Operand = Work::Operand;

bool is_array(const Operand& operand) { return operand.value.type().array_depth > 0; }

// Equal ones are merged, so they would link tables that have nothing else in common.
bool is_constant(const Node& node) {
  return node.op == &kConst || role_of(node) == Role::fill || role_of(node) == Role::range;
}

// Whether the kernel touches only listed parts of this operand.
bool is_indexed(const Node& node, int operand) {
  const bool is_output = operand >= node.input_count();
  switch (role_of(node)) {
    case Role::slice:
      return operand == 0;
    case Role::scatter:
    case Role::scatter_add:
    case Role::add_to_slice:
      return operand == 0 || is_output;
    case Role::segment_sum:
      return is_output;
    case Role::update_rows:
      return !is_output && node.input(operand).is_resource;
    default:
      return node.op == &kDensifyPieces ? is_output : operand == gathered_input(node);
  }
}

// Whether its operands are a whole and its parts, whose lengths may differ.
bool cuts_or_joins(const Node& node) {
  const Role role = role_of(node);
  return role == Role::slice || role == Role::add_to_slice || role == Role::concat ||
         role == Role::split || role == Role::split_sizes || role == Role::reshape ||
         role == Role::tile;
}

// Whether it costs nothing unless it has to copy.
bool is_view(const Work& work) {
  const Node& node = *work.node;
  switch (role_of(node)) {
    case Role::identity:
    case Role::shape:
    case Role::count:
    case Role::reshape:
    case Role::expand_dims:
    case Role::squeeze:
    case Role::slice:
    case Role::split:
    case Role::split_sizes:
      return true;
    default:
      return node.effect == Effect::reads ||
             (node.outputs.empty() && node.effect == Effect::pure) ||
             node.op->compute == kIdentity.compute ||
             std::any_of(work.operands.begin(), work.operands.end(), is_array);
  }
}

}  // namespace

bool scatters_into_zeros(const Node& node) {
  const Role role = role_of(node);
  if (role == Role::segment_sum || node.op == &kDensifyPieces) return true;
  return (role == Role::scatter_add || role == Role::add_to_slice) &&
         is_constant(*node.inputs[0].node);
}

void SizedValues::add(Output value) {
  values_.insert(value);
  for (size_t known = 0; std::exchange(known, values_.size()) < values_.size();) {
    const std::deque<Work>& all = step_.work();
    std::for_each(all.begin(), all.end(), [this](const Work& work) { spread(work); });
    std::for_each(all.rbegin(), all.rend(), [this](const Work& work) { spread(work); });
    for (const Node& node : step_.nodes()) spread(node);
  }
}

bool SizedValues::fits(const Operand& operand) const {
  const auto is_length = [this](int64_t size) { return lengths_.contains(size); };
  return !is_array(operand) &&
         (std::any_of(operand.shape.begin(), operand.shape.end(), is_length) ||
          operand.shape.num_elements() == size_);
}

void SizedValues::spread(const Work& work) {
  const Node& node = *work.node;
  if (cuts_or_joins(node)) spread_to_parts(work);
  bool from_indexed = false;
  bool from_others = false;
  for (int i = 0; i < std::ssize(work.operands); ++i) {
    const Output value = work.operands[i].value;
    if (!contains(value) || (is_constant(*value.node) && value.node != &node)) continue;
    (is_indexed(node, i) ? from_indexed : from_others) = true;
  }
  for (int i = 0; i < std::ssize(work.operands); ++i) {
    const bool is_linked = from_others || (from_indexed && is_indexed(node, i));
    if (is_linked && fits(work.operands[i])) values_.insert(work.operands[i].value);
  }
}

// Most of such a value is one too, as is a slice across its rows, and whatever it is a part of.
void SizedValues::spread_to_parts(const Work& work) {
  for (const Operand& known : work.operands) {
    if (!contains(known.value) || is_constant(*known.value.node)) continue;
    for (const Operand& other : work.operands) {
      if (other.value.type().dtype != known.value.type().dtype || other.shape.rank() == 0) continue;
      bool is_as_long = false;
      for (int axis = 0; axis < known.shape.rank() && known.shape.rank() == other.shape.rank();
           ++axis) {
        is_as_long |=
            lengths_.contains(known.shape[axis]) && known.shape[axis] == other.shape[axis] &&
            known.shape[axis] == *std::max_element(known.shape.begin(), known.shape.end());
      }
      if (!is_as_long && 2 * other.shape.num_elements() <= known.shape.num_elements()) continue;
      if (!fits(other)) lengths_.insert(*std::max_element(other.shape.begin(), other.shape.end()));
      values_.insert(other.value);
    }
  }
}

// A loop or a cond only hands values on.
void SizedValues::spread(const Node& control) {
  if (control.op->sources == nullptr) return;
  Node& node = Access::state(*control.graph).nodes[control.id];
  for (int i = 0; i < node.output_count(); ++i) {
    if (node.outputs[i].array_depth > 0) continue;
    for (const Output source : node.op->sources(node.output(i))) {
      if (contains(node.output(i))) values_.insert(source);
      if (contains(source) && !is_constant(*source.node)) values_.insert(node.output(i));
    }
  }
}

bool SizedValues::only_copies(const Work& work) const {
  const Role role = role_of(*work.node);
  if (role == Role::scatter || role == Role::scatter_add || role == Role::add_to_slice) {
    return !scatters_into_zeros(*work.node);
  }
  return role == Role::update_rows &&
         std::any_of(work.operands.begin(), work.operands.end(),
                     [this](const Operand& x) { return x.copies > 0 && contains(x.value); });
}

int64_t SizedValues::cost_of(const Work& work) const {
  const Node& node = *work.node;
  const bool passes_over_inputs = !is_view(work);
  int64_t bytes = 0;
  for (int i = 0; i < std::ssize(work.operands); ++i) {
    const Operand& operand = work.operands[i];
    if (!contains(operand.value) || work.cost.calls == 0) continue;
    const bool is_new = i >= node.input_count() && work.cost.allocated_bytes >= operand.bytes;
    if (is_new || (passes_over_inputs && !is_indexed(node, i))) {
      bytes += operand.bytes;
    } else {
      bytes += operand.bytes / work.cost.calls * operand.copies;
    }
  }
  return bytes;
}

}  // namespace runnel::internal
