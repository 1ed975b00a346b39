#include "runnel/ops/autodiff/activity.h"

#include <algorithm>

#include "runnel/core/op.h"
#include "runnel/ops/array/unsupported.h"

namespace runnel::internal {
namespace {

using Users = absl::flat_hash_map<Output, std::vector<Output>>;

// Every float value that a `y` depends on, with those computed from it on the way there.
Users trace_back(const std::vector<Output>& ys) {
  Users users;
  std::vector<Output> pending;
  const auto reach = [&](Output value) -> std::vector<Output>& {
    const auto [entry, is_new] = users.try_emplace(value);
    if (is_new) pending.push_back(value);
    return entry->second;
  };
  for (const Output y : ys) reach(y);
  while (!pending.empty()) {
    const Output value = pending.back();
    pending.pop_back();
    const OpDef& op = *value.node->op;
    if (op.gradient == no_gradient) continue;
    for (const Output source : op.sources != nullptr ? op.sources(value) : value.node->inputs) {
      if (is_float(source.type().dtype)) reach(source).push_back(value);
    }
  }
  return users;
}

}  // namespace

Activity::Activity(const std::vector<Output>& ys, const std::vector<Output>& xs) {
  const Users users = trace_back(ys);
  absl::flat_hash_set<const Node*> listed;
  std::vector<const Node*> between;
  for (std::vector<Output> pending = xs; !pending.empty();) {
    const Output value = pending.back();
    pending.pop_back();
    const auto found = users.find(value);
    if (found == users.end() || !active_.insert(value).second) continue;
    if (listed.insert(value.node).second) nodes_[value.node->block].push_back(value.node);
    for (const Output user : found->second) {
      pending.push_back(user);
      between.push_back(user.node);
    }
  }
  require_supported(between);
}

std::vector<Node*> Activity::nodes_of(const Block& block) const {
  const auto found = nodes_.find(&block);
  if (found == nodes_.end()) return {};
  std::vector<Node*> nodes = found->second;
  std::sort(nodes.begin(), nodes.end(), [](const Node* a, const Node* b) { return a->id > b->id; });
  return nodes;
}

}  // namespace runnel::internal
