#include "runnel/inspect/audit/tables.h"

#include <algorithm>

#include "runnel/control_flow/structure.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/strided.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/state/variable_ops.h"
#include "runnel/ops/support/rows.h"

namespace runnel::internal {
namespace {

using Reader = GatheredTable::Reader;

int axis_read(const Node& reader) {
  std::optional<int64_t> axis = 0;
  if (role_of(reader) == Role::gather) axis = reader.input(2).as_index();
  if (role_of(reader) == Role::variable_gather) axis = reader.attr<int64_t>("batch_dims");
  const Shape& shape = reader.input(gathered_input(reader)).shape;
  return axis && shape.has_rank() ? shape.axis_index(*axis) : 0;
}

// A value on the way back from a reader, with the reader's ids as they apply to it.
struct Visit {
  Output value;
  Reader reader;
  int axis;
  std::vector<const Node*> passed = {};
};

// The first value of a loop's variable that never changes, as TensorFlow's captures are.
std::optional<Output> unchanged_by_loop(Output value) {
  const Node* loop = value.node->block->owner;
  if (value.node->op != &kParameter || loop == nullptr) return {};
  for (int i = 0; i < variable_count(*loop); ++i) {
    if (loop->blocks[0]->parameters[i] != value) continue;
    if (behind_identities(loop->blocks[1]->results[i]) == value) return loop->inputs[i];
  }
  return {};
}

// The inputs from which the rows of the visit's value come.
std::vector<Visit> sources_of(const Visit& visit) {
  const Node& node = *visit.value.node;
  std::vector<Visit> sources;
  const auto follow = [&](int input) -> Visit& {
    Visit& source = sources.emplace_back(visit);
    source.value = node.inputs[input];
    source.passed.push_back(&node);
    return source;
  };
  if (const std::optional<Output> outer = unchanged_by_loop(visit.value)) {
    sources.emplace_back(visit).value = *outer;
  } else if (const RowInputs rows = row_inputs(node, visit.axis + 1)) {
    for (const int input : *rows) follow(input);
  } else if (const RowInputs moved = moved_inputs(node); moved && visit.axis == 0) {
    int64_t start = 0;  // Of the input's rows in the result.
    if (role_of(node) == Role::slice) {
      start = -traits_of(node).part(node).offset /
              std::max<int64_t>(node.input(0).shape.slice(1).num_elements(), 1);
    }
    for (const int input : *moved) {
      Reader& reader = follow(input).reader;
      reader.shift -= start;
      reader.low = std::max(reader.low, -reader.shift);
      reader.high = std::min(reader.high, node.input(input).shape[0] - reader.shift);
      start += node.input(input).shape[0];
    }
  } else if (role_of(node) == Role::transpose && node.input(1).value.size() > visit.axis) {
    follow(0).axis = node.input(0).shape.axis_index(index_at(node.input(1).value, visit.axis));
  } else if (only_rearranges(node)) {
    follow(0).axis = passes_on(node) ? visit.axis : 0;
  } else if (gathered_input(node) < 0 && node.blocks.empty()) {
    const Shape& shape = visit.value.type().shape;
    for (int input = 0; input < node.input_count() && shape.rank() > visit.axis; ++input) {
      const Shape& other = node.input(input).shape;
      const bool is_as_long = other.rank() > visit.axis && other[visit.axis] == shape[visit.axis];
      if (is_as_long && shape[visit.axis] != unknown) follow(input);
    }
  }
  std::erase_if(sources, [](const Visit& source) { return source.value.type().array_depth > 0; });
  return sources;
}

bool is_table(const Visit& visit) {
  const Node& node = *visit.value.node;
  if (node.op == &kVarHandle) return true;
  // Through other ops, a feed is a batch.
  const auto is_passed_on = [](const Node* passed) { return passes_on(*passed); };
  return (node.op == &kPlaceholder || node.op == &kConst) && is_float(node.outputs[0].dtype) &&
         node.outputs[0].shape.rank() >= 2 &&
         std::all_of(visit.passed.begin(), visit.passed.end(), is_passed_on);
}

class TableFinder {
 public:
  explicit TableFinder(const Phases& phases) : phases_(phases) {}

  // A step that fetches no loss may need a gather's ids and table, and not its result.
  void trace(const Node& reader) {
    const int table = gathered_input(reader);
    if (table < 0 || phases_.follows_gradient(reader) ||
        phases_.of(reader) != Phases::Phase::forward) {
      return;
    }
    const RowReading* reading = traits_of(reader).reading;
    const Node& list = *reader.inputs[reading != nullptr ? reading->list : 1].node;
    if (!phases_.is_in_step(reader) &&
        (reader.block->owner != nullptr || !phases_.is_in_step(list))) {
      return;
    }
    absl::flat_hash_set<std::pair<Output, int64_t>> seen;
    for (std::vector<Visit> pending = {{reader.inputs[table], {&reader}, axis_read(reader)}};
         !pending.empty();) {
      const Visit visit = std::move(pending.back());
      pending.pop_back();
      // A second way to a value leads to the same tables.
      if (!seen.emplace(visit.value, visit.reader.shift).second) {
        second_ways_.push_back(visit);
      } else if (is_table(visit)) {
        if (phases_.is_in_step(*visit.value.node)) add(visit);
      } else {
        const std::vector<Visit> sources = sources_of(visit);
        pending.insert(pending.end(), sources.rbegin(), sources.rend());
      }
    }
  }

