#pragma once

#include <string>
#include <vector>

#include "runnel/inspect/gradient_report.h"

namespace runnel::tools {

/// The form that docs/sparse-gradients.md describes. `names` has one for each source.
std::string report_to_json(const GradientReport& report, const std::vector<std::string>& names);

}  // namespace runnel::tools
