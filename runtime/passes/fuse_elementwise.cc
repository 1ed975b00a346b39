// Finds chains of ops that work row by row, and puts each chain's nodes next to each other.
#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_set.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/runtime/passes/passes.h"

namespace runnel::internal {
namespace {

constexpr size_t kMostMembers = 64;

bool measures(const Node& node) { return role_of(node) == Role::shape; }

bool reshapes(const Node& node) {
  const Role role = role_of(node);
  return role == Role::reshape || role == Role::expand_dims || role == Role::squeeze;
}

bool computes(const Node& node) {
  const Role role = role_of(node);
  const bool is_on_last_axis = role == Role::maximum && node.input(1).value.size() == 1 &&
                               spares_first_axes(node.input(1).value, node.input(0).shape.rank(),
                                                 node.input(0).shape.rank() - 1);
  return as_elementwise(node) != nullptr || role == Role::add_n || role == Role::sum ||
         role == Role::mean || role == Role::softmax || role == Role::log_softmax ||
         is_on_last_axis;
}

// Integer results stay out, as their ops can fail.
bool is_fusable(const Node& node) {
  if (node.timing != Timing::in_order || node.outputs.empty() || node.inputs.size() > kMostMembers)
    return false;
  if (measures(node)) return true;
  const Type& result = node.outputs[0];
  const auto is_text = [](Output input) { return input.type().dtype == string; };
  if (result.shape.rank() == 0 || !(is_float(result.dtype) || result.dtype == boolean) ||
      std::any_of(node.inputs.begin(), node.inputs.end(), is_text)) {
    return false;
  }
  // Where shapes are unknown, these two most likely work by rows too.
  if (as_elementwise(node) != nullptr) return true;
  const Role role = role_of(node);
  if (role == Role::sum_to_shape && result.shape.rank() == node.input(0).shape.rank() &&
      (!result.shape.has_rank() || result.shape[0] == unknown)) {
    return true;
  }
  const bool moves = role == Role::split || role == Role::split_sizes || role == Role::concat ||
                     role == Role::broadcast || role == Role::sum_to_shape || reshapes(node);
  return (moves || computes(node)) && row_inputs(node);
}

// Whether a node can be in one chain with the node that gives its input `i`.
bool can_join(const Node& node, int i) {
  if (measures(node) || measures(*node.inputs[i].node)) return true;
  const RowInputs rows = row_inputs(node);
  return !rows || std::find(rows->begin(), rows->end(), i) != rows->end();
}

// A chain runs where its last member stood. So it can grow only while it is open: while nothing
// outside it has used one of its values, and nothing has been written.
struct Chain {
  std::vector<Node*> members;
  int epoch = 0;
};

class ChainFinder {
 public:
  void add(Node& node) {
    if (node.effect == Effect::writes) ++epoch_;
    bool fusable = is_fusable(node);
    // By itself, a reshape copies nothing.
    if (reshapes(node) && open_chain(*node.inputs[0].node) == nullptr) fusable = false;
    for (const Node* before : node.control_inputs) close(*before);
    for (int i = 0; i < node.input_count(); ++i) {
      if (!fusable || !can_join(node, i)) close(*node.inputs[i].node);
    }
    if (!fusable) return;
    Chain& joined = chains_.emplace_back(Chain{{}, epoch_});
    for (const Output input : node.inputs) {
      Chain* chain = open_chain(*input.node);
      if (chain == nullptr || chain == &joined) continue;
      chain->epoch = -1;
      if (chain->members.size() + joined.members.size() >= kMostMembers) continue;
      for (Node* member : std::exchange(chain->members, {})) enter(*member, joined);
    }
    enter(node, joined);
  }

  /// The node's chain, or null if it is in none that is worth fusing.
  const Chain* chain_of(const Node& node) const {
    const auto found = chain_of_.find(&node);
    if (found == chain_of_.end()) return nullptr;
    const std::vector<Node*>& members = found->second->members;
    const auto count = [&](auto test) {
      return std::count_if(members.begin(), members.end(),
                           [&](const Node* member) { return test(*member); });
    };
    const bool saves_a_pass =
        count(computes) > 0 && std::ssize(members) - count(measures) - count(reshapes) > 1;
    return saves_a_pass ? found->second : nullptr;
  }

 private:
  Chain* open_chain(const Node& node) const {
    const auto found = chain_of_.find(&node);
    return found != chain_of_.end() && found->second->epoch == epoch_ ? found->second : nullptr;
  }

  void close(const Node& node) {
    if (Chain* chain = open_chain(node)) chain->epoch = -1;
  }

  void enter(Node& node, Chain& chain) {
    chain.members.push_back(&node);
    chain_of_[&node] = &chain;
  }

  std::deque<Chain> chains_;
  absl::flat_hash_map<const Node*, Chain*> chain_of_;
  int epoch_ = 0;
};

// Gradients ask for shapes long after their values were made. Taking each at once lets the value go
// early, or never be stored at all.
void measure_early(Block& block) {
  absl::flat_hash_map<const Node*, std::vector<Node*>> followers;
  std::vector<Node*> others;
  for (Node* node : block.nodes) {
    const Node* source =
        measures(*node) && node->control_inputs.empty() ? node->inputs[0].node : nullptr;
    const bool moves = source != nullptr && source->block == &block && source->blocks.empty() &&
                       !measures(*source);
    (moves ? followers[source] : others).push_back(node);
  }
  block.nodes.clear();
  for (Node* node : others) {
    block.nodes.push_back(node);
    if (const auto found = followers.find(node); found != followers.end()) {
      block.nodes.insert(block.nodes.end(), found->second.begin(), found->second.end());
    }
  }
}

bool fuse_block(Block& block) {
  measure_early(block);
  ChainFinder finder;
  for (Node* node : block.nodes) finder.add(*node);
  bool has_fused = false;
  for (Node* node : std::exchange(block.nodes, {})) {
    const Chain* chain = finder.chain_of(*node);
    if (chain == nullptr) block.nodes.push_back(node);
    if (chain == nullptr || node != chain->members.back()) continue;
    for (Node* member : chain->members) {
      if (member != node) member->timing = Timing::with_next;
      block.nodes.push_back(member);
    }
    has_fused = true;
  }
  return has_fused;
}

}  // namespace

bool fuse_elementwise(Graph& program, const Planning& /*planning*/) {
  bool has_fused = false;
  for (Block& block : Access::state(program).blocks) has_fused |= fuse_block(block);
  return has_fused;
}

}  // namespace runnel::internal
