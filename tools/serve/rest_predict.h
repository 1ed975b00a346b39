#pragma once

#include <string>
#include <string_view>

#include "runnel/tools/serve/servable.h"
#include "runnel/tools/serve/service.h"

namespace runnel::tools {

/// Answers the body of a REST predict request, in row or column form. Throws on a refusal.
std::string rest_predict(const Servable& servable, std::string_view body, const Limits& limits,
                         const RunOptions& options);

}  // namespace runnel::tools
