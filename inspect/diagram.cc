#include "runnel/inspect/diagram.h"

#include "runnel/control_flow/structure.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/state/variable_ops.h"

namespace runnel::internal {
namespace {

std::string relative(const std::string& name, const std::string& scope) {
  return name.starts_with(scope) ? name.substr(scope.size()) : name;
}

// The name up to its slash number `depth`, counted from 0.
std::string folded(const std::string& name, int depth) {
  size_t end = name.find('/');
  for (int i = 0; i < depth && end != std::string::npos; ++i) end = name.find('/', end + 1);
  return name.substr(0, end);
}

bool is_variable_read(const Node& node) {
  return node.op == &kReadVariable && node.input_count() == 1;
}

// The scope that holds all of an owner's nodes, with its last slash. Imported owners, and those of
// gradients, may have a name outside it.
std::string inner_scope(const Node& owner) {
  std::string scope = owner.name + '/';
  for (const Block* block : owner.blocks) {
    for (const Node* node : block->nodes) {
      if (node->op == &kParameter || node->op == &kConst ||
          node->gradient_of != owner.gradient_of) {
        continue;
      }
      while (!node->name.starts_with(scope)) {
        scope.pop_back();
        scope.resize(scope.rfind('/') + 1);
      }
    }
  }
  return scope;
}

}  // namespace

Diagram::Diagram(const Block& top, std::vector<bool> is_drawn, int scope_depth)
    : is_drawn_(std::move(is_drawn)), scope_depth_(scope_depth) {
  place(top.nodes, "", top_);
  for (const Box& box : boxes_) {
    for (Node* node : box.nodes) connect(*node);
  }
}

int Diagram::box_of(const Node& node) const {
  if (is_variable_read(node)) return box_of(*node.inputs[0].node);
  const auto found = box_of_.find(&node);
  return found != box_of_.end() ? found->second : -1;
}

std::set<int> Diagram::makers_of(Output value) const {
  std::set<int> makers;
  absl::flat_hash_set<Output> seen = {value};
  for (std::vector<Output> pending = {value}; !pending.empty();) {
    const Output next = pending.back();
    pending.pop_back();
    if (next.node->blocks.empty()) {
      makers.insert(box_of(*next.node));
      continue;
    }
    for (const Output source : next.node->op->sources(next)) {
      if (seen.insert(source).second) pending.push_back(source);
    }
  }
  makers.erase(-1);
  // A loop's count, or a choice between constants, comes from the owner itself.
  if (makers.empty() && box_of(*value.node) >= 0) makers.insert(box_of(*value.node));
  return makers;
}

int Diagram::add_box(const std::string& name, Cluster& cluster) {
  boxes_.push_back({name, {}});
  return cluster.boxes.emplace_back(static_cast<int>(boxes_.size()) - 1);
}

void Diagram::place(const std::vector<Node*>& nodes, const std::string& scope, Cluster& cluster) {
  absl::flat_hash_map<std::string, int> scopes;
  for (Node* node : nodes) {
    if (!is_drawn_[node->id] || is_variable_read(*node)) continue;
    if (!node->blocks.empty()) {
      cluster.clusters.push_back(place_owner(*node, scope));
      // One box for what comes before a loop and after it would look like a cycle.
      absl::erase_if(scopes, [&](const auto& entry) {
        return relative(node->name, scope).starts_with(entry.first + '/');
      });
      continue;
    }
    const std::string name = relative(node->name, scope);
    int box = 0;
    if (node->op == &kParameter || node->op == &kPlaceholder) {
      box = add_box(name, cluster);
    } else {
      const auto [found, is_new] = scopes.try_emplace(folded(name, scope_depth_));
      if (is_new) found->second = add_box(found->first, cluster);
      box = found->second;
    }
    boxes_[box].nodes.push_back(node);
    box_of_[node] = box;
  }
  for (const int box : cluster.boxes) {
    if (boxes_[box].nodes.size() == 1) {
      boxes_[box].name = relative(boxes_[box].nodes[0]->name, scope);
    }
  }
}

Diagram::Cluster Diagram::place_owner(Node& owner, const std::string& outer_scope) {
  const std::string scope = inner_scope(owner);
  Cluster cluster = {relative(owner.name, outer_scope), {}, {}};
  if (owner.op == &kWhile) {
    std::vector<Node*> nodes = owner.blocks[0]->nodes;
    nodes.insert(nodes.end(), owner.blocks[1]->nodes.begin(), owner.blocks[1]->nodes.end());
    place(nodes, scope, cluster);
  } else {
    cluster.clusters = {{"if true", {}, {}}, {"if false", {}, {}}};
    for (const int i : {0, 1}) place(owner.blocks[i]->nodes, scope, cluster.clusters[i]);
  }
  // The owner's own box takes the condition.
  box_of_[&owner] = add_box(std::string(owner.op->name), cluster);
  boxes_.back().nodes.push_back(&owner);
  return cluster;
}

void Diagram::connect(Node& node) {
  if (node.op == &kParameter) {
    const std::vector<Output> sources = node.op->sources(node.output());
    for (size_t i = 0; i < sources.size(); ++i) connect({&node, sources[i], i == 1});
  } else if (node.op == &kWhile) {
    connect({&node, node.blocks[0]->results[0]});
  } else {
    for (int i = 0; i < own_input_count(node); ++i) connect({&node, node.inputs[i]});
  }
  for (const Node* before : node.control_inputs) {
    const int from = box_of(*before);
    if (from >= 0 && from != box_of(node)) arrows_[{from, box_of(node)}].push_back({&node, {}});
  }
}

void Diagram::connect(const Use& use) {
  const int to = box_of(*use.user);
  for (const int from : makers_of(use.value)) {
    if (from != to) arrows_[{from, to}].push_back(use);
  }
}

}  // namespace runnel::internal
