#include "runnel/runtime/fusion/fused_op.h"

#include "absl/container/flat_hash_set.h"
#include "runnel/core/access.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/evaluate.h"
#include "runnel/core/held.h"
#include "runnel/runtime/fusion/row_pass.h"
#include "runnel/runtime/fusion/row_tape.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

using Uses = absl::flat_hash_map<Output, int>;

constexpr int64_t kMostScratchOnStack = 16 << 10;

void run_one_by_one(const Chain& chain, const std::vector<Kernel>& kernels,
                    KernelContext& context) {
  std::vector<Tensor, Pooled<Tensor>> values(chain.dtypes.size(),
                                             Pooled<Tensor>(Access::allocator(context.device())));
  for (int i = 0; i < std::ssize(chain.inputs); ++i) values[i] = context.take(i);
  for (size_t i = 0; i < kernels.size(); ++i) {
    const Chain::Link& link = chain.links[i];
    KernelContext inner =
        Access::context(context.device(), values.data(), link.inputs, link.first_result);
    try {
      kernels[i](inner);
    } catch (const Error& error) {
      throw error.at(link.node->label(), link.node->line);
    }
  }
  for (int i = 0; i < std::ssize(chain.outputs); ++i) context.output(i) = values[chain.outputs[i]];
}

// Makes `memo` a layout for this call, or returns false. A tape may still need the old one.
bool update_layout(Tensor& memo, const Chain& chain, const KernelContext& context, bool has_tape) {
  if (memo.has_value() && held<RowLayout>(memo).suits(context)) return true;
  if (!memo.has_value() || !memo.is_sole_owner()) memo = make_held<RowLayout>(Device());
  return held<RowLayout>(memo).arrange(chain, context, has_tape);
}

Tensor new_output(const Device& device, const RowLayout::Result& result) {
  Tensor output = device.allocate(result.dtype, result.shape);
  if (!result.measured) return output;
  dispatch_index(result.dtype, [&]<class T>() {
    std::copy(result.measured->begin(), result.measured->end(), output.mutable_data<T>());
  });
  return output;
}

void run_now(const RowLayout& layout, KernelContext& context) {
  std::array<std::byte*, kMostFusedValues> tensors;
  int count = 0;
  for (; count < std::ssize(layout.input_shapes); ++count) {
    tensors[count] = const_cast<std::byte*>(context.input(count).data());
  }
  const Device& device = context.device();
  for (int i = 0; i < std::ssize(layout.results); ++i) {
    const RowLayout::Result& result = layout.results[i];
    Tensor& output = context.output(i);
    // Taking an input that is needed later shares it, and leaves it where it is.
    const int spent = result.spent_input;
    const bool may_reuse =
        spent >= 0 && context.input(spent).size() > 1 && context.input(spent).is_sole_owner();
    if (may_reuse) output = context.take(spent);
    if (!may_reuse || !output.is_sole_owner()) output = new_output(device, result);
    tensors[count++] = output.mutable_data();
  }
  const int64_t tile = layout.tile;
  const int64_t tiles = (layout.rows + tile - 1) / tile;
  // Products are fastest on tiles of equal height, and other loops on whole registers.
  const auto start_of = [&](int64_t i) {
    return layout.has_products ? layout.rows * i / tiles : std::min(i * tile, layout.rows);
  };
  device.parallel_for(tiles, tile * layout.cost_of_row, [&](int64_t first, int64_t last) {
    const auto compute = [&](std::byte* scratch) {
      compute_rows(layout, tensors.data(), start_of(first), start_of(last), scratch);
    };
    if (layout.scratch_bytes > kMostScratchOnStack) {
      return compute(device.allocate(uint8, {layout.scratch_bytes}).mutable_data());
    }
    alignas(64) std::array<std::byte, kMostScratchOnStack> scratch;
    compute(scratch.data());
  });
}

