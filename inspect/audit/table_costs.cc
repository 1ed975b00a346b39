#include <algorithm>

#include "runnel/inspect/audit/advice.h"
#include "runnel/inspect/audit/costs.h"
#include "runnel/ops/support/rows.h"

namespace runnel::internal {
namespace {

using Cost = SparsityAudit::Cost;
using Phase = SparsityAudit::Phase;

// The op from which table-sized work stems, and what to do about it.
struct Blame {
  const Node* op;
  Advice advice;
};

bool carries_slices(const Node& node) {
  return passes_on(node) || works_by_rows(node) || moved_inputs(node);
}

bool gives_slices(const Node& reader) {
  if (role_of(reader) == Role::variable_gather) return reader.attr<int64_t>("batch_dims") == 0;
  if (role_of(reader) == Role::gather_nd) {
    return reader.input(1).shape.rank() == 2 && reader.input(1).shape[1] == 1;
  }
  return role_of(reader) == Role::gather && row_reading(reader) != nullptr;
}

class TableCosts {
 public:
  TableCosts(const MeasuredStep& step, const Phases& phases, const GatheredTable& table,
             const SizedValues& sized)
      : step_(step), phases_(phases), table_(table), sized_(sized) {
    for (const Node& node : step.nodes()) {
      for (const Output input : node.inputs) first_users_.try_emplace(input.node, &node);
    }
    for (const Work& work : step.work()) {
      has_dense_gradient_ |=
          sized.cost_of(work) > 0 && phases.of(in_graph(*work.node)) == Phase::gradient;
    }
  }

  std::vector<Cost> list() {
    std::vector<Cost> costs;
    for (const Work& work : step_.work()) {
      const Blame* inherited = nullptr;
      for (const Output input : work.node->inputs) {
        if (inherited == nullptr && sized_.contains(input)) inherited = blame_for(input);
      }
      const int64_t bytes = sized_.cost_of(work);
      if (bytes == 0) {
        if (inherited != nullptr) blames_[work.node] = inherited;
        // Only its zeros cost bytes, but it is what the work after it stems from.
        if (scatters_into_zeros(*work.node) && sized_.contains(work.output().value)) {
          explain(work, inherited);
        }
        continue;
      }
      Cost cost = explain(work, inherited);
      cost.bytes = bytes;
      cost.seconds = work.cost.seconds;
      add_cost(costs, cost);
    }
    return costs;
  }

 private:
  // A node that a pass made stands for the table's first reader.
  const Node& in_graph(const Node& planned) const {
    const Node* found = phases_.find(planned.name);
    return found != nullptr ? *found : *table_.readers[0].op;
  }

  const Blame* blame_for(Output value) const {
    absl::flat_hash_set<Output> seen;
    for (std::vector<Output> pending = {value}; !pending.empty();) {
      const Output source = pending.back();
      pending.pop_back();
      if (const auto found = blames_.find(source.node); found != blames_.end())
        return found->second;
      if (source.node->op->sources == nullptr || !seen.insert(source).second) continue;
      for (const Output earlier : source.node->op->sources(source)) pending.push_back(earlier);
    }
    return nullptr;
  }

  bool is_known(const Node& op) const {
    return table_.is_read_through(op) || table_.other_uses.contains(&op);
  }

  // Zeros, and slices that are made dense, serve the op that takes them.
  const Node& served_by(const Node* planned) const {
    while (role_of(*planned) == Role::fill || scatters_into_zeros(*planned)) {
      const auto user = first_users_.find(planned);
      if (is_known(phases_.user_op(in_graph(*planned))) || user == first_users_.end()) break;
      planned = user->second;
    }
    return in_graph(*planned);
  }

  // For an operand such as a dropout's mask: the op between table and gather that takes it.
  const Node* user_on_the_way(const Node* planned) const {
    for (auto user = first_users_.find(planned); user != first_users_.end();
         user = first_users_.find(user->second)) {
      const Node& op = phases_.user_op(in_graph(*user->second));
      if (table_.on_the_way.contains(&op)) return &op;
    }
    return nullptr;
  }

