#include <algorithm>

#include "runnel/core/access.h"
#include "runnel/core/allocator.h"
#include "runnel/core/evaluate.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/custom_gradient_op.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

// A plan keeps its constants for good, so a result may be large only if its inputs were.
constexpr int64_t kMostNewElements = 16384;

// All the results together may take this much, and a few times what the constants do. What does not
// fit is left to the runs, which have their own limits.
int64_t budget_for(const Graph& program) {
  int64_t bytes = int64_t{64} << 20;
  for (const Node& node : Access::state(program).nodes) {
    if (node.op == &kConst) bytes += 4 * static_cast<int64_t>(node.outputs[0].value.byte_size());
  }
  return bytes;
}

bool is_small_enough(const Node& node) {
  int64_t room = kMostNewElements;
  for (const Output input : node.inputs) room += input.type().value.size();
  for (const Type& type : node.outputs) {
    if (!type.shape.is_known()) return false;
    double elements = 1;
    for (const int64_t size : type.shape) elements *= static_cast<double>(size);
    if (elements > static_cast<double>(room)) return false;
  }
  return true;
}

bool only_passes_on(const Node& node) {
  if (node.op == &kIdentity || node.op == &kStopGradient || node.op == &kCustomGradient)
    return true;
  if (node.op != &kEnsureShape && node.op != &kPlaceholderWithDefault) return false;
  return node.input(0).shape.refines(node.attr<Shape>("shape"));
}

std::optional<std::vector<Tensor>> known_outputs(const Node& node, const Device& device) {
  if (node.effect != Effect::pure || node.op == &kConst || node.outputs.empty()) {
    return std::nullopt;
  }
  std::vector<Tensor> values;
  for (const Type& type : node.outputs) {
    if (type.value.has_value()) values.push_back(type.value);
  }
  if (values.size() == node.outputs.size()) return values;
  return is_small_enough(node) ? evaluate(node, device) : std::nullopt;
}

}  // namespace

bool fold_constants(Graph& program, const Planning& planning) {
  const Allocator::Handle allocator = Allocator::create();
  allocator->begin_run(budget_for(program));
  const Device device = Access::device(allocator.get(), nullptr);
  Rewriter rewriter(program);
  rewriter.walk([&](Node& node) {
    planning.device.stop_if_interrupted();
    // What a node waits for still has to run.
    const auto keep_control_inputs = [&node] {
      std::vector<Node*>& targets = node.block->targets;
      for (Node* before : node.control_inputs) targets.push_back(before);
    };
    if (only_passes_on(node)) {
      for (int i = 0; i < node.output_count(); ++i)
        rewriter.replace(node.output(i), node.inputs[i]);
      keep_control_inputs();
    } else if (const std::optional<std::vector<Tensor>> values = known_outputs(node, device)) {
      for (int i = 0; i < node.output_count(); ++i) {
        rewriter.replace(node.output(i), program.constant(planning.shared((*values)[i])).output());
      }
      keep_control_inputs();
    }
  });
  return rewriter.has_replaced();
}

}  // namespace runnel::internal
