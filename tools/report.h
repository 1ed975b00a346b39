#pragma once

#include <string>
#include <vector>

#include "runnel/inspect/gradient_report.h"
#include "runnel/inspect/sparsity_audit.h"

namespace runnel::tools {

/// The form that docs/sparse-gradients.md describes. `names` has one for each source.
std::string report_to_json(const GradientReport& report, const std::vector<std::string>& names);
std::string audit_to_json(const SparsityAudit& audit);

}  // namespace runnel::tools
