#include "runnel/core/evaluate.h"

#include <algorithm>

#include "runnel/core/access.h"
#include "runnel/core/resources.h"
#include "runnel/platform/denormals.h"

namespace runnel {

void no_gradient(Backward& /*backward*/) {}

namespace internal {
namespace {

// Enough for shapes, axes and paddings, which is what shape rules need to know.
constexpr int64_t kMostElementsTracked = 2 * int64_t{Shape::kMaxRank};

bool is_worth_tracking(const Type& type) {
  return is_index(type.dtype) && !type.value.has_value() && type.shape.is_known() &&
         type.shape.num_elements() <= kMostElementsTracked;
}

}  // namespace

Kernel bind_kernel(const Node& node, Resources& resources) {
  Kernel kernel = node.op->bind != nullptr ? node.op->bind(node, resources) : node.op->compute;
  const auto is_text = [](const Type& type) { return type.dtype == string; };
  if (!kernel || std::none_of(node.outputs.begin(), node.outputs.end(), is_text)) return kernel;
  return [kernel = std::move(kernel), outputs = node.output_count()](KernelContext& context) {
    kernel(context);
    for (int i = 0; i < outputs; ++i) Access::count_text(context.device(), context.output(i));
  };
}

std::optional<std::vector<Tensor>> evaluate(const Node& node, const Device& device) {
  const auto is_known = [](Output input) { return input.type().value.has_value(); };
  const auto is_dense = [](const Type& type) { return type.array_depth == 0 && !type.is_resource; };
  if (node.effect != Effect::pure || (node.op->bind == nullptr && node.op->compute == nullptr) ||
      !std::all_of(node.inputs.begin(), node.inputs.end(), is_known) ||
      !std::all_of(node.outputs.begin(), node.outputs.end(), is_dense)) {
    return std::nullopt;
  }
  std::vector<Tensor> slots(node.outputs.size());
  std::vector<Access::Input> inputs;
  for (const Output input : node.inputs) {
    inputs.push_back({static_cast<int>(slots.size()), false});
    slots.push_back(input.type().value);
  }
  try {
    Resources resources = Access::resources(throw_warning);
    const FlushDenormals flush;
    KernelContext context = Access::context(device, slots.data(), inputs, 0);
    bind_kernel(node, resources)(context);
  } catch (const Error&) {
    return std::nullopt;
  }
  slots.resize(node.outputs.size());
  return slots;
}

void infer_types(Node& node) {
  node.outputs = node.op->infer(node);
  if (node.outputs.empty() ||
      !std::all_of(node.outputs.begin(), node.outputs.end(), is_worth_tracking)) {
    return;
  }
  if (const std::optional<std::vector<Tensor>> values = evaluate(node)) {
    for (int i = 0; i < node.output_count(); ++i) node.outputs[i].value = (*values)[i];
  }
}

}  // namespace internal
}  // namespace runnel
