#include <algorithm>

#include "runnel/control_flow/structure.h"
#include "runnel/runtime/passes/passes.h"

namespace runnel::internal {

// The invariant nodes move to the front of the body. There they run only once the condition has
// held, so a loop of no steps still cannot fail on them.
void hoist_invariants(Graph& program) {
  for (Node& loop : program.state().nodes) {
    if (loop.op != &kWhile) continue;
    Invariants invariants(loop);
    std::vector<Node*> nodes = loop.blocks[1]->nodes;
    const auto rest = std::stable_partition(
        nodes.begin(), nodes.end(), [&](const Node* node) { return invariants.contains(*node); });
    for (auto moved = nodes.begin(); moved != rest; ++moved) {
      // Only a constant can be invariant and still wait for something. That still has to run.
      for (Node* before : std::exchange((*moved)->control_inputs, {})) {
        loop.blocks[1]->targets.push_back(before);
      }
    }
    loop.blocks[1]->hoisted = static_cast<int>(rest - nodes.begin());
    loop.blocks[1]->nodes = std::move(nodes);
  }
}

}  // namespace runnel::internal
