#include "runnel/runtime/verifier.h"

#include <algorithm>

#include "runnel/control_flow/structure.h"
#include "runnel/ops/array/basic_ops.h"

namespace runnel::internal {
namespace {

bool agree(const Type& a, const Type& b) {
  // Reads check the shapes of an array's elements, so those may differ.
  return a.dtype == b.dtype && a.array_depth == b.array_depth &&
         (a.array_depth > 0 || a.shape.compatible_with(b.shape));
}

class Verifier {
 public:
  explicit Verifier(std::string_view after) : after_(after) {}

  void check(const Block& block) {
    for (size_t i = 0; i < block.nodes.size(); ++i) {
      const Node& node = *block.nodes[i];
      require(node.block == &block, node, "is listed in a block that is not its own");
      for (const Output input : node.inputs) check_use(input, node, block);
      for (const Node* before : node.control_inputs) {
        require(done_.contains(before), node, "waits for a node that runs later");
      }
      check_types(node);
      check_timing(node, i + 1 < block.nodes.size() ? block.nodes[i + 1] : nullptr);
      require(node.effect >= node.op->effect, node, "has less effect than its op");
      if (!node.blocks.empty()) check_owner(node);
      require(done_.insert(&node).second, node, "is listed twice");
    }
    for (const Output result : block.results) check_use(result, *result.node, block);
    for (const Block::Saved& saved : block.saved) check_use(saved.value, *block.owner, block);
    for (const Node* target : block.targets) {
      require(done_.contains(target), *target, "is a target, but does not run");
    }
  }

 private:
  void require(bool holds, const Node& node, std::string_view fault) const {
    if (holds) return;
    fail_with(absl::StatusCode::kInternal, "After ", after_, ", ", node.label(), " ", fault, ".");
  }

  void check_use(Output value, const Node& user, const Block& block) const {
    require(done_.contains(value.node), user, "uses a value before it is computed");
    require(value.index < value.node->output_count(), user, "uses an output that does not exist");
    require(value.node->block->encloses(&block), user, "uses a value outside its scope");
    for (const Block* inner = &block; inner != value.node->block; inner = inner->parent) {
      if (inner->owner == value.node->block->owner) continue;
      const std::vector<Output>& captures = inner->owner->inputs;
      require(std::find(captures.begin(), captures.end(), value) != captures.end(), *inner->owner,
              "does not capture a value that its blocks use");
    }
  }

  void check_types(const Node& node) const {
    if (node.op->infer == nullptr) return;
    Types inferred;
    try {
      inferred = node.op->infer(node);
    } catch (const Error&) {
      return;  // Folding can reveal a mistake of the user's, which is for the run to report.
    }
    require(std::equal(inferred.begin(), inferred.end(), node.outputs.begin(), node.outputs.end(),
                       agree),
            node, "has types that its inputs do not give");
  }

  void check_timing(const Node& node, const Node* next) const {
    const Node* owner = node.block->owner;
    if (node.timing == Timing::first_iteration) {
      require(owner != nullptr && owner->op == &kWhile && node.block == owner->blocks[1] &&
                  node.effect <= Effect::reads,
              node, "is hoisted, but has an effect or is not in a loop's body");
      for (const Output input : node.inputs) {
        const Node& source = *input.node;
        require(source.block->owner != owner || source.op == &kConst ||
                    source.timing == Timing::first_iteration,
                node, "is hoisted, but an input of it changes");
      }
    } else if (node.timing == Timing::with_next && node.op != &kWhile) {
      require(next != nullptr && node.effect == Effect::pure && next->effect == Effect::pure &&
                  next->blocks.empty(),
              node, "cannot be fused with the next node");
    } else if (node.timing == Timing::with_next) {
      const auto is_result = [&node](Output input) { return input.node == &node; };
      require(next != nullptr && next->op == &kWhile &&
                  std::max(node.effect, next->effect) < Effect::writes &&
                  std::none_of(next->inputs.begin(), next->inputs.end(), is_result),
              node, "cannot run at the same time as the next node");
    }
  }

  void check_owner(const Node& owner) {
    for (const Block* block : owner.blocks) {
      require(block->owner == &owner, owner, "has a block with another owner");
      check(*block);
      for (const Node* inner : block->nodes) {
        require(owner.effect >= inner->effect, owner, "has less effect than a node inside it");
      }
      if (owner.op == &kWhile && block == owner.blocks[0]) continue;
      for (size_t i = 0; i < block->results.size(); ++i) {
        const Type& result = block->results[i].type();
        require(result.dtype == owner.outputs[i].dtype &&
                    result.array_depth == owner.outputs[i].array_depth,
                owner, "has an output of another type than its block's result");
      }
    }
  }

  std::string_view after_;
  absl::flat_hash_set<const Node*> done_;
};

}  // namespace

void verify(const Graph& program, std::string_view after) {
  Verifier(after).check(*Access::state(program).root);
}

}  // namespace runnel::internal
