#include "runnel/inspect/audit/phases.h"

#include <algorithm>

namespace runnel::internal {
namespace {

bool is_gradient(const Node& node) {
  return node.gradient_of != nullptr || find_gradient_scope(node.name) != std::string_view::npos;
}

}  // namespace

size_t find_scope(std::string_view name, std::string_view wanted) {
  for (size_t start = 0, end; (end = name.find('/', start)) != name.npos; start = end + 1) {
    const std::string_view scope = name.substr(start, end - start);
    if (scope.substr(0, scope.find_last_not_of("_0123456789") + 1) == wanted) return start;
  }
  return name.npos;
}

size_t find_gradient_scope(std::string_view name) {
  return std::min(find_scope(name, "gradients"), find_scope(name, "gradient_tape"));
}

Phases::Phases(const Graph& graph, const Request& request) : live_(graph, request) {
  const std::deque<Node>& nodes = Access::state(graph).nodes;
  is_fed_ = follows_gradient_ = is_read_ = std::vector<bool>(nodes.size());
  for (const Request::Fed& fed : request.feeds) is_fed_[fed.value.node->id] = true;
  for (const Node& node : nodes) {
    by_name_[node.name] = &node;
    last_in_scope_[node.name.substr(0, node.name.rfind('/'))] = &node;
    // TensorFlow's forward loops fill lists that its gradients made.
    const auto follows = [&](Output input) {
      return follows_gradient(*input.node) && (node.blocks.empty() || !input.type().array_depth);
    };
    follows_gradient_[node.id] =
        is_gradient(node) || std::any_of(node.inputs.begin(), node.inputs.end(), follows);
    has_gradients_ |= live_.contains(node) && is_gradient(node);
    has_own_gradients_ |= live_.contains(node) && node.gradient_of != nullptr;
  }

  for (const Output fetch : request.fetches) is_read_[fetch.node->id] = true;
  for (size_t id = nodes.size(); id-- > 0;) {
    const Node& node = nodes[id];
    const bool is_forward = is_read_[id] && !follows_gradient(node);
    if (!live_.contains(node) || !(is_forward || is_gradient(node))) continue;
    for (const Output input : node.inputs) is_read_[input.node->id] = true;
    for (const Block* block : node.blocks) {
      for (const Node* inner : block->nodes) is_read_[inner->id] = inner->effect != Effect::writes;
    }
  }
}

Phases::Phase Phases::of(const Node& node) const {
  if (is_gradient(node)) return Phase::gradient;
  if (follows_gradient(node) || node.effect == Effect::writes) return Phase::update;
  // What only an update reads is a part of it, such as the decay of Adam's moments.
  return is_read_[node.id] || !has_gradients_ || !live_.contains(node) ? Phase::forward
                                                                       : Phase::update;
}

const Node& Phases::user_op(const Node& node) const {
  if (node.gradient_of != nullptr) return user_op(*node.gradient_of);
  // "OUTER/gradients/NAME_grad/..." belongs to NAME or, in a function, to OUTER/NAME.
  const std::string_view name = node.name;
  const size_t scope = find_gradient_scope(name);
  const size_t end = name.rfind("_grad/");
  if (scope == name.npos || end == name.npos || end <= name.find('/', scope)) return node;
  const size_t start = name.find('/', scope) + 1;
  const std::string_view own = name.substr(start, end - start);
  for (const std::string& wanted : {to_string(name.substr(0, scope), own), std::string(own)}) {
    if (const Node* forward = find(wanted)) return *forward;
    // Loading built that op from others.
    if (last_in_scope_.contains(wanted)) return *last_in_scope_.at(wanted);
  }
  return node;
}

const Node* Phases::find(std::string_view name) const {
  const auto found = by_name_.find(std::string(name));
  return found != by_name_.end() ? found->second : nullptr;
}

}  // namespace runnel::internal
