#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "runnel/tools/serve/inference.h"

namespace runnel::tools {

// These answer a REST request's object with JSON. They throw on a refusal.

/// In row or column form.
std::string rest_predict(const Inference& inference, const std::string& signature_name,
                         nlohmann::json request);
std::string rest_classify(const Inference& inference, const std::string& signature_name,
                          const nlohmann::json& request);
std::string rest_regress(const Inference& inference, const std::string& signature_name,
                         const nlohmann::json& request);

}  // namespace runnel::tools
