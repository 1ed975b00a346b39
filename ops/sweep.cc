#include "runnel/ops/sweep.h"

#include <algorithm>

#include "runnel/core/graph_state.h"
#include "runnel/ops/array_gradients.h"
#include "runnel/ops/backward.h"
#include "runnel/ops/elementwise.h"
#include "runnel/ops/segments.h"
#include "runnel/ops/slices_math.h"

namespace runnel::internal {

Value zero_gradient(Output forward) {
  Graph& graph = *forward.node->graph;
  if (forward.type().array_depth > 0) return zero_gradient_array(graph, forward.type());
  return graph.zeros(shape_of(Value(forward)), forward.type().dtype);
}

Value& Sweep::sum_of(Output forward) {
  if (outer_sum_ && continued_.insert(forward).second) {
    const Value outer = outer_sum_(forward);
    terms_[forward].sum = outer;
  }
  return terms_[forward].sum;
}

void Sweep::add(Output forward, const Value& term) {
  if (!term || !activity_.contains(forward)) return;
  if (term.is_slices()) {
    std::vector<Value>& slices = terms_[forward].slices;
    if (slices.empty()) sliced_.push_back(forward);
    return slices.push_back(term);
  }
  Value& sum = sum_of(forward);
  if (!sum) {
    sum = term;
  } else {
    sum = term.is_array() ? array_add(sum, term) : sum + term;
  }
}

Value Sweep::take_sum(Output forward) {
  Value sum = std::exchange(sum_of(forward), {});
  if (sum) return sum;
  return zero_gradient(forward);
}

Value Sweep::take_slices(Output forward) {
  const std::vector<Value> slices = std::exchange(terms_[forward].slices, {});
  return slices.empty() ? Value() : add_slices(slices);
}

Value Sweep::total(Output forward) {
  const auto found = terms_.find(forward);
  if (found == terms_.end()) return {};
  Terms& terms = found->second;
  if (terms.sum) {
    for (const Value& slices : std::exchange(terms.slices, {})) {
      terms.sum = index_add(terms.sum, slices.indices(), slices.values());
    }
    return terms.sum;
  }
  if (terms.slices.empty()) return {};
  terms.slices = {add_slices(terms.slices)};
  return terms.slices[0];
}

void Sweep::run(const Block& block) {
  for (Node* node : activity_.nodes_of(block)) {
    const auto is_active = [this](Output input) { return activity_.contains(input); };
    if (std::any_of(node->inputs.begin(), node->inputs.end(), is_active)) differentiate(*node);
  }
}

void Sweep::differentiate(Node& node) {
  GraphState& state = node.graph->state();
  const Override line(state.line, node.line);
  const Override origin(state.gradient_of, &node);
  const Override scope(state.name_scope, scope_ + node.name + "_grad/");
  std::vector<Value> grads;
  grads.reserve(node.outputs.size());
  for (int i = 0; i < node.output_count(); ++i) grads.push_back(total(node.output(i)));
  if (std::none_of(grads.begin(), grads.end(), std::mem_fn(&Value::has_value))) return;
  try {
    if (node.op->gradient == nullptr) {
      fail_with(absl::StatusCode::kUnimplemented, "No gradient is defined for ", node.label(),
                ". Use stop_gradient if its result should count as a constant.");
    }
    Backward backward(*this, node, std::move(grads));
    node.op->gradient(backward);
  } catch (const Error& error) {
    throw error.at("the gradient of " + node.label(), node.line);
  }
}

}  // namespace runnel::internal
