#include "runnel/training/optimizers.h"

#include <algorithm>

#include "runnel/core/graph_state.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/state/updates.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/training/clipping.h"
#include "runnel/training/minimize.h"

namespace runnel {
namespace {

using internal::add_update;
using kernels::UpdateRule;

// A variable of an optimizer's own. It is always a new one, whatever scopes are open.
Variable add_state(Graph& graph, const std::string& name, const std::function<Value()>& initial) {
  internal::GraphState& state = Access::state(graph);
  const internal::Override outside_scopes(state.variable_scope, "");
  const internal::Override never_reused(state.reuse, Reuse::no);
  std::string unique = name;
  for (int i = 1; state.variable_by_name.contains(unique); ++i) unique = to_string(name, '_', i);
  return graph.variable(unique, initial, {.trainable = false});
}

Value with_rows_summed(const Value& gradient) {
  return gradient.is_slices() ? deduplicate(gradient) : gradient;
}

}  // namespace

void internal::clip_gradients(std::vector<GradientAndVariable>& pairs,
                              const MinimizeOptions& options) {
  bool clips = false;
  for (const auto& limit : {options.clip_value, options.clip_norm, options.global_clip_norm}) {
    if (limit && !(*limit > 0)) {
      refuse(pairs[0].variable.graph(), "minimize",
             to_string("A limit for clipping must be positive, but is ", *limit, "."));
    }
    clips |= limit.has_value();
  }
  const auto has_gradient = [](const GradientAndVariable& pair) {
    return pair.gradient.has_value();
  };
  if (!clips || std::none_of(pairs.begin(), pairs.end(), has_gradient)) return;
  const auto limited = [&](Value x) {
    if (options.clip_value) x = clip_by_value(x, -*options.clip_value, *options.clip_value);
    return options.clip_norm ? clip_by_norm(x, *options.clip_norm) : x;
  };
  Values gradients;
  for (const GradientAndVariable& pair : pairs) {
    gradients.push_back(pair.gradient ? map_slices(limited, pair.gradient) : Value());
  }
  if (options.global_clip_norm) {
    gradients = clip_by_global_norm(gradients, *options.global_clip_norm).values;
  }
  for (size_t i = 0; i < pairs.size(); ++i) pairs[i].gradient = gradients[i];
}

Value Optimizer::minimize(const Value& loss, const MinimizeOptions& options, SourceLine line) {
  std::vector<GradientAndVariable> pairs =
      compute_gradients(loss, options.variables, {.keep_sparse = options.keep_sparse}, line);
  internal::clip_gradients(pairs, options);
  return apply_gradients(pairs, options.global_step, line);
}

std::vector<GradientAndVariable> Optimizer::compute_gradients(
    const Value& loss, const std::vector<Variable>& variables, GradientOptions options,
    SourceLine line) const {
  Graph& graph = *Operand(loss, line).graph();
  const std::vector<Variable> trained = variables.empty() ? graph.trainable_variables() : variables;
  if (trained.empty()) refuse(graph, name_, "No variables to optimize.");
  const std::vector<Value> grads = gradients(loss, trained, {}, options, line);
  std::vector<GradientAndVariable> pairs;
  pairs.reserve(trained.size());
  for (size_t i = 0; i < trained.size(); ++i) pairs.push_back({grads[i], trained[i]});
  return pairs;
}

Value Optimizer::apply_gradients(const std::vector<GradientAndVariable>& gradients,
                                 const Variable& global_step, SourceLine line) {
  Graph& graph = internal::blaming(name_, line, [&]() -> Graph& {
    if (gradients.empty()) fail("No variables to optimize.");
    return gradients[0].variable.graph();
  });
  Access::state(graph).set_line(line);
  const NameScope scope(graph, name_);

  // A rate that is a variable is read once, before anything changes.
  Value rate;
  if (learning_rate_.graph() != nullptr) rate = dense_input(name_, learning_rate_);
  std::vector<Value> steps;
  std::string names;
  for (const auto& [gradient, variable] : gradients) {
    names += (names.empty() ? "" : ", ") + variable.name();
    if (!gradient) continue;
    const DType dtype = variable.dtype();
    if (!is_float(dtype)) refuse(graph, name_, to_string("Cannot train ", variable, "."));
    steps.push_back(update(variable, gradient.is_slices() ? gradient : dense_input(name_, gradient),
                           rate ? cast(rate, dtype) : graph.constant(learning_rate_, dtype)));
  }
  if (steps.empty()) {
    refuse(graph, name_,
           "No gradients provided for any variable. The loss does not depend on " + names +
               ", or only through ops that have no gradient.");
  }
  for (const Value& step : finish()) steps.push_back(step);
  if (global_step) steps.push_back(assign_add(global_step, 1));
  return group(graph, steps);
}

Variable Optimizer::slot(const Variable& variable, const std::string& name) const {
  const auto found = slots_.find({variable.output().node, name});
  return found == slots_.end() ? Variable() : found->second;
}

Variable Optimizer::add_slot(const Variable& variable, const std::string& name, double initial) {
  Graph& graph = variable.graph();
  Variable& slot = slots_[{variable.output().node, name}];
  if (!slot) {
    slot = add_state(graph, variable.name() + '/' + name_, [&] {
      const Value element = graph.constant(initial, variable.dtype());
      const Shape known = variable.shape();
      return known.is_known() ? fill(known, element) : fill(shape(variable), element);
    });
  }
  return slot;
}

Value GradientDescentOptimizer::update(const Variable& variable, const Value& gradient,
                                       const Value& rate) {
  if (gradient.is_slices()) return assign_sub(variable, scalar_mul(rate, gradient));
  return add_update(UpdateRule::gradient_descent, {variable}, {rate}, gradient);
}

Value MomentumOptimizer::update(const Variable& variable, const Value& gradient,
                                const Value& rate) {
  return add_update(UpdateRule::momentum, {variable, add_slot(variable, "momentum")},
                    {rate, options_.momentum}, with_rows_summed(gradient),
                    {{"use_nesterov", options_.use_nesterov}});
}

Value AdagradOptimizer::update(const Variable& variable, const Value& gradient, const Value& rate) {
  const double initial = options_.initial_accumulator_value;
  if (!(initial > 0)) {
    refuse(variable.graph(), "Adagrad",
           to_string("initial_accumulator_value must be positive, but got ", initial, "."));
  }
  return add_update(UpdateRule::adagrad, {variable, add_slot(variable, "accumulator", initial)},
                    {rate}, with_rows_summed(gradient));
}

Value RMSPropOptimizer::update(const Variable& variable, const Value& gradient, const Value& rate) {
  std::vector<Value> targets = {variable, add_slot(variable, "rms", 1)};
  if (options_.centered) targets.insert(targets.begin() + 1, add_slot(variable, "mg"));
  targets.push_back(add_slot(variable, "momentum"));
  return add_update(options_.centered ? UpdateRule::centered_rms_prop : UpdateRule::rms_prop,
                    targets, {rate, options_.decay, options_.momentum, options_.epsilon},
                    with_rows_summed(gradient));
}

Value AdamOptimizer::update(const Variable& variable, const Value& gradient, const Value& rate) {
  Graph& graph = variable.graph();
  const DType dtype = variable.dtype();
  const double beta1 = options_.beta1, beta2 = options_.beta2, epsilon = options_.epsilon;
  if (!beta1_power_) {
    beta1_power_ = add_state(graph, "beta1_power", [&] { return graph.constant(beta1, dtype); });
    beta2_power_ = add_state(graph, "beta2_power", [&] { return graph.constant(beta2, dtype); });
  }
  const Value power1 = cast(beta1_power_, dtype), power2 = cast(beta2_power_, dtype);
  const Variable m = add_slot(variable, "m"), v = add_slot(variable, "v");
  if (!lazy_ || !gradient.is_slices()) {
    std::optional<ControlDependencies> decayed;
    if (weight_decay_ != 0) {
      decayed.emplace(graph, std::vector{assign_sub(variable, variable * (rate * weight_decay_))});
    }
    return add_update(UpdateRule::adam, {variable, m, v},
                      {power1, power2, rate, beta1, beta2, epsilon}, densify(gradient));
  }

  // TensorFlow has no op for this.
  const Value summed = deduplicate(gradient);
  const Value rows = summed.indices(), grad = summed.values();
  const Value mean = gather(m, rows) * beta1 + grad * (1 - beta1);
  const Value squares = gather(v, rows) * beta2 + square(grad) * (1 - beta2);
  const Value step = rate * sqrt(1 - power2) / (1 - power1);
  Value change = mean * step / (sqrt(squares) + epsilon);
  if (weight_decay_ != 0) change = change + gather(variable, rows) * (rate * weight_decay_);
  return group(graph, {scatter_update(m, rows, mean), scatter_update(v, rows, squares),
                       scatter_sub(variable, rows, change)});
}

std::vector<Value> AdamOptimizer::finish() {
  return {assign(beta1_power_, beta1_power_ * options_.beta1),
          assign(beta2_power_, beta2_power_ * options_.beta2)};
}

Value FtrlOptimizer::update(const Variable& variable, const Value& gradient, const Value& rate) {
  const auto [power, initial, l1, l2, shrinkage] = options_;
  if (!(power <= 0 && initial >= 0 && l1 >= 0 && l2 >= 0 && shrinkage >= 0)) {
    refuse(variable.graph(), "Ftrl",
           "learning_rate_power must not be positive, and no other option may be negative.");
  }
  const std::vector<Value> targets = {variable, add_slot(variable, "accum", initial),
                                      add_slot(variable, "linear")};
  const Value summed = with_rows_summed(gradient);
  if (shrinkage == 0) return add_update(UpdateRule::ftrl, targets, {rate, l1, l2, power}, summed);
  return add_update(UpdateRule::shrinking_ftrl, targets, {rate, l1, l2, shrinkage, power}, summed);
}

}  // namespace runnel
