// The ops that read text, examples and audio. They stand here for the libraries that they need.
#pragma once

#include "runnel/io/proto/graph.pb.h"
#include "runnel/ops/support/registry.h"

namespace runnel::internal {

OpList element_text_ops();
OpList token_ops();
OpList pattern_ops();
OpList hash_ops();
OpList table_ops();
OpList vocabulary_ops();
OpList example_ops();
OpList decoding_ops();

/// The op of this name, among these or the library's own, or null.
const OpDef* find_op(std::string_view name);
const std::vector<const OpDef*>& all_ops();

/// An op with several lists of inputs or outputs keeps its attributes as TensorFlow has them: this
/// one holds a serialized NodeDef with all of them, which saving writes out again.
inline constexpr std::string_view kDefinition = "definition";
proto::NodeDef definition_of(const Node& node);

}  // namespace runnel::internal
