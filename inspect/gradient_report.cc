#include "runnel/inspect/gradient_report.h"

#include <algorithm>
#include <deque>

#include "runnel/control_flow/structure.h"
#include "runnel/core/access.h"
#include "runnel/inspect/audit/advice.h"
#include "runnel/inspect/audit/tables.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/autodiff/gradient_observer.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/support/dense_conversion.h"
#include "runnel/ops/support/traits.h"

namespace runnel {
namespace {

using Conversion = GradientReport::Conversion;
using internal::kWhile;
using internal::Role;
using internal::role_of;

// Costs.

constexpr int64_t kFigures = 5;

// The fields of a `GradientCost`, as a matrix of one row.
Value figures_of(const Value& gradient) {
  const Value sizes = shape(gradient, int64);
  const auto bytes = [](const Value& count, DType dtype) {
    return count * (dtype == float64 || dtype == int64 ? 8 : 4);
  };
  const Value one = gradient.graph().constant({1}, int64);
  const Value rows = split(concat({sizes, one}, 0), {1, -1})[0];  // A scalar counts as one row.
  Value touched = rows;
  Value sparse = one * 0;
  if (gradient.is_slices()) {
    const Value ids = gradient.indices();
    const auto [distinct, positions] = unique(ids);
    touched = shape(distinct, int64);
    sparse = bytes(shape(ids, int64), ids.dtype()) +
             bytes(size(gradient.values(), int64), gradient.dtype());
  }
  return stack({one, rows, touched, sparse, bytes(one * reduce_prod(sizes), gradient.dtype())}, 1);
}

// The rows that a value has in all the runs of its block, joined at the top level.
Value collected(Value figures) {
  Graph& graph = figures.graph();
  for (Block* block; (block = figures.output().node->block)->owner != nullptr;) {
    const internal::BlockScope outside(Access::state(graph), block->owner->block);
    const Value history(internal::history_of(*block, figures.output()));
    figures = internal::array_concat(history, graph.constant(Shape{unknown, kFigures}))[0];
  }
  return figures;
}

GradientCost cost_from(const Data& figures) {
  GradientCost cost;
  const std::span<const int64_t> all = figures.values<int64_t>();
  for (size_t i = 0; i < all.size(); i += kFigures) {
    cost.times += all[i];
    cost.rows += all[i + 1];
    cost.rows_touched += all[i + 2];
    cost.sparse_bytes += all[i + 3];
    cost.dense_bytes += all[i + 4];
  }
  return cost;
}

// What blocks a gradient.

// All that a value is computed from, including what decides the course of a loop or a cond.
std::vector<Output> causes_of(Output value) {
  const Node& node = *value.node;
  if (node.op->sources == nullptr) return node.inputs;
  std::vector<Output> causes = node.op->sources(value);
  if (node.op == &kWhile) causes.push_back(node.blocks[0]->results[0]);
  if (node.op == &internal::kIf) causes.push_back(node.inputs[0]);
  return causes;
}

bool only_measures(const Node& node) {
  return role_of(node) == Role::shape || role_of(node) == Role::count;
}

// The first op on the way from `x` to the `ys` that lets no gradient through. Taking a shape counts
// only if nothing else does.
const Node* find_blocker(const Values& ys, Output x) {
  absl::flat_hash_map<Output, std::vector<Output>> users;
  std::deque<Output> pending;
  for (const Value& y : ys) {
    if (users.try_emplace(y.output()).second) pending.push_back(y.output());
  }
  for (; !pending.empty(); pending.pop_front()) {
    for (const Output cause : causes_of(pending.front())) {
      if (!users.contains(cause)) pending.push_back(cause);
      users[cause].push_back(pending.front());
    }
  }
  const Node* measure = nullptr;
  absl::flat_hash_set<Output> seen;
  for (pending = {x}; !pending.empty(); pending.pop_front()) {
    for (const Output user : users[pending.front()]) {
      if (only_measures(*user.node)) {
        measure = user.node;
      } else if (user.node->op->gradient == no_gradient || !is_float(user.type().dtype) ||
                 !is_float(x.type().dtype)) {
        return user.node;
      } else if (seen.insert(user).second) {
        pending.push_back(user);
      }
    }
  }
  return measure;
}

// Builds gradients, and notes where their slices go.
class Recorder : public internal::GradientObserver {
 public:
  Recorder(const Values& ys, const Values& xs, GradientOptions options, bool measures,
           SourceLine line)
      : measures_(measures) {
    std::optional<WarningCapture> quiet;
    if (!ys.empty() && ys[0]) quiet.emplace(ys[0].graph());
    const std::vector<Value> grads = observed_gradients(ys, xs, {}, options, this, line);
    for (size_t i = 0; i < xs.size(); ++i) {
      report.sources.push_back({xs[i], grads[i]});
      if (!grads[i] && xs[i]) report.sources[i].blocked_by = find_blocker(ys, xs[i].output());
      if (!grads[i].is_dense()) continue;
      for (const Node* user : dense_users(xs[i].output())) {
        if (internal::gathered_input(*user) >= 0) report.sources[i].made_dense_by = user;
      }
    }
  }