bool run_later(const Tensor& memo, KernelContext& context, RowTape& tape) {
  const RowLayout& layout = held<RowLayout>(memo);
  const auto work = [](const Device&, std::byte* const* tensors, const RowTape::Part& part) {
    compute_rows(*reinterpret_cast<const RowLayout*>(tensors[0]), tensors + 1, part.first,
                 part.last, part.scratch);
  };
  if (!tape.record(context.device(), work, layout.rows, layout.cost_of_row, layout.scratch_bytes)) {
    return false;
  }
  tape.keep(memo);
  for (int i = 0; i < std::ssize(layout.input_shapes); ++i) tape.keep(context.input(i));
  for (int i = 0; i < std::ssize(layout.results); ++i) {
    context.output(i) = new_output(context.device(), layout.results[i]);
    tape.keep(context.output(i));
  }
  return true;
}

Kernel bind_fused(const Node& node, Resources& resources) {
  const Chain& chain = chain_of(node);
  std::vector<Kernel> kernels;
  kernels.reserve(chain.links.size());
  for (const Chain::Link& link : chain.links) kernels.push_back(bind_kernel(*link.node, resources));
  return [&chain, kernels](KernelContext& context) {
    const int last = context.input_count() - 1;
    RowTape* tape =
        last == std::ssize(chain.inputs) ? &held<RowTape>(context.input(last)) : nullptr;
    Tensor& memo = context.output(static_cast<int>(chain.outputs.size()));
    if (!update_layout(memo, chain, context, tape != nullptr)) {
      if (tape != nullptr) tape->play(context.device());
      return run_one_by_one(chain, kernels, context);
    }
    if (tape == nullptr || !run_later(memo, context, *tape)) {
      run_now(held<RowLayout>(memo), context);
    }
  };
}

// The members' values that something else uses.
std::vector<Output> outputs_of(const std::vector<Node*>& members, Uses& uses) {
  Uses inner_uses;
  for (const Node* member : members) {
    for (const Output input : member->inputs) ++inner_uses[input];
  }
  std::vector<Output> outputs;
  for (Node* member : members) {
    for (int i = 0; i < member->output_count(); ++i) {
      const Output value = member->output(i);
      if (uses[value] > inner_uses[value]) outputs.push_back(value);
    }
  }
  return outputs;
}

Node* add_fused(GraphState& state, const std::vector<Node*>& members,
                const std::vector<Output>& outputs) {
  const auto chain = std::make_shared<const Chain>(members, outputs);
  Node* fused = state.add_node(
      kFused, chain->inputs, {{"chain", std::shared_ptr<const void>(chain)}}, members.back()->name);
  for (const Output output : outputs) fused->outputs.push_back(output.type());
  // A plan never clears a scalar's slot, so this one keeps the layout from each call to the next.
  fused->outputs.emplace_back(uint8, Shape());
  return fused;
}

}  // namespace

const OpDef kFused = {.name = "Fused", .bind = bind_fused};

const Chain& chain_of(const Node& fused) {
  return *static_cast<const Chain*>(fused.attr<std::shared_ptr<const void>>("chain").get());
}

void fuse_groups(Graph& program, const std::vector<std::vector<Node*>>& groups) {
  if (groups.empty()) return;
  absl::flat_hash_map<const Node*, const std::vector<Node*>*> ending_at;
  absl::flat_hash_set<const Node*> members;
  for (const std::vector<Node*>& group : groups) {
    ending_at[group.back()] = &group;
    members.insert(group.begin(), group.end());
  }
  Uses uses = count_uses(program);
  Rewriter rewriter(program);
  rewriter.walk([&](Node& node) {
    const auto found = ending_at.find(&node);
    if (found == ending_at.end()) return;
    const std::vector<Output> outputs = outputs_of(*found->second, uses);
    Node* fused = add_fused(Access::state(program), *found->second, outputs);
    for (int i = 0; i < std::ssize(outputs); ++i) rewriter.replace(outputs[i], fused->output(i));
  });
  const auto is_gone = [&](const Node* node) { return members.contains(node); };
  for (Block& block : Access::state(program).blocks) {
    block.hoisted -= static_cast<int>(
        std::count_if(block.nodes.begin(), block.nodes.begin() + block.hoisted, is_gone));
    std::erase_if(block.nodes, is_gone);
  }
}

}  // namespace runnel::internal