  Cost explain(const Work& work, const Blame* inherited) {
    const Node& served = served_by(work.node);
    const Node& op = phases_.user_op(served);
    const Phase phase = phases_.of(served);
    const bool densifies = &served != &in_graph(*work.node) || scatters_into_zeros(*work.node);
    const auto other_use = table_.other_uses.find(&op);
    Blame blame = {&op, {}};
    std::string cause;
    if (sized_.only_copies(work)) {
      cause = "It copies the whole table to change some rows, as the old value is still needed.";
      blame.advice = {
          "Read the table before the update: build every gather from it before "
          "minimize, and fetch no earlier read of it in the same run."};
    } else if (table_.on_the_way.contains(&op)) {
      cause = phase == Phase::forward
                  ? "It computes every row, of which only some are gathered."
                  : "Its gradient covers every row, of which only some were gathered.";
      blame.advice = advice_on_the_way(op);
    } else if (other_use != table_.other_uses.end()) {
      blame = {other_use->second, advice_for_use(*other_use->second, phases_.has_own_gradients())};
      cause = blame.op != &op ? to_string("It works on every row for ", describe(*blame.op), '.')
              : phase == Phase::forward ? "It reads the whole table."
                                        : "It gives the whole table a dense gradient.";
    } else if (is_known(op) && !gives_slices(op) && gathered_input(op) >= 0) {
      cause = "It reads only a part of the table, but gives all of it a dense gradient.";
      blame.advice = advice_for_use(op, phases_.has_own_gradients());
    } else if (const Node* user = phase == Phase::forward ? user_on_the_way(work.node) : nullptr) {
      cause = to_string("It computes every row for ", describe(*user), '.');
      blame.advice = advice_on_the_way(*user);
    } else if (inherited != nullptr) {
      blame = *inherited;
      cause = to_string("It works on every row, as ", describe(*blame.op), " does.");
    } else if (phase == Phase::gradient) {
      cause = "It makes the table's gradient dense.";
      blame.advice = advice_for_unknown_gradient();
    } else if (densifies && op.effect != Effect::writes) {
      cause = "It takes the gradient's slices as a dense tensor.";
      blame.advice = {
          "Apply it to the slices' rows: map_slices(function, gradient). To scale or "
          "add slices, use scalar_mul or add_n, and to clip them, minimize's options."};
    } else {
      cause = "The optimizer updates every row, even for a sparse gradient.";
      blame.advice = {
          "Use LazyAdamOptimizer or LazyAdamWOptimizer, or another optimizer with a "
          "sparse update. This changes training: untouched rows then stay as they are.",
          true};
    }
    // Zeros are no cause of anything.
    if (role_of(*work.node) != Role::fill) blames_[work.node] = &kept_.emplace_back(blame);
    return {.op = &op,
            .phase = phase,
            .cause = cause,
            .fix = blame.advice.fix,
            .fix_changes_model = blame.advice.changes_model};
  }

  Advice advice_on_the_way(const Node& op) const {
    const Node* blocker = nullptr;
    for (const Node* passed : table_.on_the_way) {
      if (!carries_slices(*passed) && (blocker == nullptr || passed->id < blocker->id))
        blocker = passed;
    }
    if (blocker != nullptr && only_rearranges(*blocker)) {
      return {to_string("Store the table in the layout that ", blocker->label(),
                        " gives it, and gather from the variable itself.")};
    }
    if (blocker != nullptr) {
      return {to_string(blocker->label(), " is not known to work row by row. Apply it to the ",
                        "gathered rows alone; if it mixes rows, this changes the model."),
              true};
    }
    const std::string fix =
        to_string("Gather from the table first, and apply ", op.label(), " to the gathered rows.");
    if (!has_dense_gradient_ || !phases_.has_own_gradients()) return {fix};
    return {to_string(fix, " Or: ", kPassKeepSparse, '.')};
  }

  // For one of TensorFlow's gradient nodes whose name does not tell its op.
  Advice advice_for_unknown_gradient() const {
    const Node* first = nullptr;
    const auto consider = [&](const Node* op) {
      if (first == nullptr || op->id < first->id) first = op;
    };
    for (const auto& [node, use] : table_.other_uses) consider(use);
    for (const GatheredTable::Reader& reader : table_.readers) {
      if (!gives_slices(*reader.op)) consider(reader.op);
    }
    if (first != nullptr) return advice_for_use(*first, phases_.has_own_gradients());
    for (const Node* passed : table_.on_the_way) {
      if (!passes_on(*passed)) consider(passed);
    }
    if (first != nullptr) return advice_on_the_way(*first);
    return {
        "Gather from the variable itself, outside any function or loop that makes its gradient "
        "dense."};
  }

  const MeasuredStep& step_;
  const Phases& phases_;
  const GatheredTable& table_;
  const SizedValues& sized_;
  bool has_dense_gradient_ = false;
  absl::flat_hash_map<const Node*, const Node*> first_users_;
  absl::flat_hash_map<const Node*, const Blame*> blames_;  // By the plan's nodes.
  std::deque<Blame> kept_;
};

}  // namespace

void add_cost(std::vector<Cost>& costs, const Cost& cost) {
  const auto known = std::find_if(costs.begin(), costs.end(), [&](const Cost& other) {
    return other.op == cost.op && other.phase == cost.phase;
  });
  if (known == costs.end()) return costs.push_back(cost);
  known->bytes += cost.bytes;
  known->seconds += cost.seconds;
}

std::vector<Cost> table_costs(const MeasuredStep& step, const Phases& phases,
                              const GatheredTable& table, const SizedValues& sized) {
  return TableCosts(step, phases, table, sized).list();
}

}  // namespace runnel::internal