  GradientReport report;
  std::vector<Value> figures;  // For each conversion, if it measures.

 private:
  struct Arrival {
    Output user;
    bool made_them;
  };

  void on_term(Output value, const Value& term, Output user, bool made_them) override {
    if (!term.is_slices()) return dense_users_[value].push_back(user);
    arrivals_[value].push_back({user, made_them});
    report.sparse_edges.push_back({value, user.node});
  }

  // The ops that give a value dense terms, other than those that only pass them on.
  std::vector<const Node*> dense_users(Output value) {
    std::vector<const Node*> found;
    absl::flat_hash_set<Output> seen;
    for (std::deque pending = {value}; !pending.empty(); pending.pop_front()) {
      for (const Output user : std::vector(dense_users_[pending.front()])) {
        if (!seen.insert(user).second) continue;
        if (internal::only_rearranges(*user.node) && !dense_users_[user].empty()) {
          pending.push_back(user);
        } else {
          found.push_back(user.node);
        }
      }
    }
    return found;
  }

  void on_conversion(Output value, const Value& slices, Cause cause, const Node& forced_by,
                     bool warns) override {
    Conversion conversion = {.value = value,
                             .cause = static_cast<Conversion::Cause>(cause),
                             .forced_by = &forced_by,
                             .warns = warns,
                             .why_unknown = internal::why_shape_is_unknown(slices)};
    if (cause == Cause::dense_term) {
      const std::vector<const Node*> users = dense_users(value);
      if (!users.empty()) conversion.forced_by = users.front();
    }
    if (slices.origin().gather != nullptr) conversion.gathers = {slices.origin().gather};
    trace(conversion);
    report.conversions.push_back(std::move(conversion));
    if (measures_) figures.push_back(figures_of(slices));
  }

  // Follows the slices back to the ops that made them.
  void trace(Conversion& conversion) {
    const auto note = [](std::vector<const Node*>& nodes, const Node* node) {
      if (std::find(nodes.begin(), nodes.end(), node) == nodes.end()) nodes.push_back(node);
    };
    absl::flat_hash_set<Output> seen;
    for (std::deque pending = {conversion.value}; !pending.empty(); pending.pop_front()) {
      const Output value = pending.front();
      for (const auto& [user, made_them] : arrivals_[value]) {
        std::vector<const Node*> left;
        for (const Block* block = user.node->block; !block->encloses(value.node->block);
             block = block->parent) {
          if (block->owner != nullptr) left.insert(left.begin(), block->owner);
        }
        for (const Node* owner : left) note(conversion.passed, owner);
        note(made_them ? conversion.gathers : conversion.passed, user.node);
        if (!made_them && seen.insert(user).second) pending.push_back(user);
      }
    }
    std::reverse(conversion.passed.begin(), conversion.passed.end());
  }

