#include "runnel/ops/autodiff/gradients.h"

#include "runnel/core/graph_state.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/autodiff/gradient_observer.h"
#include "runnel/ops/autodiff/sweep.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

// The outputs that hold the values' elements.
std::vector<Output> outputs_of(Graph& graph, const Values& values) {
  std::vector<Output> outputs;
  for (const Value& value : values) {
    if (value.kind() == Value::Kind::operation || value.is_array()) {
      fail("Gradients are of and by tensors, but got ", value, ".");
    }
    outputs.push_back(Access::state(graph).visible(value.output()));
  }
  return outputs;
}

Value first_term(const Value& y, const Value& weight) {
  const internal::Override origin(Access::state(y.graph()).gradient_of, y.output().node);
  if (!weight) return y.graph().ones(shape_of(y), y.dtype());
  for (const Output part : weight.parts()) Access::state(y.graph()).visible(part);
  Value term = weight.is_slices() ? weight : dense_input("gradients", weight);
  if (term.dtype() != y.dtype() || !term.shape().compatible_with(y.shape())) {
    fail("The grad_y ", term, " does not have the type and shape of its y, ", y, ".");
  }
  return term.is_dense() && !term.shape().refines(y.shape()) ? ensure_shape(term, y.shape()) : term;
}

std::vector<Value> differentiate(Graph& graph, Values ys, const Values& xs, const Values& grad_ys,
                                 GradientOptions options, internal::GradientObserver* observer) {
  if (!grad_ys.empty() && grad_ys.size() != ys.size()) {
    fail("There are ", ys.size(), " ys, but ", grad_ys.size(), " grad_ys.");
  }
  const NameScope scope(graph, "gradients");
  for (Value& y : ys) {
    if (y.is_slices()) y = densify(y);
  }
  const std::vector<Output> results = outputs_of(graph, ys);
  const std::vector<Output> sources = outputs_of(graph, xs);
  const internal::Activity activity(results, sources);
  internal::Sweep sweep(activity, {Access::state(graph).name_scope, options, observer});
  for (size_t i = 0; i < results.size(); ++i) {
    if (!is_float(ys[i].dtype()) || !activity.contains(results[i])) continue;
    sweep.add(results[i], first_term(Value(results[i]), grad_ys.empty() ? Value() : grad_ys[i]));
  }
  // Inside a loop's body or a branch, the way back may lead out of it.
  for (const Block* block = Access::state(graph).block; block != nullptr; block = block->parent) {
    sweep.run(*block);
  }
  std::vector<Value> grads;
  grads.reserve(sources.size());
  for (const Output source : sources) grads.push_back(sweep.total(source));
  return grads;
}

}  // namespace

std::vector<Value> gradients(const Values& ys, const Values& xs, const Values& grad_ys,
                             GradientOptions options, SourceLine line) {
  return internal::observed_gradients(ys, xs, grad_ys, options, nullptr, line);
}

std::vector<Value> internal::observed_gradients(const Values& ys, const Values& xs,
                                                const Values& grad_ys, GradientOptions options,
                                                GradientObserver* observer, SourceLine line) {
  return blaming("gradients", line, [&] {
    if (ys.empty()) return std::vector<Value>(xs.size());
    Graph& graph = ys[0].graph();
    Access::state(graph).set_line(line);
    return differentiate(graph, ys, xs, grad_ys, options, observer);
  });
}

}  // namespace runnel
