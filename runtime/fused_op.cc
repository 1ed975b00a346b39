#include "runnel/runtime/fused_op.h"

#include "runnel/core/allocator.h"
#include "runnel/core/evaluate.h"
#include "runnel/ops/basic_ops.h"
#include "runnel/ops/elementwise_op.h"
#include "runnel/ops/op_lists.h"
#include "runnel/runtime/passes/rewriter.h"
#include "runnel/runtime/row_pass.h"

namespace runnel::internal {
namespace {

void run_one_by_one(const Chain& chain, const std::vector<Kernel>& kernels,
                    KernelContext& context) {
  std::vector<Tensor, Pooled<Tensor>> values(chain.dtypes.size(),
                                             Pooled<Tensor>(context.device().allocator()));
  for (int i = 0; i < context.input_count(); ++i) values[i] = context.take(i);
  for (size_t i = 0; i < kernels.size(); ++i) {
    const Chain::Link& link = chain.links[i];
    KernelContext inner(context.device(), values.data(), link.inputs, link.first_result);
    try {
      kernels[i](inner);
    } catch (const Error& error) {
      throw error.at(link.node->label(), link.node->line);
    }
  }
  for (int i = 0; i < std::ssize(chain.outputs); ++i) context.output(i) = values[chain.outputs[i]];
}

Kernel bind_fused(const Node& node, Resources& resources) {
  const Chain& chain =
      *static_cast<const Chain*>(node.attr<std::shared_ptr<const void>>("chain").get());
  std::vector<Kernel> kernels;
  for (const Chain::Link& link : chain.links) kernels.push_back(bind_kernel(*link.node, resources));
  return [&chain, kernels](KernelContext& context) {
    if (!run_in_one_pass(chain, context)) run_one_by_one(chain, kernels, context);
  };
}

const OpDef kFused = {.name = "Fused", .bind = bind_fused};

}  // namespace

std::optional<RowRole> row_role(const Node& node) {
  if (as_elementwise(node) != nullptr) return RowRole::map;
  if (node.op == &kSumToShape) return RowRole::keep;
  if (is_op(node, "Split", joining_ops()) || is_op(node, "SplitV", joining_ops())) {
    return RowRole::split;
  }
  if (is_op(node, "ConcatV2", joining_ops())) return RowRole::concat;
  if (is_op(node, "Shape", shape_ops())) return RowRole::measure;
  return std::nullopt;
}

int axis_input(const Node& node) { return node.op->name == "Split" ? 0 : node.input_count() - 1; }

std::pair<int, int> row_operands(const Node& node) {
  const RowRole role = *row_role(node);
  if (role == RowRole::map) return {0, node.input_count()};
  if (role == RowRole::concat) return {0, node.input_count() - 1};
  return node.op->name == "Split" ? std::pair(1, 2) : std::pair(0, 1);
}

Node* add_fused(GraphState& state, const std::vector<Node*>& members,
                const std::vector<Output>& outputs) {
  auto chain = std::make_shared<Chain>();
  absl::flat_hash_map<Output, int> numbers;
  const auto number = [&](Output value) {
    const auto [entry, is_new] = numbers.try_emplace(value, static_cast<int>(numbers.size()));
    if (is_new) chain->dtypes.push_back(value.type().dtype);
    return entry->second;
  };
  std::vector<Output> inputs;
  for (const Node* member : members) {
    for (const Output input : member->inputs) {
      const bool is_inner = std::find(members.begin(), members.end(), input.node) != members.end();
      if (!is_inner && number(input) == std::ssize(inputs)) inputs.push_back(input);
    }
  }
  for (Node* member : members) {
    Chain::Link& link = chain->links.emplace_back();
    link.node = member;
    link.role = *row_role(*member);
    link.axis = axis_input(*member);
    if (link.role == RowRole::map)
      link.function = as_elementwise(*member)->select(*member).function;
    for (const Output input : member->inputs) link.inputs.push_back({number(input), false});
    const auto [first, last] = row_operands(*member);
    for (int i = first; i < last; ++i) {
      const int operand = link.operands.emplace_back(link.inputs[i].slot);
      std::vector<int>& known = chain->row_inputs;
      if (operand < std::ssize(inputs) &&
          std::find(known.begin(), known.end(), operand) == known.end()) {
        known.push_back(operand);
      }
    }
    link.first_result = static_cast<int>(numbers.size());
    link.result_count = member->output_count();
    for (int i = 0; i < member->output_count(); ++i) number(member->output(i));
    chain->changes_widths |= link.role == RowRole::split || link.role == RowRole::concat;
  }
  chain->output_of.assign(numbers.size(), -1);
  for (const Output output : outputs) {
    chain->output_of[number(output)] = static_cast<int>(chain->outputs.size());
    chain->outputs.push_back(number(output));
  }

  Node* fused =
      state.add_node(kFused, std::move(inputs), {{"chain", std::shared_ptr<const void>(chain)}},
                     members.back()->name);
  for (const Output output : outputs) fused->outputs.push_back(output.type());
  return fused;
}

}  // namespace runnel::internal