  bool measures_;
  absl::flat_hash_map<Output, std::vector<Arrival>> arrivals_;
  absl::flat_hash_map<Output, std::vector<Output>> dense_users_;
};

// Fixes.

std::string fix_without_option(const Conversion& conversion) {
  const std::string op = conversion.forced_by->label();
  if (conversion.cause == Conversion::Cause::dense_term) {
    return internal::advice_for_use(*conversion.forced_by, false).fix;
  }
  if (conversion.cause == Conversion::Cause::loop_variable) {
    return "The gradient of a variable of " + op +
           " is always dense. Gather from a value that the loop does not change, or keep the rows "
           "in a TensorArray.";
  }
  const Node& node = *conversion.forced_by;
  if (role_of(node) == Role::variable_gather ||
      (role_of(node) == Role::gather && node.input(2).as_index() == 0)) {
    return "Gather once: gather(gather(x, a), b) is gather(x, gather(a, b)).";
  }
  std::string fix = op + " is not known to work row by row, so keep_sparse stops there. ";
  const auto is_loop = [](const Node* passed) { return passed->op == &kWhile; };
  if (std::any_of(conversion.passed.begin(), conversion.passed.end(), is_loop)) {
    return fix +
           "Unstack its result into a TensorArray and read that in the loop: the gradient is "
           "dense from the start, and there is no warning.";
  }
  return fix + "Gather before it, from a value that is laid out by row, or accept the cost.";
}

// `remaining` are the conversions that keep_sparse leaves.
std::string fix_for(const Conversion& conversion, const std::vector<Conversion>& remaining) {
  const std::string option(internal::kPassKeepSparse);
  const Conversion* later = nullptr;
  for (const Conversion& other : remaining) {
    if (other.value == conversion.value) return fix_without_option(other);
    const auto& passed = other.passed;
    if (std::find(passed.begin(), passed.end(), conversion.value.node) != passed.end()) {
      later = &other;
    }
  }
  if (later == nullptr) return option + ": these slices then stay sparse to the end.";
  return to_string(option, ": the slices then get as far as ", later->value.name(), ". ",
                   fix_without_option(*later));
}

// The report, and the values whose fetching measures its conversions and then its sources.
GradientReport explain(const Values& ys, const Values& xs, GradientOptions options, Values* figures,
                       SourceLine line) {
  Recorder recorder(ys, xs, options, figures != nullptr, line);
  GradientReport& report = recorder.report;
  std::vector<Conversion> remaining = report.conversions;
  if (!options.keep_sparse && !remaining.empty()) {
    remaining = Recorder(ys, xs, {.keep_sparse = true}, false, line).report.conversions;
  }
  for (Conversion& conversion : report.conversions) conversion.fix = fix_for(conversion, remaining);
  for (GradientReport::Source& source : report.sources) {
    if (source.made_dense_by == nullptr) continue;
    source.fix = internal::advice_for_use(*source.made_dense_by, !options.keep_sparse).fix;
  }
  if (figures != nullptr) {
    for (const Value& inner : recorder.figures) figures->push_back(collected(inner));
    for (const GradientReport::Source& source : report.sources) {
      figures->push_back(source.gradient ? figures_of(source.gradient) : Value());
    }
  }
  return std::move(report);
}

}  // namespace

GradientReport explain_gradients(const Values& ys, const Values& xs, GradientOptions options,
                                 SourceLine line) {
  return explain(ys, xs, options, nullptr, line);
}

absl::StatusOr<GradientReport> explain_gradients(Session& session, const Values& ys,
                                                 const Values& xs, const std::vector<Feed>& feeds,
                                                 GradientOptions options, SourceLine line) {
  try {
    Values figures;
    GradientReport report = explain(ys, xs, options, &figures, line);
    const absl::StatusOr<Results> results = session.run(figures, feeds);
    if (!results.ok()) return results.status();
    auto result = results->begin();
    for (Conversion& conversion : report.conversions) conversion.cost = cost_from(*result++);
    for (GradientReport::Source& source : report.sources) {
      if (source.gradient) source.cost = cost_from(*result);
      ++result;
    }
    return report;
  } catch (const Error& error) {
    return error.status();
  }
}

}  // namespace runnel
