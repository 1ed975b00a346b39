#include "runnel/ops/autodiff/sweep.h"

#include <algorithm>

#include "runnel/core/graph_state.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/array/tensor_array_sums.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/fused/in_place.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/sparse/indexed_slices_math.h"
#include "runnel/ops/support/dense_conversion.h"

namespace runnel::internal {
namespace {

// A loop or a cond would have to keep its whole value for the backward pass, so its rows are
// computed again. A value in sight may be fed, or differentiated by, so its rows are gathered from
// it; the pass that sinks gathers then does the recomputing, where the run allows it.
bool is_out_of_sight(const Node& node) {
  return !node.block->encloses(Access::state(*node.graph).block);
}

}  // namespace

Value zero_gradient(Output forward) {
  Graph& graph = *forward.node->graph;
  if (forward.type().array_depth > 0) return zero_gradient_array(graph, forward.type());
  return graph.zeros(shape_of(Value(forward)), forward.type().dtype);
}

Sweep::Sweep(const Activity& activity, Settings settings, OuterSum outer_sum)
    : activity_(activity),
      settings_(std::move(settings)),
      outer_sum_(std::move(outer_sum)),
      rows_(is_out_of_sight) {}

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
    if (settings_.options.keep_sparse) {
      // Paths that part and join again, as around a residual layer, must not double the rows.
      for (Value& other : slices) {
        if (other.parts()[0] != term.parts()[0]) continue;
        other = with_values(other, other.values() + term.values());
        return;
      }
    }
    return slices.push_back(term);
  }
  Value& sum = sum_of(forward);
  if (!sum) {
    sum = term;
  } else {
    sum = term.is_array() ? array_add(sum, term) : add_dense_terms(sum, term);
  }
}

void Sweep::add(Output forward, const Value& term, Output user, bool makes_slices) {
  if (settings_.observer != nullptr && term && activity_.contains(forward)) {
    settings_.observer->on_term(forward, term, user, makes_slices);
  }
  add(forward, term);
}

Value Sweep::convert(Output forward, const Value& slices, const Node& forced_by, bool silently,
                     GradientObserver::Cause cause) const {
  if (settings_.observer != nullptr) {
    settings_.observer->on_conversion(forward, slices, cause, forced_by,
                                      !silently && is_worth_a_warning(slices));
  }
  if (silently) return densify(slices);
  const char* role = cause == GradientObserver::Cause::op ? "the gradient of " : "a variable of ";
  return densify_with_warning(slices, role + forced_by.label(), forced_by.line);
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
    if (settings_.observer != nullptr && !terms.slices.empty()) {
      settings_.observer->on_conversion(forward, add_slices(terms.slices),
                                        GradientObserver::Cause::dense_term, *forward.node, false);
    }
    for (const Value& slices : std::exchange(terms.slices, {})) {
      terms.sum = index_add(terms.sum, slices.indices(), slices.values());
    }
    return terms.sum;
  }
  if (terms.slices.empty()) return {};
  terms.slices = {add_slices(terms.slices)};
  return terms.slices[0];
}

void Sweep::run(const Block& block, const absl::flat_hash_set<const Node*>& skipped) {
  for (Node* node : activity_.nodes_of(block)) {
    if (skipped.contains(node)) continue;
    const auto is_active = [this](Output input) { return activity_.contains(input); };
    if (std::any_of(node->inputs.begin(), node->inputs.end(), is_active)) differentiate(*node);
  }
}

void Sweep::differentiate(Node& node) {
  GraphState& state = Access::state(*node.graph);
  const Override line(state.line, node.line);
  const Override origin(state.gradient_of, &node);
  const Override scope(state.name_scope, settings_.scope + node.name + "_grad/");
  const auto first = terms_.find(node.output());
  const bool has_many_lists = first != terms_.end() && first->second.slices.size() > 1;
  std::vector<Value> grads;
  grads.reserve(node.outputs.size());
  for (int i = 0; i < node.output_count(); ++i) grads.push_back(total(node.output(i)));
  if (std::none_of(grads.begin(), grads.end(), std::mem_fn(&Value::has_value))) return;
  try {
    if (node.op->gradient == nullptr) {
      fail_with(absl::StatusCode::kUnimplemented, "No gradient is defined for ", node.label(),
                ". Use stop_gradient if its result should count as a constant.");
    }
    if (settings_.options.keep_sparse && grads[0].is_slices() && works_by_rows(node)) {
      // Lists that were joined could otherwise grow with each op, past the size of the table.
      return differentiate_rows(node, has_many_lists ? deduplicate(grads[0]) : grads[0]);
    }
    Backward backward(*this, node, std::move(grads));
    node.op->gradient(backward);
  } catch (const Error& error) {
    throw error.at("the gradient of " + node.label(), node.line);
  }
}

// Applies the op's own rule to a copy of the node that computes just the rows that the slices list.
void Sweep::differentiate_rows(Node& node, const Value& slices) {
  const bool is_aligned = rows_.is_aligned(node);
  std::vector<Value> ids(node.inputs.size());  // None for an input that is used whole.
  Node& copy = RowBuilder::copy(node, slices.indices(), [&](int i) {
    ids[i] = slices.indices();
    if (!is_aligned && node.input(i).shape[0] == unknown) {
      // A single row is broadcast, and so stands for every id.
      const Value height = subscript(shape_of(Value(node.inputs[i]), int64), {0});
      ids[i] = ids[i] * cast(not_equal(height, 1), ids[i].dtype());
    }
    return rows_.of(node.inputs[i], ids[i]);
  });

  std::vector<Output> needed;
  for (int i = 0; i < node.input_count(); ++i) {
    if (activity_.contains(node.inputs[i])) needed.push_back(copy.inputs[i]);
  }
  const Activity activity(needed);
  Sweep sweep(activity, {settings_.scope});
  Backward backward(sweep, copy, {slices.values()});
  node.op->gradient(backward);

  for (int i = 0; i < node.input_count(); ++i) {
    Value term = sweep.total(copy.inputs[i]);
    sweep.terms_.erase(copy.inputs[i]);  // An input may be there twice.
    if (term && ids[i]) {
      term = indexed_slices(ids[i], term, shape_of(Value(node.inputs[i])))
                 .with_origin({.gather = slices.origin().gather});
    }
    add(node.inputs[i], term, node.output());
  }
}

}  // namespace runnel::internal
