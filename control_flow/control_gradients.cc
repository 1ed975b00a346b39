// The gradient of a While is a While that runs its iterations backwards, and that of an If is an
// If.
#include <algorithm>
#include <array>
#include <optional>

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/autodiff/sweep.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/sparse/indexed_slices.h"
#include "runnel/ops/state/variable_ops.h"

namespace runnel::internal {
namespace {

// The nodes of a loop that give the same in every iteration, such as the transpose of an outer
// value. Their rules are linear and may cost as much as that whole value, so the steps only sum
// their results' gradients, and the rules are applied to the sums, once.
struct Deferred {
  explicit Deferred(const Sweep& outer) : terms(outer.activity(), outer.settings()) {}

  void choose(const Node& loop) {
    Invariants invariants(loop);
    absl::flat_hash_set<const Node*> linear;
    const auto is_linear = [&](Output x) {
      return x.node->block->owner != &loop || linear.contains(x.node) ||
             !terms.activity().contains(x);
    };
    const auto can_be_summed = [](const Type& x) { return x.shape.has_rank() && !x.array_depth; };
    for (Node* node : loop.blocks[1]->nodes) {
      const bool passes_on = node->op == &kReadVariable || node->op == &kIdentity;
      if (!invariants.contains(*node) || !node->blocks.empty() ||
          (role_of(*node) == Role::other && !passes_on) ||
          !std::all_of(node->inputs.begin(), node->inputs.end(), is_linear)) {
        continue;
      }
      linear.insert(node);
      if (!passes_on && std::all_of(node->outputs.begin(), node->outputs.end(), can_be_summed)) {
        nodes.insert(node);
        for (int i = 0; i < node->output_count(); ++i) values.push_back(node->output(i));
      }
    }
  }

  absl::flat_hash_set<const Node*> nodes;
  std::vector<Output> values;
  Sweep terms;
};

// The shape of a value from outside a loop, or of a deferred one. After no steps, the latter's
// unknown sizes are 0.
Value shape_outside(Output value, const Deferred& deferred, DType dtype = int32) {
  Shape known = value.type().shape;
  Value sizes = shape_of(Value(value), dtype);
  if (!deferred.nodes.contains(value.node) || known.is_known()) return sizes;
  for (int i = 0; i < known.rank(); ++i) known[i] = std::max<int64_t>(known[i], 0);
  const Value history(history_of(*value.node->block, sizes.output()));
  const Value all = array_concat(history, sizes.graph().constant(Shape{unknown}))[0];
  return slice(concat({all, sizes.graph().constant(known, dtype)}, 0), {0}, {known.rank()});
}

// The gradient of a loop's body or of a branch, built in the block `mirror`.
//
// A value from outside gets its dense terms added to the sum that it has there, which `outer_sum`
// brings in, so that a rule can update that in place. Its slices are collected as histories.
class BlockGradient {
 public:
  BlockGradient(Backward& owner, Block& forward, Block& mirror, Deferred& deferred,
                const Sweep::OuterSum& outer_sum)
      : owner_(owner),
        deferred_(deferred),
        forward_(forward),
        saved_(forward.saved),
        mirror_(mirror),
        sweep_(owner.sweep().activity(), owner.sweep().settings(), [this, outer_sum](Output value) {
          return is_outer(value) ? outer_sum(value) : Value();
        }) {
    mirror.mirrored = &forward;
    mirror.recall = [this](Output value) { return recall(value); };
    if (owner.node().op == &kWhile) invariants_.emplace(owner.node());
  }
  BlockGradient(const BlockGradient&) = delete;
  BlockGradient& operator=(const BlockGradient&) = delete;
  ~BlockGradient() { mirror_.recall = nullptr; }

  Sweep& sweep() { return sweep_; }

  /// Sweeps the block, whose results' gradients have been added. `step` is the position of this run
  /// of it in its histories.
  void run(const Value& step, bool adds_histories = true) {
    step_ = step;
    for (const auto& [value, output] : saved_) {
      if (!adds_histories || !owner_.raw_grad(output)) continue;
      sweep_.add(value, element_gradient(owner_.raw_grad(output), step, Value(value)));
    }
    sweep_.run(forward_, deferred_.nodes);
    if (invariants_) sweep_.run(*forward_.parent);
    for (const Output value : std::vector(sweep_.sliced())) {
      if (!is_outer(value)) continue;
      if (Value slices = sweep_.take_slices(value)) {
        GraphState& state = Access::state(slices.graph());
        std::vector<Output> parts = slices.parts();
        for (const int i : {0, 1}) parts[i] = state.visible(parts[i]);
        leaving_.emplace_back(value, Value(slices.kind(), parts).with_origin(slices.origin()));
      }
    }
  }

