#include "runnel/inspect/sparsity_audit.h"

#include <algorithm>
#include <ostream>

#include "absl/strings/str_format.h"
#include "runnel/core/catching.h"
#include "runnel/inspect/audit/advice.h"
#include "runnel/inspect/audit/costs.h"
#include "runnel/inspect/format_bytes.h"
#include "runnel/ops/support/traits.h"
#include "runnel/platform/printable.h"
#include "runnel/runtime/exchange.h"

namespace runnel {
namespace {

using namespace internal;

SparsityAudit::Table count_rows(const GatheredTable& table, MeasuredStep& step) {
  const Shape shape = step.shape_of(*table.source);
  const int64_t rows = shape.rank() > table.axis ? shape[table.axis] : 0;
  absl::flat_hash_set<int64_t> touched;
  for (const GatheredTable::Reader& reader : table.readers) {
    for (const int64_t id : step.ids_read(*reader.op)) {
      if (id >= reader.low && id < reader.high) touched.insert(id + reader.shift);
    }
  }
  const auto* variable = table.source->find_attr<std::string>("shared_name");
  return {variable != nullptr ? *variable : table.source->name, rows,
          std::min<int64_t>(std::ssize(touched), rows)};
}

// A dense gradient that no update takes is linked to its table by nothing but its size.
void add_unused_gradients(const MeasuredStep& step, const Phases& phases, int64_t size,
                          const GatheredTable& table, std::vector<SizedValues>& sized, size_t own) {
  for (const Work& work : step.work()) {
    const Node& node = *work.node;
    const Node* original = phases.find(node.name);
    const bool scatters = scatters_into_zeros(node) || role_of(node) == Role::sparse_product;
    if (!scatters || original == nullptr || !phases.follows_gradient(*original) ||
        work.output().shape.num_elements() != size ||
        role_of(*node.inputs[1].node) == Role::unique) {
      continue;
    }
    const Node& op = phases.user_op(*original);
    const bool may_be_its = &op == original || table.is_read_through(op);
    const auto has_it = [&](const SizedValues& other) {
      return other.contains(work.output().value);
    };
    if (may_be_its && std::none_of(sized.begin(), sized.end(), has_it)) {
      sized[own].add(work.output().value);
    }
  }
}

SparsityAudit audit(Session& session, const Values& fetches, const std::vector<Feed>& feeds) {
  std::vector<Tensor> fed;
  const Request request = make_request(session.graph(), fetches, feeds, fed);
  const Phases phases(session.graph(), request);
  const std::vector<GatheredTable> tables = find_tables(session.graph(), phases);
  std::vector<const Node*> readers;
  for (const GatheredTable& table : tables) {
    for (const GatheredTable::Reader& reader : table.readers) readers.push_back(reader.op);
  }
  MeasuredStep step(session, request, std::move(fed), readers);

  SparsityAudit found;
  std::vector<SizedValues> sized;
  for (const GatheredTable& table : tables) {
    found.tables.push_back(count_rows(table, step));
    SizedValues& values = sized.emplace_back(step, std::vector{found.tables.back().rows},
                                             step.shape_of(*table.source).num_elements());
    for (const Work& work : step.work()) {
      for (const Work::Operand& operand : work.operands) {
        const Node& source = *operand.value.node;
        const bool is_table = source.name == table.source->name && source.inputs.empty() &&
                              operand.shape == step.shape_of(*table.source);
        if (is_table && !values.contains(operand.value)) values.add(operand.value);
      }
    }
  }
  for (size_t i = 0; i < tables.size(); ++i) {
    add_unused_gradients(step, phases, step.shape_of(*tables[i].source).num_elements(), tables[i],
                         sized, i);
    found.tables[i].costs = table_costs(step, phases, tables[i], sized[i]);
  }
  found.loops = costly_loops(step, phases, sized);
  return found;
}

// Costs that stem from one op share a fix, which is printed once, after them.
void print(std::ostream& out, const std::vector<SparsityAudit::Cost>& costs) {
  std::vector<std::string_view> fixes;
  for (const SparsityAudit::Cost& cost : costs) {
    if (std::find(fixes.begin(), fixes.end(), cost.fix) == fixes.end()) fixes.push_back(cost.fix);
  }
  for (const std::string_view fix : fixes) {
    for (const SparsityAudit::Cost& cost : costs) {
      if (cost.fix != fix) continue;
      out << absl::StrFormat("  %-9s %s: %s, %.3g ms\n            %s\n", to_string(cost.phase),
                             describe(*cost.op), format_bytes(cost.bytes), cost.seconds * 1000,
                             internal::printable(cost.cause));
    }
    out << "  fix       " << internal::printable(fix) << '\n';
  }
}

}  // namespace

bool SparsityAudit::is_clean() const {
  const auto has_no_cost = [](const Table& table) { return table.costs.empty(); };
  return loops.empty() && std::all_of(tables.begin(), tables.end(), has_no_cost);
}

absl::StatusOr<SparsityAudit> audit_sparsity(Session& session, const Values& fetches,
                                             const std::vector<Feed>& feeds) {
  return catching<absl::StatusOr<SparsityAudit>>([&] { return audit(session, fetches, feeds); },
                                                 absl::StatusCode::kInternal);
}

std::ostream& operator<<(std::ostream& out, SparsityAudit::Phase phase) {
  constexpr const char* kNames[] = {"forward", "gradient", "update"};
  return out << kNames[static_cast<int>(phase)];
}

std::ostream& operator<<(std::ostream& out, const SparsityAudit& audit) {
  if (audit.tables.empty()) out << "The step gathers from no table.\n";
  for (const SparsityAudit::Table& table : audit.tables) {
    out << internal::printable(table.name) << ": " << table.rows_touched << " of " << table.rows
        << " rows touched" << (table.costs.empty() ? ", and no work on the others.\n" : ".\n");
    print(out, table.costs);
  }
  for (const SparsityAudit::Loop& loop : audit.loops) {
    out << describe(*loop.op) << ": each step costs as much as the whole sequence.\n";
    print(out, loop.costs);
  }
  return out;
}

}  // namespace runnel
