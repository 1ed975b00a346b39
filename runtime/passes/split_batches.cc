// Lets threads take their own rows of a batch through a loop. The loop itself still runs on one
// thread, but leaves its products, and all that is computed from them, to a RowTape. That works if
// every node that is given such a pending value either works row by row or never reads it.
#include "absl/container/flat_hash_set.h"
#include "runnel/control_flow/array_ops.h"
#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/core/held.h"
#include "runnel/kernels/dense/array.h"
#include "runnel/kernels/dense/product_sum.h"
#include "runnel/kernels/simd/gemm.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/support/op_lists.h"
#include "runnel/runtime/fusion/fused_op.h"
#include "runnel/runtime/fusion/row_tape.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/plan_ops.h"
#include "runnel/runtime/passes/rewriter.h"
#include "runnel/runtime/plan.h"

namespace runnel::internal {
namespace {

using kernels::ProductSum;
static_assert(RowTape::kMostParts <= ProductSum::kMostParts);

RowTape& tape_of(const KernelContext& context) {
  return held<RowTape>(context.input(context.input_count() - 1));
}

void start_tape(KernelContext& context) {
  context.output() = make_held<RowTape>(context.device(), Access::allocator(context.device()));
}

void play_tape(KernelContext& context) { tape_of(context).play(context.device()); }

void record_product(KernelContext& context) {
  const auto& sum = held<ProductSum>(context.input(0));
  const Tensor& b = context.input(2);
  sum.check(context.input(1), b);
  const auto work = [](const Device& device, std::byte* const* tensors, const RowTape::Part& part) {
    auto& target = *reinterpret_cast<ProductSum*>(tensors[0]);
    target.add(device, part.index, tensors[1], tensors[2], part.first, part.last);
  };
  RowTape& tape = tape_of(context);
  const int64_t cost_of_row = sum.size() / kernels::kProductsInUnitCost + b.dim(1);
  if (!tape.record(context.device(), work, b.dim(0), cost_of_row)) {
    return kAddProduct.compute(context);
  }
  for (int i = 0; i < 3; ++i) tape.keep(context.input(i));
  context.output() = context.take(0);
}

// Adding to an element reads it. Setting a missing one does not.
void accumulate_after_tape(KernelContext& context) {
  if (kernels::Array::of(context.input(0)).find(index_at(context.input(1), 0)) != nullptr) {
    play_tape(context);
  }
  kArrayAccumulate.compute(context);
}

const OpDef kStartTape = {.name = "StartRowTape", .infer = infer_handle, .compute = start_tape};
const OpDef kPlayTape = {.name = "PlayRowTape", .compute = play_tape};
const OpDef kRecordedProduct = {.name = "MatMul", .compute = record_product};
const OpDef kAccumulateAfterTape = {.name = "TensorArrayAccumulate",
                                    .compute = accumulate_after_tape};

// Whether it only hands its inputs on, with the same rows in the same places.
bool never_reads_elements(const Node& node) {
  if (node.op == &kArrayGet || node.op == &kArrayPut || node.op == &kArrayAccumulate) {
    return node.input(1).shape.rank() == 0;
  }
  return node.op == &kArrayClear || node.op == &kIdentity || node.op == &kEnsureShape ||
         is_op(node, "ExpandDims", shape_ops());
}

bool only_measures(const Node& node) {
  return node.op == &kArraySize || row_role(node) == RowRole::measure;
}

bool multiplies_enough_rows(const Node& node) {
  if (node.op == &kFused) {
    const std::vector<Chain::Link>& links = chain_of(node).links;
    return std::any_of(links.begin(), links.end(),
                       [](const Chain::Link& link) { return multiplies_enough_rows(*link.node); });
  }
  return row_role(node) == RowRole::product && is_fusable(node) &&
         (node.outputs[0].shape[0] == unknown || node.outputs[0].shape[0] >= RowTape::kFewestRows);
}

// Whether this input is read only by rows, when it is pending.
bool takes_by_rows(const Node& node, int input) {
  if (node.op == &kAddProduct) return true;
  if (node.op != &kFused) return is_fusable(node) && holds_rows(node, input);
  const std::vector<Chain::Link>& links = chain_of(node).links;
  return std::none_of(links.begin(), links.end(), [&](const Chain::Link& link) {
    return link.role == RowRole::product && link.inputs[1].slot == input;
  });
}

// The nodes of the loop that make or take pending values; none if one of them must not.
std::vector<Node*> nodes_on_tape(const Node& loop) {
  const Block& head = *loop.blocks[0];
  const Block& body = *loop.blocks[1];
  absl::flat_hash_map<Output, std::vector<std::pair<Node*, int>>> users;
  std::vector<Node*> found;
  for (const Block* block : loop.blocks) {
    for (int position = 0; position < std::ssize(block->nodes); ++position) {
      Node* node = block->nodes[position];
      if (!node->blocks.empty()) return {};
      for (int i = 0; i < node->input_count(); ++i) users[node->inputs[i]].emplace_back(node, i);
      if (block == &body && position >= body.hoisted && multiplies_enough_rows(*node)) {
        found.push_back(node);
      }
    }
  }
  for (int i = 0; i < variable_count(loop); ++i) {
    users[body.results[i]].emplace_back(head.parameters[i].node, -1);
  }
  absl::flat_hash_set<const Node*> seen(found.begin(), found.end());
  for (size_t next = 0; next < found.size(); ++next) {
    for (int i = 0; i < found[next]->output_count(); ++i) {
      const Output value = found[next]->output(i);
      if (is_index(value.type().dtype)) continue;  // A chain gives its shapes at once.
      if (value == head.results[0]) return {};
      for (const auto& [user, input] : users[value]) {
        if (only_measures(*user)) continue;
        if (input >= 0 && !never_reads_elements(*user) && !takes_by_rows(*user, input)) return {};
        if (seen.insert(user).second) found.push_back(user);
      }
    }
  }
  return found;
}

// Loops that run side by side have the threads already.
std::vector<Node*> lone_loops(const Block& top) {
  std::vector<Node*> loops;
  bool is_beside_last = false;
  for (Node* node : top.nodes) {
    const bool is_beside_next = node->find_attr<bool>(kBesideNext) != nullptr;
    if (node->op == &kWhile && !is_beside_last && !is_beside_next) loops.push_back(node);
    is_beside_last = is_beside_next;
  }
  return loops;
}

void give_tape(const std::vector<Node*>& nodes, Output tape) {
  for (Node* node : nodes) {
    if (node->op == &kAddProduct) {
      node->op = &kRecordedProduct;
    } else if (node->op == &kArrayAccumulate) {
      node->op = &kAccumulateAfterTape;
    } else if (node->op != &kFused) {
      continue;
    }
    node->inputs.push_back(tape);
  }
}

}  // namespace

void split_batches(Graph& program) {
  absl::flat_hash_set<const Node*> taped_loops;
  std::vector<std::vector<Node*>> chains_of_one;
  for (const Node* loop : lone_loops(*Access::state(program).root)) {
    for (Node* node : nodes_on_tape(*loop)) {
      taped_loops.insert(loop);
      if (is_fusable(*node)) chains_of_one.push_back({node});
    }
  }
  if (taped_loops.empty()) return;
  fuse_groups(program, chains_of_one);

  Rewriter rewriter(program);
  rewriter.walk([&](Node& node) {
    if (!taped_loops.contains(&node)) return;
    const Output tape = Access::state(program).add_node(kStartTape, {})->output();
    give_tape(nodes_on_tape(node), tape);  // Found again, as fusing has replaced some of them.
    rewriter.add_after(kPlayTape, {tape});
  });
}

}  // namespace runnel::internal