  /// Once the mirror has its owner, adds the slices of all its runs to the outer values' gradients.
  void pass_slices_out() {
    const auto joined = [this](const Value& part, const Value& shape) {
      return array_concat(Value(history_of(mirror_, part.output())), shape)[0];
    };
    for (const auto& [value, slices] : leaving_) {
      const Value shape = shape_outside(value, deferred_, slices.dense_shape().dtype());
      const Value indices = joined(slices.indices(), owner_.graph().constant(Shape{unknown}));
      Value::Origin origin = slices.origin();
      const bool leaves = !deferred_.nodes.contains(value.node);
      if (leaves && (origin.left == nullptr || invariants_)) origin.left = &owner_.node();
      sweep_outside(value).add(
          value,
          indexed_slices(indices, joined(slices.values(), shape), shape).with_origin(origin));
    }
  }

  Sweep& sweep_outside(Output value) {
    return deferred_.nodes.contains(value.node) ? deferred_.terms : owner_.sweep();
  }

 private:
  bool is_outer(Output value) const {
    return value.node->block->owner != &owner_.node() || deferred_.nodes.contains(value.node);
  }

  Output recall(Output value) {
    if (const auto found = recalled_.find(value); found != recalled_.end()) return found->second;
    Graph& graph = owner_.graph();
    Value copy;
    // What was computed from a constant is not made again, as that constant may be fed.
    const std::vector<Output>& inputs = value.node->inputs;
    const auto is_known = [](Output input) { return input.type().value.has_value(); };
    if (is_known(value) && std::none_of(inputs.begin(), inputs.end(), is_known)) {
      copy = graph.constant(value.type().value);
    } else if (invariants_ && value == forward_.parent->parameters.back()) {
      copy = step_;
    } else {
      // Reading an invariant always at 0 makes it one in the backward loop too.
      const bool is_invariant = invariants_ && invariants_->contains(*value.node);
      copy =
          array_get(Value(history_of(forward_, value)), is_invariant ? graph.constant(0) : step_);
    }
    return recalled_[value] = copy.output();
  }

