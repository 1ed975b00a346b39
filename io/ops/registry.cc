#include "runnel/io/ops/registry.h"

#include "absl/container/flat_hash_map.h"
#include "runnel/io/tensor_proto.h"

namespace runnel::internal {

const std::vector<const OpDef*>& all_ops() {
  static const auto ops = [] {
    std::vector<const OpDef*> all;
#define RUNNEL_CALL(family) family(),
    for (const OpList family :
         {RUNNEL_FAMILIES(RUNNEL_CALL) element_text_ops(), token_ops(), pattern_ops(), hash_ops(),
          table_ops(), vocabulary_ops(), example_ops(), decoding_ops()}) {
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

proto::NodeDef definition_of(const Node& node) {
  proto::NodeDef definition;
  if (!parse(node.attr<std::string>(kDefinition), definition)) fail("Its attributes are damaged.");
  return definition;
}

}  // namespace runnel::internal
