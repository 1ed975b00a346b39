#include "runnel/runtime/schedule/step_count.h"

#include <algorithm>
#include <limits>

#include "runnel/control_flow/structure.h"
#include "runnel/core/elements.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/support/traits.h"

namespace runnel::internal {

int64_t increment_of(const Node& loop, Output counter) {
  const std::vector<Output>& variables = loop.blocks[0]->parameters;
  const auto position = std::find(variables.begin(), variables.end(), counter) - variables.begin();
  if (position >= variable_count(loop)) return position == variable_count(loop) ? 1 : 0;
  const Node& next = *behind_identities(loop.blocks[1]->results[position]).node;
  const bool adds = role_of(next) == Role::add;
  if ((!adds && role_of(next) != Role::subtract) || next.inputs[0] != counter) return 0;
  const int64_t amount = next.input(1).as_index().value_or(0);
  if (amount == std::numeric_limits<int64_t>::min()) return 0;
  return adds ? amount : -amount;
}

bool never_repeats(const Node& loop, Output index) {
  const auto is_fixed = [&](Output value) {
    return value.node->op == &kConst || value.node->timing == Timing::first_iteration ||
           value.node->block->owner != &loop;
  };
  while (increment_of(loop, index) == 0) {
    const Node& node = *index.node;
    const Role role = role_of(node);
    if (is_fixed(index)) return false;
    if (node.op == &kArrayGet) {  // A gradient reads the forward loop's index from its history.
      const Node& forward = *node.inputs[0].node;
      if (forward.op != &kWhile || node.inputs[0].index <= variable_count(forward) ||
          !never_repeats(forward, kWhile.sources(node.inputs[0])[0])) {
        return false;
      }
      index = node.inputs[1];
    } else if ((role == Role::add || role == Role::subtract) &&
               (is_fixed(node.inputs[0]) || is_fixed(node.inputs[1]))) {
      index = node.inputs[is_fixed(node.inputs[0]) ? 1 : 0];
    } else if (role == Role::identity) {
      index = node.inputs[0];
    } else {
      return false;
    }
  }
  return true;
}

StepCount::StepCount(const Node& loop, absl::FunctionRef<int(Output)> slot_of) {
  const Block& head = *loop.blocks[0];
  const auto is_fixed = [&](Output value) {
    return value.node->op == &kConst || value.node->block->owner != &loop;
  };
  std::vector<Output> conditions = {head.results[0]};
  std::vector<Bound> bounds;
  while (!conditions.empty()) {
    const Node& test = *behind_identities(conditions.back()).node;
    conditions.pop_back();
    const Role role = role_of(test);
    if (test.block != &head || test.outputs[0].shape.rank() != 0) return;
    if (role == Role::logical_and) {
      conditions.insert(conditions.end(), test.inputs.begin(), test.inputs.end());
      continue;
    }
    if (role != Role::less && role != Role::greater) return;
    const int side = is_fixed(test.inputs[1]) ? 0 : 1;
    const Output counter = test.inputs[side];
    const int64_t increment = increment_of(loop, counter);
    const bool must_rise = (role == Role::less) == (side == 0);
    if (!is_fixed(test.inputs[1 - side]) || increment == 0 || (increment > 0) != must_rise) return;
    bounds.push_back({counter == head.parameters.back() ? -1 : slot_of(counter),
                      slot_of(test.inputs[1 - side]), increment});
  }
  bounds_ = std::move(bounds);
}

std::optional<int64_t> StepCount::steps(const Tensor* slots) const {
  // Within this range, no counter of either integer type overflows on its last step.
  constexpr int64_t kFar = std::numeric_limits<int32_t>::max();
  std::optional<int64_t> fewest;
  for (const auto& [counter, limit, increment] : bounds_) {
    const int64_t start = counter < 0 ? 0 : index_at(slots[counter], 0);
    const int64_t end = index_at(slots[limit], 0);
    const auto is_near = [](int64_t number) { return number >= -kFar && number <= kFar; };
    if (!is_near(start) || !is_near(end) || !is_near(increment)) return std::nullopt;
    const int64_t steps = (end - start + increment - (increment > 0 ? 1 : -1)) / increment;
    if (!is_near(start + steps * increment)) return std::nullopt;
    fewest = std::min(steps, fewest.value_or(steps));
  }
  return fewest;
}

}  // namespace runnel::internal
