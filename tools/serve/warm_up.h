#pragma once

#include <string>

#include "runnel/tools/serve/servable.h"
#include "runnel/tools/serve/service.h"

namespace runnel::tools {

/// Answers each request of the SavedModel's assets.extra/tf_serving_warmup_requests, if it has that
/// file, `repeats` times. Throws if the file is damaged or a request fails.
void warm_up(const Servable& servable, const std::string& folder, int repeats,
             const Limits& limits);

}  // namespace runnel::tools
