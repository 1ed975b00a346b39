#include "runnel/io/import/structures.h"

#include <algorithm>
#include <array>

#include "runnel/control_flow/structure.h"
#include "runnel/ops/array/basic.h"

namespace runnel::internal {
namespace {

// The gap that an item is or stands in for, if any. A stand-in's type is only its user's guess.
const Node* gap_behind(const Item& item) {
  if (item.gap != nullptr || !item.is_data()) return item.gap;
  const Node* source = item.value.output().node;
  return is_gap(*source) ? source : nullptr;
}

bool has_kind_of(const Item& item, const Type& type) {
  return item.is_data() && item.value.dtype() == type.dtype &&
         item.value.output().type().array_depth == type.array_depth;
}

bool is_same_handle(const Item& a, const Item& b) {
  if (a.is_data() || b.is_data() || a.gap != nullptr || b.gap != nullptr) return false;
  return a.value.parts() == b.value.parts();
}

// The item as a block's result of this kind and dtype, or else a gap that stands for one.
Output conformed(Emitter& emitter, Item item, const Type& type, const std::string& name) {
  if (has_kind_of(item, type)) return emitter.read(item).output();
  item.gap = gap_behind(item);
  if (item.gap == nullptr) {
    // TensorFlow has one type for all lists and optionals, whatever they hold.
    item = emitter.unsupported("If or While [a result whose type varies]", {item}, name);
  }
  return emitter.stand_in(item, type).output();
}

void add_targets(Emitter& emitter, const std::vector<Node*>& targets) {
  const Override controls(emitter.state.control_inputs, {});
  for (Node* target : targets) emitter.wait_for(target);
  for (Node* target : emitter.state.control_inputs) {
    if (target->block == emitter.state.block) target->block->targets.push_back(target);
  }
}

// The owner has taken over the control inputs from outside of all its nodes, with repeats.
void remove_repeated_controls(Node& owner) {
  std::vector<Node*>& before = owner.control_inputs;
  std::sort(before.begin(), before.end(),
            [](const Node* a, const Node* b) { return a->id < b->id; });
  before.erase(std::unique(before.begin(), before.end()), before.end());
}

// Adds one result to each branch, unless both give the same handle.
void add_results(Emitter& emitter, const std::array<Block*, 2>& blocks, std::array<Item, 2>& pair,
                 const std::string& name) {
  const bool second_leads =
      !pair[0].is_data() || (pair[1].is_data() && (gap_behind(pair[0]) || pair[0].is_untyped));
  const Item& leader = pair[second_leads ? 1 : 0];
  const std::optional<Type> type =
      leader.is_data() ? std::optional(leader.value.output().type()) : std::nullopt;
  for (const int i : {0, 1}) {
    const BlockScope inside(emitter.state, blocks[i]);
    if (type && !pair[i].value) pair[i] = filler(emitter.graph, *type);
    if (pair[i].is_untyped && !leader.is_untyped && type->array_depth > 0) {
      pair[i] = typed_list(pair[i].value, *type);
    }
    if (!type && pair[i].gap == nullptr) {
      pair[i] = emitter.unsupported("If [choosing between resources]", {pair[i]}, name);
    }
    blocks[i]->results.push_back(type ? conformed(emitter, pair[i], *type, name)
                                      : pair[i].value.output());
  }
}

// Files do not say which shapes hold in every iteration. So a loop is built with the first values'
// shapes, and built again with less specific ones until its body keeps them.
class LoopImporter {
 public:
  LoopImporter(Emitter& emitter, const std::string& name, const Items& initial)
      : emitter_(emitter), state_(emitter.state), name_(name), initial_(initial) {
    for (size_t i = 0; i < initial.size(); ++i) {
      emitter.wait_for(initial[i].is_handle() ? initial[i].after : nullptr);
      if (!initial[i].is_data()) continue;
      positions_.push_back(i);
      first_values_.push_back(emitter.read(initial[i]).output());
      types_.push_back(first_values_.back().type().without_content());
    }
    // An inner loop starts from what it found before, or the work would double at each level.
    const Types& earlier = emitter.loop_types[name];
    if (earlier.size() == types_.size()) widen(earlier);
  }

  Outcome build(LoopImport condition, LoopImport body) {
    Node* loop = nullptr;
    while (loop == nullptr) {
      const size_t first_node = state_.nodes.size();
      const int invalid_before = emitter_.invalid_count;
      {
        // An attempt that is abandoned must not use up its nodes' names.
        const Override names(state_.names, {});
        loop = attempt(condition, body);
      }
      if (loop == nullptr) emitter_.invalid_count = invalid_before;
      for (size_t id = first_node; loop != nullptr && id < state_.nodes.size(); ++id) {
        state_.nodes[id].name = state_.names.claim(state_.nodes[id].name);
      }
    }
    emitter_.loop_types[name_] = types_;
    remove_repeated_controls(*loop);

    Outcome outcome = {initial_, {loop}};
    for (size_t i = 0; i < positions_.size(); ++i) {
      outcome.results[positions_[i]] = variable(i, loop->output(static_cast<int>(i)));
    }
    return outcome;
  }

 private:
  // A change of shape may take an attempt to pass from each variable to the next.
  static constexpr int kMostExactAttempts = 16;

  Item variable(size_t i, Output value) const {
    Item item = Value(value);
    item.is_untyped = initial_[positions_[i]].is_untyped;
    return item;
  }

