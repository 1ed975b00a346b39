// The op behind `custom_gradient`, which also carries a loaded graph's own gradients.
#pragma once

#include <functional>

#include "runnel/core/graph_state.h"

namespace runnel::internal {

/// TensorFlow's IdentityN: output i is input i, so a plan can leave it out.
extern const OpDef kCustomGradient;

/// Adds such a node to the open block. `rule` is its gradient rule.
Node* add_custom_gradient(GraphState& state, std::vector<Output> inputs,
                          std::function<void(Backward&)> rule, Attrs attrs = {});

}  // namespace runnel::internal
