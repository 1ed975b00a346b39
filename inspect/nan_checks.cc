// `SessionOptions::stop_at_nan`. The checks join the program before any pass, so each op is judged
// as it was built. They count as writes, which nothing overtakes.
#include <algorithm>
#include <cmath>

#include "runnel/control_flow/structure.h"
#include "runnel/core/dispatch.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/runtime/passes/rewriter.h"
#include "runnel/runtime/profiling.h"
#include "runnel/runtime/program.h"

namespace runnel::internal {
namespace {

// A check's inputs are the op's outputs, its inputs, and the iterations of the loops around it.
struct Checked : Attachment {
  std::string label;
  int outputs = 0;
  std::vector<std::string> inputs;  // Their names.
  std::vector<std::string> loops;   // From the innermost.
};

// The position of the first NaN, or -1.
int64_t find_nan(const Tensor& x) {
  if (!is_float(x.dtype())) return -1;
  return dispatch_float(x.dtype(), [&]<class T>() -> int64_t {
    const std::span<const T> all = x.values<T>();
    const auto found = std::find_if(all.begin(), all.end(), [](T v) { return std::isnan(v); });
    return found == all.end() ? -1 : found - all.begin();
  });
}

std::string describe(const Checked& checked, const KernelContext& context, int output,
                     int64_t element) {
  const Tensor& result = context.input(output);
  std::string text = to_string("This op made a NaN from inputs that hold none, at element ",
                               element, " of output ", output);
  const int first_loop = context.input_count() - static_cast<int>(checked.loops.size());
  for (int i = first_loop; i < context.input_count(); ++i) {
    text += to_string(", in step ", context.input(i).scalar<int32_t>(), " of ",
                      checked.loops[i - first_loop]);
  }
  text += '.';
  for (int i = checked.outputs; i < first_loop; ++i) {
    const Tensor& x = context.input(i);
    text += to_string("\n  Input ", checked.inputs[i - checked.outputs], " is ", x);
    if (x.shape() == result.shape() && x.size() > 1) {
      text += to_string(", and there it is ", format_values(x.reshaped({x.size()}).row(element)));
    }
  }
  return text;
}

Kernel bind_check(const Node& node, Resources& /*resources*/) {
  return [&node, &checked = attachment_of<Checked>(node)](KernelContext& context) {
    for (int output = 0; output < checked.outputs; ++output) {
      const int64_t element = find_nan(context.input(output));
      if (element < 0) continue;
      for (int i = checked.outputs; i < context.input_count(); ++i) {
        if (find_nan(context.input(i)) >= 0) return;
      }
      throw Error(absl::InvalidArgumentError(describe(checked, context, output, element)))
          .at(checked.label, node.line);
    }
  };
}

const OpDef kCheck = {
    .name = "CheckNaN", .effect = Effect::writes, .infer = no_outputs, .bind = bind_check};

// Variables and arrays only hand on what was put in them.
bool can_make_nan(const Node& node) {
  const auto is_tensor = [](const Type& type) {
    return !type.is_resource && type.array_depth == 0;
  };
  return !node.inputs.empty() &&
         std::all_of(node.inputs.begin(), node.inputs.end(),
                     [&](Output input) { return is_tensor(input.type()); }) &&
         std::all_of(node.outputs.begin(), node.outputs.end(), is_tensor) &&
         std::any_of(node.outputs.begin(), node.outputs.end(),
                     [](const Type& type) { return is_float(type.dtype); });
}

Node* add_check(Rewriter& rewriter, Node& node) {
  const auto checked = std::make_shared<Checked>();
  checked->label = node.label();
  checked->outputs = node.output_count();
  std::vector<Output> inputs(node.output_count());
  for (int i = 0; i < node.output_count(); ++i) inputs[i] = node.output(i);
  for (const Output input : node.inputs) {
    inputs.push_back(input);
    checked->inputs.push_back(input.name());
  }
  for (const Block* block = node.block; block->owner != nullptr; block = block->owner->block) {
    const Node& owner = *block->owner;
    if (owner.op != &kWhile) continue;
    inputs.push_back(owner.blocks[0]->parameters.back());
    checked->loops.push_back(owner.label());
  }
  Node* check = rewriter.add_after(kCheck, std::move(inputs));
  check->attachment = checked;
  return check;
}

}  // namespace

std::unique_ptr<Graph> with_nan_checks(Graph& program) {
  Rewriter rewriter(program);
  rewriter.walk([&](Node& node) {
    if (!node.blocks.empty()) {
      node.block->targets.push_back(&node);
    } else if (can_make_nan(node)) {
      node.block->targets.push_back(add_check(rewriter, node));
    }
  });
  return pruned(program);
}

}  // namespace runnel::internal
