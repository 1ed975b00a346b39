#include "runnel/ops/support/registry.h"

#include "absl/container/flat_hash_map.h"

namespace runnel::internal {

const std::vector<const OpDef*>& all_ops() {
  static const auto ops = [] {
    std::vector<const OpDef*> all;
#define RUNNEL_CALL(family) family(),
    for (const OpList family : {RUNNEL_FAMILIES(RUNNEL_CALL)}) {
      all.insert(all.end(), family.begin(), family.end());
    }
#undef RUNNEL_CALL
    return all;
  }();
  return ops;
}

const OpDef* find_op(std::string_view name) {
  static const auto by_name = [] {
    absl::flat_hash_map<std::string_view, const OpDef*> all;
    for (const OpDef* op : all_ops()) all[op->name] = op;
    return all;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

}  // namespace runnel::internal