  // Gives each untyped list the type that the body's result for it has. Returns whether any got
  // one.
  bool settle_lists(const Items& results) {
    bool has_settled = false;
    for (size_t i = 0; i < positions_.size() && results.size() == initial_.size(); ++i) {
      Item& first = initial_[positions_[i]];
      const Item& next = results[positions_[i]];
      if (!first.is_untyped || next.is_untyped || !next.is_data() || !next.value.is_array())
        continue;
      first = typed_list(first.value, next.value.output().type());
      first_values_[i] = first.value.output();
      types_[i] = first_values_[i].type();
      has_settled = true;
    }
    return has_settled;
  }

  // Returns null if the types did not hold.
  Node* attempt(LoopImport condition, LoopImport body) {
    const int invalid_before = emitter_.invalid_count;
    ++attempts_;
    LoopBuilder loop(state_);
    Items variables = initial_;
    for (size_t i = 0; i < positions_.size(); ++i) {
      variables[positions_[i]] = variable(i, loop.add_variable(first_values_[i], types_[i]));
    }
    Output goes_on;
    std::vector<Output> next;
    Outcome step;
    {
      const BlockScope in_head(state_, loop.head());
      goes_on = condition_of(condition(variables));
      const BlockScope in_body(state_, loop.body());
      step = body(variables);
      next = next_values(step);
    }
    if (settle_lists(step.results)) return nullptr;
    Types reached;
    for (const Output value : next) {
      reached.push_back(value.type());
      // A node may be invalid only for the first shapes, in a branch that is not taken with those.
      if (emitter_.invalid_count > invalid_before || attempts_ > kMostExactAttempts)
        reached.back().shape = Shape::any();
    }
    if (widen(reached)) return nullptr;
    return loop.finish(goes_on, next, "While");
  }

  Output condition_of(const Outcome& outcome) {
    if (outcome.results.size() != 1) fail("A loop's condition must have one result.");
    add_targets(emitter_, outcome.targets);
    return emitter_.predicate(outcome.results[0], name_).output();
  }

  std::vector<Output> next_values(Outcome outcome) {
    if (outcome.results.size() != initial_.size()) {
      fail("The loop has ", initial_.size(), " variables, but its body gives ",
           outcome.results.size(), " results.");
    }
    for (size_t i = 0; i < initial_.size(); ++i) {
      const bool is_filled = !initial_[i].value && outcome.results[i].is_data();
      if (is_filled ||
          (initial_[i].is_handle() && !is_same_handle(initial_[i], outcome.results[i]))) {
        outcome.targets.push_back(
            emitter_.unsupported("While [changing a resource or an optional]", {}, name_)
                .last_node());
      }
    }
    add_targets(emitter_, outcome.targets);
    std::vector<Output> next;
    next.reserve(positions_.size());
    for (size_t i = 0; i < positions_.size(); ++i) {
      next.push_back(conformed(emitter_, outcome.results[positions_[i]], types_[i], name_));
    }
    return next;
  }

  // Makes the types hold for these too. Returns whether that changed any.
  bool widen(const Types& others) {
    bool changed = false;
    for (size_t i = 0; i < types_.size(); ++i) {
      Type& type = types_[i];
      changed |=
          !others[i].shape.refines(type.shape) || (type.same_shapes && !others[i].same_shapes);
      type.shape = type.shape.join(others[i].shape);
      type.same_shapes = type.same_shapes && others[i].same_shapes;
    }
    return changed;
  }

  Emitter& emitter_;
  GraphState& state_;
  const std::string& name_;
  Items initial_;
  int attempts_ = 0;
  // For each loop variable.
  std::vector<size_t> positions_;
  std::vector<Output> first_values_;
  Types types_;
};

}  // namespace

Outcome import_cond(Emitter& emitter, const std::string& name, const Value& predicate,
                    BranchImport if_true, BranchImport if_false) {
  GraphState& state = emitter.state;
  const std::array blocks = {state.add_block(), state.add_block()};
  std::array<Items, 2> results;
  for (const int i : {0, 1}) {
    const BlockScope inside(state, blocks[i]);
    Outcome branch = i == 0 ? if_true() : if_false();
    add_targets(emitter, branch.targets);
    results[i] = std::move(branch.results);
  }
  if (results[0].size() != results[1].size()) {
    fail("The branches give ", results[0].size(), " and ", results[1].size(), " results.");
  }
  std::vector<std::array<Item, 2>> pairs;
  for (size_t i = 0; i < results[0].size(); ++i) {
    std::array<Item, 2>& pair = pairs.emplace_back(std::array{results[0][i], results[1][i]});
    if (!is_same_handle(pair[0], pair[1])) add_results(emitter, blocks, pair, name);
  }
  Node* owner = add_if(state, predicate.output(), blocks[0], blocks[1], "If");
  remove_repeated_controls(*owner);

  Outcome outcome = {{}, {owner}};
  int next = 0;
  for (const auto& [first, second] : pairs) {
    Item& result = outcome.results.emplace_back(first.value);
    if (is_same_handle(first, second)) continue;
    result.value = Value(owner->output(next++));
    result.is_untyped = first.is_untyped && second.is_untyped;
    if (second.gap != nullptr) result.gap = first.gap;
    if (first.variable && first.variable.parts() == second.variable.parts()) {
      result.variable = first.variable;
      result.after = identity(result.value).output().node;
    }
  }
  return outcome;
}

Outcome import_loop(Emitter& emitter, const std::string& name, const Items& initial,
                    LoopImport condition, LoopImport body) {
  return LoopImporter(emitter, name, initial).build(condition, body);
}

}  // namespace runnel::internal