  Backward& owner_;
  Deferred& deferred_;
  Block& forward_;
  std::vector<Block::Saved> saved_;  // A copy, as recalling a value adds to the block's own list.
  Block& mirror_;
  Sweep sweep_;
  std::optional<Invariants> invariants_;  // For a loop.
  Value step_;
  absl::flat_hash_map<Output, Output> recalled_;
  std::vector<std::pair<Output, Value>> leaving_;
};

Type gradient_type(Output forward) {
  const Type& like = forward.type();
  Type type(like.dtype, like.array_depth > 0 ? Shape::any() : like.shape);
  type.array_depth = like.array_depth;
  return type;
}

using Terms = std::vector<std::pair<Output, Value>>;

// Builds the loop that goes back over the steps. Given the `sums` of deferred values, it builds
// the one that applies their nodes' rules instead, which runs once if there was a step.
void add_backward_loop(Backward& backward, Deferred& deferred, const Terms& sums = {}) {
  GraphState& state = Access::state(backward.graph());
  Node& forward = backward.node();
  const std::vector<Output>& parameters = forward.blocks[0]->parameters;
  Block& body = *forward.blocks[1];
  Sweep& outer = backward.sweep();
  Block* const outside = state.block;

  // The backward loop's variables: the iterations left, the gradient of each forward variable that
  // changes, and then the sum of each outer value.
  LoopBuilder loop(state);
  const Value steps(forward.output(variable_count(forward)));
  const Value left(
      loop.add_variable((sums.empty() ? steps : minimum(steps, 1)).output(), {int32, {}}));
  std::vector<int> carried;
  std::vector<Output> carried_grads;
  for (int i = 0; i < variable_count(forward) && sums.empty(); ++i) {
    if (body.results[i] == parameters[i]) {
      backward.add(i, backward.raw_grad(i));
    } else if (outer.activity().contains(parameters[i])) {
      carried.push_back(i);
      Value last = backward.raw_grad(i);
      last = last.is_slices() ? outer.convert(forward.output(i), last, forward, false,
                                              GradientObserver::Cause::loop_variable)
                              : backward.grad(i);
      carried_grads.push_back(loop.add_variable(last.output(), gradient_type(parameters[i])));
    }
  }
  std::vector<Output> summed;
  BlockGradient gradient(backward, body, *loop.body(), deferred, [&](Output value) {
    const BlockScope before(state, outside);
    summed.push_back(value);
    const Value sum = deferred.nodes.contains(value.node)
                          ? state.graph.zeros(shape_outside(value, deferred), value.type().dtype)
                          : outer.take_sum(value);
    return Value(loop.add_variable(sum.output(), gradient_type(value)));
  });

  Value goes_on;
  std::vector<Output> next;
  {
    const BlockScope in_head(state, loop.head());
    goes_on = left > 0;
    const BlockScope in_body(state, loop.body());
    const Value step = left - 1;
    next.push_back(step.output());
    Sweep& sweep = gradient.sweep();
    for (size_t k = 0; k < carried.size(); ++k) {
      sweep.add(body.results[carried[k]], Value(carried_grads[k]));
    }
    for (const auto& [value, sum] : sums) sweep.add(value, sum);
    gradient.run(step, sums.empty());
    for (const int i : carried) {
      Value grad = sweep.total(parameters[i]);
      if (!grad) grad = zero_gradient(parameters[i]);
      if (grad.is_slices()) {
        grad = sweep.convert(parameters[i], grad, forward, false,
                             GradientObserver::Cause::loop_variable);
      }
      next.push_back(grad.output());
    }
    for (const Output value : summed) next.push_back(sweep.take_sum(value).output());
  }

  Node& node = *loop.finish(goes_on.output(), next, "While");
  int output = 1;
  for (const int i : carried) backward.add(i, Value(node.output(output++)));
  for (const Output value : summed) {
    gradient.sweep_outside(value).add(value, Value(node.output(output++)));
  }
  gradient.pass_slices_out();
}

}  // namespace

void while_gradient(Backward& backward) {
  Deferred deferred(backward.sweep());
  deferred.choose(backward.node());
  add_backward_loop(backward, deferred);
  Terms sums;
  for (const Output value : deferred.values) {
    if (const Value sum = deferred.terms.total(value)) sums.emplace_back(value, sum);
  }
  deferred.nodes.clear();
  if (!sums.empty()) add_backward_loop(backward, deferred, sums);
}

void if_gradient(Backward& backward) {
  GraphState& state = Access::state(backward.graph());
  Node& forward = backward.node();
  Block* const outside = state.block;

  std::vector<Output> summed;
  absl::flat_hash_map<Output, Value> sums;
  const auto outer_sum = [&](Output value) {
    if (!sums.contains(value)) {
      const BlockScope before(state, outside);
      summed.push_back(value);
      sums.emplace(value, backward.sweep().take_sum(value));
    }
    return sums[value];
  };
  Deferred none(backward.sweep());
  const std::array mirrors = {state.add_block(), state.add_block()};
  std::array gradients = {
      BlockGradient(backward, *forward.blocks[0], *mirrors[0], none, outer_sum),
      BlockGradient(backward, *forward.blocks[1], *mirrors[1], none, outer_sum)};
  for (const int branch : {0, 1}) {
    const BlockScope inside(state, mirrors[branch]);
    const std::vector<Output>& results = forward.blocks[branch]->results;
    for (int i = 0; i < std::ssize(results); ++i) {
      gradients[branch].sweep().add(results[i], backward.raw_grad(i), forward.output(i));
    }
    gradients[branch].run(backward.graph().constant(0));
  }
  for (const int branch : {0, 1}) {
    const BlockScope inside(state, mirrors[branch]);
    for (const Output value : summed) {
      mirrors[branch]->results.push_back(gradients[branch].sweep().take_sum(value).output());
    }
  }

  Node& node = *add_if(state, forward.inputs[0], mirrors[0], mirrors[1], "If");
  for (int k = 0; k < std::ssize(summed); ++k) {
    backward.sweep().add(summed[k], Value(node.output(k)));
  }
  for (BlockGradient& gradient : gradients) gradient.pass_slices_out();
}

}  // namespace runnel::internal
