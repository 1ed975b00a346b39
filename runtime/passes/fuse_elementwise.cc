#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_set.h"
#include "runnel/core/access.h"
#include "runnel/runtime/fusion/fused_op.h"
#include "runnel/runtime/passes/passes.h"

namespace runnel::internal {
namespace {

// A chain runs where its last member stood. So it can grow only while it is open: while nothing
// outside it has used one of its values, and nothing has been written.
struct Group {
  std::vector<Node*> members;
  int size = 0;  // As kMostFusedValues counts it.
  int64_t weight_bytes = 0;
  int epoch = 0;
};

class Grouper {
 public:
  void add(Node& node) {
    if (node.effect == Effect::writes) close_all();
    const bool fusable = is_fusable(node);
    const bool measures = fusable && row_role(node) == RowRole::measure;
    for (int i = 0; i < node.input_count(); ++i) {
      const Output input = node.inputs[i];
      const bool can_join =
          fusable && holds_rows(node, i) && row_role(*input.node) != RowRole::measure &&
          (measures || may_have_all_rows(input.type().shape, node.outputs[0].shape));
      if (Group* group = open_group(*input.node); group != nullptr && !can_join) group->epoch = -1;
    }
    if (!fusable) return;
    Group& joined = groups_.emplace_back(
        Group{{}, node.input_count() + node.output_count(), weight_bytes(node), epoch_});
    for (const Output input : node.inputs) {
      Group* group = open_group(*input.node);
      if (group == nullptr || group == &joined) continue;
      group->epoch = -1;
      if (group->size + joined.size > kMostFusedValues ||
          group->weight_bytes + joined.weight_bytes > kMostFusedWeightBytes) {
        continue;
      }
      joined.size += group->size;
      joined.weight_bytes += group->weight_bytes;
      for (Node* member : std::exchange(group->members, {})) enter(*member, joined);
    }
    enter(node, joined);
  }

  void close_all() { ++epoch_; }
  const std::deque<Group>& groups() const { return groups_; }

 private:
  Group* open_group(const Node& node) const {
    const auto found = group_of_.find(&node);
    return found != group_of_.end() && found->second->epoch == epoch_ ? found->second : nullptr;
  }

  void enter(Node& node, Group& group) {
    group.members.push_back(&node);
    group_of_[&node] = &group;
  }

  std::deque<Group> groups_;
  absl::flat_hash_map<const Node*, Group*> group_of_;
  int epoch_ = 0;
};

// Gradients ask for shapes long after their values were made. Taking each at once lets the value go
// early, or never be stored at all.
void measure_early(Block& block) {
  const auto begin = block.nodes.begin() + block.hoisted;
  const absl::flat_hash_set<const Node*> here(begin, block.nodes.end());
  absl::flat_hash_map<const Node*, std::vector<Node*>> followers;
  std::vector<Node*> others;
  for (Node* node : std::span(begin, block.nodes.end())) {
    const Node* source = row_role(*node) == RowRole::measure ? node->inputs[0].node : nullptr;
    const bool moves =
        here.contains(source) && source->blocks.empty() && row_role(*source) != RowRole::measure;
    (moves ? followers[source] : others).push_back(node);
  }
  block.nodes.resize(block.hoisted);
  for (Node* node : others) {
    block.nodes.push_back(node);
    if (const auto found = followers.find(node); found != followers.end()) {
      block.nodes.insert(block.nodes.end(), found->second.begin(), found->second.end());
    }
  }
}

bool is_worth_fusing(const Group& group) {
  const auto count = [&](RowRole role) {
    return std::count_if(group.members.begin(), group.members.end(),
                         [role](const Node* node) { return row_role(*node) == role; });
  };
  return count(RowRole::map) + count(RowRole::sum) > 0 &&
         std::ssize(group.members) - count(RowRole::measure) > 1;
}

}  // namespace

void fuse_elementwise(Graph& program) {
  Grouper grouper;
  for (Block& block : Access::state(program).blocks) {
    measure_early(block);
    for (int i = 0; i < std::ssize(block.nodes); ++i) {
      if (i == 0 || i == block.hoisted) grouper.close_all();
      grouper.add(*block.nodes[i]);
    }
  }
  std::vector<std::vector<Node*>> chains;
  for (const Group& group : grouper.groups()) {
    if (is_worth_fusing(group)) chains.push_back(group.members);
  }
  fuse_groups(program, chains);
}

}  // namespace runnel::internal
