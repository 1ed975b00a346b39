// What a MetaGraphDef says about its graph, once that is imported.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runnel/io/checkpoint.h"
#include "runnel/io/import/import_graph.h"
#include "runnel/io/proto/saved_model.pb.h"

namespace runnel::internal {

/// The signature that only names a SavedModel's init op.
inline constexpr std::string_view kInitSignature = "__saved_model_init_op";

/// Throws, naming its key, if an entry names no tensor.
std::map<std::string, Signature> read_signatures(const proto::MetaGraphDef& meta_graph,
                                                 const ImportedGraph& imported, Graph& graph);

/// Gives each variable the initializer that the graph has for it, and says if it is trainable.
void describe_variables(const proto::MetaGraphDef& meta_graph, const ImportedGraph& imported,
                        Graph& graph);

/// Gives each variable that the checkpoint holds an initializer that sets that value, and returns
/// those initializers.
std::vector<Value> restore_variables(const proto::MetaGraphDef& meta_graph,
                                     const ImportedGraph& imported, Graph& graph,
                                     const CheckpointReader& checkpoint);

/// In place of that, for a model whose weights are not wanted.
void leave_variables_unset(const proto::MetaGraphDef& meta_graph, Graph& graph);

/// Whether a SavedModel has a variable that its init op does not set.
bool needs_checkpoint(const Graph& graph, const std::vector<Value>& init_steps);

}  // namespace runnel::internal