  std::vector<GatheredTable> finish() {
    // A slice does not make a table, or every split weight would be one.
    std::erase_if(tables_, [](const GatheredTable& table) {
      return std::all_of(table.readers.begin(), table.readers.end(),
                         [](const Reader& reader) { return role_of(*reader.op) == Role::slice; });
    });
    for (GatheredTable& table : tables_) {
      for (const Visit& visit : second_ways_) {
        if (visit.value.node != table.source && !table.on_the_way.contains(visit.value.node))
          continue;
        table.on_the_way.insert(visit.passed.begin(), visit.passed.end());
      }
    }
    return std::move(tables_);
  }

 private:
  void add(const Visit& visit) {
    auto table = std::find_if(tables_.begin(), tables_.end(), [&](const GatheredTable& known) {
      return known.source == visit.value.node;
    });
    if (table == tables_.end()) table = tables_.insert(table, {visit.value.node, visit.axis});
    table->readers.push_back(visit.reader);
    table->on_the_way.insert(visit.passed.begin(), visit.passed.end());
  }

  const Phases& phases_;
  std::vector<GatheredTable> tables_;
  std::vector<Visit> second_ways_;
};

void find_other_uses(const Graph& graph, const Phases& phases, GatheredTable& table) {
  absl::flat_hash_set<const Node*> whole = table.on_the_way;
  whole.insert(table.source);
  absl::flat_hash_set<const Node*> readers;
  for (const Reader& reader : table.readers) readers.insert(reader.op);
  std::vector<const Node*> views;
  for (const Node& node : Access::state(graph).nodes) {
    const bool measures = role_of(node) == Role::shape || role_of(node) == Role::count ||
                          (node.effect == Effect::reads && node.outputs.size() == 1 &&
                           node.outputs[0].dtype == boolean);  // Whether it is initialised.
    if (whole.contains(&node) || readers.contains(&node) || measures || !node.blocks.empty() ||
        phases.of(node) != Phases::Phase::forward || phases.follows_gradient(node)) {
      continue;
    }
    for (const Output input : node.inputs) {
      if (whole.contains(input.node) && only_rearranges(node)) {
        whole.insert(&node);
        views.push_back(&node);
      } else if (whole.contains(input.node)) {
        table.other_uses.try_emplace(&node, &node);
      } else if (const auto found = table.other_uses.find(input.node);
                 found != table.other_uses.end()) {
        const Node* first = found->second;
        table.other_uses.try_emplace(&node, first);
      }
    }
  }
  // A view serves the op that uses it.
  const std::deque<Node>& nodes = Access::state(graph).nodes;
  for (size_t id = nodes.size(); id-- > 0;) {
    const auto use = table.other_uses.find(&nodes[id]);
    if (use == table.other_uses.end()) continue;
    const Node* first = use->second;
    for (const Output input : nodes[id].inputs) {
      if (std::find(views.begin(), views.end(), input.node) == views.end()) continue;
      table.other_uses.try_emplace(input.node, first);
    }
  }
}

}  // namespace

bool GatheredTable::is_read_through(const Node& op) const {
  const auto is_op = [&](const Reader& reader) { return reader.op == &op; };
  return on_the_way.contains(&op) || std::any_of(readers.begin(), readers.end(), is_op);
}

std::vector<GatheredTable> find_tables(const Graph& graph, const Phases& phases) {
  TableFinder finder(phases);
  for (const Node& node : Access::state(graph).nodes) finder.trace(node);
  std::vector<GatheredTable> tables = finder.finish();
  for (GatheredTable& table : tables) find_other_uses(graph, phases, table);
  return tables;
}

int gathered_input(const Node& node) {
  if (const RowReading* reading = row_reading(node)) return reading->table;
  const Role role = role_of(node);
  return role == Role::gather || role == Role::variable_gather || role == Role::gather_nd ? 0 : -1;
}

Value ids_of(const Node& reader) {
  if (const RowReading* reading = row_reading(reader)) return reading->ids(reader);
  const Value indices(reader.inputs[1]);
  return role_of(reader) == Role::gather_nd ? subscript(indices, {Ellipsis{}, Range{0, 1}})
                                            : indices;
}

bool passes_on(const Node& node) {
  return node.op == &kReadVariable || role_of(node) == Role::identity;
}

bool only_rearranges(const Node& node) {
  switch (role_of(node)) {
    case Role::cast:
    case Role::reshape:
    case Role::expand_dims:
    case Role::squeeze:
    case Role::transpose:
    case Role::reverse:
      return true;
    case Role::slice:
      return node.input(0).shape.is_known() &&
             2 * node.outputs[0].shape.num_elements() > node.input(0).shape.num_elements();
    default:
      return passes_on(node);
  }
}

}  // namespace runnel::internal
