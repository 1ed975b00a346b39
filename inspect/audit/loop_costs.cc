// Finds steps that cost as much as a whole sequence: they pass over a tensor or an array that their
// loop indexes by step, or build a value that grows with each step.
#include <algorithm>

#include "runnel/control_flow/structure.h"
#include "runnel/inspect/audit/costs.h"
#include "runnel/ops/array/tensor_array_sums.h"
#include "runnel/ops/support/traits.h"

namespace runnel::internal {
namespace {

// In fewer steps, nothing tells a sequence's length from any other size.
constexpr int64_t kFewestSteps = 8;

const Node* loop_around(const Node& node) {
  const Node* owner = node.block->owner;
  while (owner != nullptr && owner->op != &kWhile) owner = owner->block->owner;
  return owner;
}

bool indexes(const Node& node) {
  const Role role = role_of(node);
  return gathered_input(node) == 0 || role == Role::slice || role == Role::add_to_slice ||
         role == Role::scatter_add || role == Role::scatter;
}

std::vector<SizedValues> find_sequences(const MeasuredStep& step) {
  absl::flat_hash_map<const Node*, int64_t> steps;
  for (const Work& work : step.work()) {
    const Node* loop = loop_around(*work.node);
    if (loop == nullptr || work.node->block != loop->blocks[1]) continue;
    steps[loop] = std::max(steps[loop], work.cost.calls);
  }
  std::vector<SizedValues> sequences;
  for (const Work& work : step.work()) {
    const Node& node = *work.node;
    const Node* loop = loop_around(node);
    if (loop == nullptr || !indexes(node) || steps[loop] < kFewestSteps) continue;
    const Node& position = *node.inputs[1].node;
    if (!loop->blocks[0]->encloses(position.block) || Invariants(*loop).contains(position))
      continue;
    const Work::Operand& whole = work.input(0);
    const auto has_it = [&](const SizedValues& known) { return known.contains(whole.value); };
    const int64_t* length = std::find_if(whole.shape.begin(), whole.shape.end(), [&](int64_t size) {
      return size == steps[loop] || size == steps[loop] + 1;
    });
    if (length == whole.shape.end() || std::any_of(sequences.begin(), sequences.end(), has_it))
      continue;
    sequences.emplace_back(step, std::vector{*length}, whole.shape.num_elements()).add(whole.value);
  }
  return sequences;
}

// Has no bytes if the step's cost does not follow the sequence's length.
SparsityAudit::Cost cost_of_steps(const Work& work, const std::vector<SizedValues>& sequences) {
  const Node& node = *work.node;
  const int64_t calls = work.cost.calls;
  if (node.op == &kArrayAdd) {
    const int64_t bytes = std::min(work.input(0).bytes, work.input(1).bytes);
    if (bytes < calls * calls / 4 * static_cast<int64_t>(sizeof(Tensor))) return {};
    return {.cause = "In each step, it adds up the gradients of whole TensorArrays.",
            .bytes = bytes,
            .fix =
                "Let each step take only elements: choose between a.read(i) and b.read(i), and "
                "not between the arrays."};
  }
  if (node.input_count() > 0 && node.input(0).array_depth > 0 && 2 * work.input(0).copies > calls) {
    return {
        .cause = "In each step, it copies a TensorArray whose old value is still needed.",
        .bytes = work.input(0).bytes,
        .fix = "Use only the array that the write returns, and read from the old one before it."};
  }
  if (node.output_count() == 1 && node.outputs[0].array_depth == 0 &&
      2 * work.output().growths > calls && work.cost.allocated_bytes >= work.output().bytes) {
    return {
        .cause = "Its result grows with each step, and is made anew in each.",
        .bytes = work.output().bytes,
        .fix = "Write each step's part to a TensorArray, and stack or concat that after the loop."};
  }
  int64_t bytes = 0;
  for (const SizedValues& sequence : sequences) bytes = std::max(bytes, sequence.cost_of(work));
  return {.cause = "In each step, it passes over a whole sequence.",
          .bytes = bytes,
          .fix =
              "Take the step's element first, and apply the op to that; or apply it once, before "
              "the loop. Keep a sequence that the loop changes in a TensorArray."};
}

}  // namespace

std::vector<SparsityAudit::Loop> costly_loops(const MeasuredStep& step, const Phases& phases,
                                              const std::vector<SizedValues>& tables) {
  const std::vector<SizedValues> sequences = find_sequences(step);
  std::vector<SparsityAudit::Loop> loops;
  for (const Work& work : step.work()) {
    const Node* original = phases.find(work.node->name);
    const auto accounts_for = [&](const SizedValues& table) { return table.cost_of(work) > 0; };
    if (work.cost.calls < kFewestSteps || original == nullptr ||
        loop_around(*original) == nullptr ||
        std::any_of(tables.begin(), tables.end(), accounts_for)) {
      continue;
    }
    SparsityAudit::Cost cost = cost_of_steps(work, sequences);
    if (cost.bytes == 0) continue;
    cost.op = &phases.user_op(*original);
    cost.phase = phases.of(*original);
    cost.seconds = work.cost.seconds;
    const Node* op = &phases.user_op(*loop_around(*original));
    auto loop = std::find_if(loops.begin(), loops.end(),
                             [op](const SparsityAudit::Loop& known) { return known.op == op; });
    if (loop == loops.end()) loop = loops.insert(loop, {op});
    add_cost(loop->costs, cost);
  }
  return loops;
}

}  // namespace runnel::internal
