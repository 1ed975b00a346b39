// Describes the parts of a graph that are to be saved, in TensorFlow's messages.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runnel/io/model.h"
#include "runnel/io/proto/saved_model.pb.h"
#include "runnel/ops/state/variables.h"

namespace runnel::internal {

/// Fills in a MetaGraphDef with what the signatures need and with `extra`. Returns the variables
/// that its saver restores, each from the key that is its name.
std::vector<Variable> export_meta_graph(Session& session,
                                        const std::map<std::string, Signature>& signatures,
                                        const std::vector<Variable>& extra,
                                        proto::MetaGraphDef& meta_graph);

/// See `save_graph_def`.
void export_graph(const std::map<std::string, Value>& outputs, proto::GraphDef& definition);

}  // namespace runnel::internal
