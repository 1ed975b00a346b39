#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_set.h"
#include "runnel/runtime/fused_op.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/passes/rewriter.h"

namespace runnel::internal {
namespace {

// Whether the operand may have all the rows of a result of this shape.
bool may_have_all_rows(const Shape& operand, const Shape& result) {
  if (operand.rank() == 0) return false;
  if (!operand.has_rank() || !result.has_rank()) return true;
  if (operand.rank() != result.rank()) return false;
  for (int axis = 0; axis + 1 < result.rank(); ++axis) {
    if (operand[axis] == 1 && result[axis] != 1) return false;
  }
  return true;
}

bool is_one_row(const Shape& shape) {
  return shape.rank() <= 1 ||
         std::all_of(shape.begin(), shape.end() - 1, [](int64_t n) { return n == 1; });
}

// Whether what is known of the node lets one pass compute it. Integer results stay out, as their
// ops can fail.
bool is_fusable(const Node& node) {
  const std::optional<RowRole> role = row_role(node);
  if (!role || node.input_count() + node.output_count() > kMostFusedValues) return false;
  if (*role == RowRole::measure) return true;
  const Type& result = node.outputs[0];
  if (result.shape.rank() == 0 || !(is_float(result.dtype) || result.dtype == boolean))
    return false;
  if (*role == RowRole::keep) {
    const Shape& summed = node.input(0).shape;
    return may_have_all_rows(result.shape, summed) &&
           (result.shape.dim(-1) != 1 || summed.dim(-1) == 1);
  }
  if (*role != RowRole::map) {
    const std::optional<int64_t> axis = node.input(axis_input(node)).as_index();
    return axis && (*axis == -1 ||
                    (result.shape.has_rank() ? *axis == result.shape.rank() - 1 : *axis > 0));
  }
  return std::all_of(node.inputs.begin(), node.inputs.end(), [&](Output input) {
    const Type& type = input.type();
    return type.dtype != string &&
           (is_one_row(type.shape) || may_have_all_rows(type.shape, result.shape));
  });
}

// A chain runs where its last member stood. So it can grow only while it is open: while nothing
// outside it has used one of its values, and nothing has been written.
struct Group {
  std::vector<Node*> members;
  int size = 0;  // As kMostFusedValues counts it.
  int epoch = 0;
};

class Grouper {
 public:
  void add(Node& node) {
    if (node.effect == Effect::writes) close_all();
    const bool fusable = is_fusable(node);
    const auto [first, last] = fusable ? row_operands(node) : std::pair(0, 0);
    const bool measures = fusable && row_role(node) == RowRole::measure;
    for (int i = 0; i < node.input_count(); ++i) {
      const Output input = node.inputs[i];
      const bool can_join =
          i >= first && i < last && row_role(*input.node) != RowRole::measure &&
          (measures || may_have_all_rows(input.type().shape, node.outputs[0].shape));
      if (Group* group = open_group(*input.node); group != nullptr && !can_join) group->epoch = -1;
    }
    if (!fusable) return;
    Group& joined =
        groups_.emplace_back(Group{{}, node.input_count() + node.output_count(), epoch_});
    for (const Output input : node.inputs) {
      Group* group = open_group(*input.node);
      if (group == nullptr || group == &joined) continue;
      group->epoch = -1;
      if (group->size + joined.size > kMostFusedValues) continue;
      joined.size += group->size;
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
  return count(RowRole::map) > 0 && std::ssize(group.members) - count(RowRole::measure) > 1;
}

// The members' values that something else uses.
std::vector<Output> outputs_of(const Group& group, absl::flat_hash_map<Output, int>& uses) {
  absl::flat_hash_map<Output, int> inner_uses;
  for (const Node* member : group.members) {
    for (const Output input : member->inputs) ++inner_uses[input];
  }
  std::vector<Output> outputs;
  for (Node* member : group.members) {
    for (int i = 0; i < member->output_count(); ++i) {
      if (uses[member->output(i)] > inner_uses[member->output(i)])
        outputs.push_back(member->output(i));
    }
  }
  return outputs;
}

}  // namespace

void fuse_elementwise(Graph& program) {
  GraphState& state = program.state();
  Grouper grouper;
  for (Block& block : state.blocks) {
    measure_early(block);
    for (int i = 0; i < std::ssize(block.nodes); ++i) {
      if (i == 0 || i == block.hoisted) grouper.close_all();
      grouper.add(*block.nodes[i]);
    }
  }
  absl::flat_hash_map<const Node*, const Group*> ending_at;
  absl::flat_hash_set<const Node*> fused_away;
  for (const Group& group : grouper.groups()) {
    if (!is_worth_fusing(group)) continue;
    ending_at[group.members.back()] = &group;
    fused_away.insert(group.members.begin(), group.members.end());
  }

  absl::flat_hash_map<Output, int> uses = count_uses(program);
  Rewriter rewriter(program);
  rewriter.walk([&](Node& node) {
    const auto found = ending_at.find(&node);
    if (found == ending_at.end()) return;
    const std::vector<Output> outputs = outputs_of(*found->second, uses);
    Node* fused = add_fused(state, found->second->members, outputs);
    for (int i = 0; i < std::ssize(outputs); ++i) rewriter.replace(outputs[i], fused->output(i));
  });
  const auto is_gone = [&](const Node* node) { return fused_away.contains(node); };
  for (Block& block : state.blocks) {
    block.hoisted -= static_cast<int>(
        std::count_if(block.nodes.begin(), block.nodes.begin() + block.hoisted, is_gone));
    std::erase_if(block.nodes, is_gone);
  }
}

}  // namespace runnel::internal
