#include "runnel/runtime/liveness.h"

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"

namespace runnel::internal {

Liveness::Liveness(const Graph& graph, const Request& request)
    : is_live_(Access::state(graph).nodes.size()) {
  for (const Request::Fed& fed : request.feeds) fed_.insert(fed.value);
  for (const Output fetch : request.fetches) need(fetch);
  for (const Node* target : request.targets) need(target);
  size_t visited = 0;
  while (visited < nodes_.size() || !pending_.empty()) {
    if (pending_.empty()) {
      visit(*nodes_[visited++]);
      continue;
    }
    const Output output = pending_.back();
    pending_.pop_back();
    for (const Output source : output.node->op->sources(output)) need(source);
  }
}

void Liveness::need(Output value) {
  if (fed_.contains(value)) return;
  need(value.node);
  if (value.node->op->sources != nullptr && outputs_.insert(value).second) {
    pending_.push_back(value);
  }
}

void Liveness::need(const Node* node) {
  if (is_live_[node->id]) return;
  is_live_[node->id] = true;
  nodes_.push_back(node);
}

void Liveness::visit(const Node& node) {
  for (Node* before : node.control_inputs) {
    // Feeding a node's only output stands in for running it.
    if (before->output_count() != 1 || !fed_.contains(before->output())) need(before);
  }
  for (const Block* block : node.blocks) {
    for (const Node* target : block->targets) need(target);
  }
  if (node.op == &kWhile) {
    need(node.blocks[0]->results[0]);
  } else {
    for (int i = 0; i < own_input_count(node); ++i) need(node.inputs[i]);
  }
}

}  // namespace runnel::internal
