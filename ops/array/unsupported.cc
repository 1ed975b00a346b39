#include "runnel/ops/array/unsupported.h"

#include <map>

namespace runnel::internal {

// It counts as reading, so that no pass evaluates it.
const OpDef kUnsupported = {.name = "Unsupported", .effect = Effect::reads};

void require_supported(const std::vector<const Node*>& nodes) {
  std::map<std::string, const Node*> first_use;
  for (const Node* node : nodes) {
    if (node->op != &kUnsupported) continue;
    const Node*& first = first_use[node->attr<std::string>("op")];
    if (first == nullptr || node->id < first->id) first = node;
  }
  if (first_use.empty()) return;
  std::string list;
  for (const auto& [op, node] : first_use) list += to_string("\n  ", op, " (\"", node->name, "\")");
  fail_with(absl::StatusCode::kUnimplemented, "This needs ops that Runnel does not support:", list);
}

}  // namespace runnel::internal
