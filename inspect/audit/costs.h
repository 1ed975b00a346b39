// From what a step's kernels did to the user's ops, with causes and fixes.
#pragma once

#include "runnel/inspect/audit/sized_values.h"
#include "runnel/inspect/audit/tables.h"

namespace runnel::internal {

/// Adds a cost to the entry for its op and phase, or as a new one.
void add_cost(std::vector<SparsityAudit::Cost>& costs, const SparsityAudit::Cost& cost);

std::vector<SparsityAudit::Cost> table_costs(const MeasuredStep& step, const Phases& phases,
                                             const GatheredTable& table, const SizedValues& sized);

/// Leaves out the work that `tables` account for.
std::vector<SparsityAudit::Loop> costly_loops(const MeasuredStep& step, const Phases& phases,
                                              const std::vector<SizedValues>& tables);

}  // namespace runnel::internal
