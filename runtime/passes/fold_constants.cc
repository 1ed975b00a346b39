#include <algorithm>

#include "runnel/core/evaluate.h"
#include "runnel/ops/basic_ops.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

// A plan keeps its constants for good, so a result may be large only if its inputs were.
constexpr int64_t kMostNewElements = 16384;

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
  if (node.op == &kIdentity || node.op == &kStopGradient) return true;
  if (node.op != &kEnsureShape && node.op != &kPlaceholderWithDefault) return false;
  return node.input(0).shape.refines(node.attr<Shape>("shape"));
}

std::optional<std::vector<Tensor>> known_outputs(const Node& node) {
  if (node.effect != Effect::pure || node.op == &kConst || node.outputs.empty()) {
    return std::nullopt;
  }
  std::vector<Tensor> values;
  for (const Type& type : node.outputs) {
    if (type.value.has_value()) values.push_back(type.value);
  }
  if (values.size() == node.outputs.size()) return values;
  return is_small_enough(node) ? evaluate(node) : std::nullopt;
}

}  // namespace

bool fold_constants(Graph& program) {
  Rewriter rewriter(program);
  rewriter.walk([&](Node& node) {
    // What a node waits for still has to run.
    const auto keep_control_inputs = [&node] {
      std::vector<Node*>& targets = node.block->targets;
      for (Node* before : node.control_inputs) targets.push_back(before);
    };
    if (only_passes_on(node)) {
      rewriter.replace(node.output(), node.inputs[0]);
      keep_control_inputs();
    } else if (const std::optional<std::vector<Tensor>> values = known_outputs(node)) {
      for (int i = 0; i < node.output_count(); ++i) {
        rewriter.replace(node.output(i), program.constant((*values)[i]).output());
      }
      keep_control_inputs();
    }
  });
  return rewriter.has_replaced();
}

}  // namespace runnel::internal
