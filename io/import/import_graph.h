#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "runnel/io/import/emitter.h"
#include "runnel/io/import/own_gradients.h"
#include "runnel/io/model.h"

namespace runnel::internal {

/// What the nodes of a GraphDef's top level became.
struct ImportedGraph {
  struct Entry {
    /// One that could not be imported, and that nothing uses, fails any run that needs it.
    std::vector<Value> outputs;
    Value operation;  // None for a node inside a loop or a cond.
  };

  /// These throw, as `Model` describes.
  Value tensor(const std::string& name) const;
  Value operation(const std::string& name) const;

  absl::flat_hash_map<std::string, Entry> nodes;
  absl::flat_hash_map<Output, SavedKey> restored_keys;
  const Graph* graph = nullptr;
  std::shared_ptr<SavedGradients> gradients;
};

/// Adds a GraphDef's nodes to an empty graph. Throws if they are inconsistent.
///
/// The `reshaped_variables` get unknown shapes. If an Assign turns out to reshape others, they are
/// added, and the graph should be imported again.
ImportedGraph import_graph(const proto::MetaGraphDef& meta_graph, const LoadOptions& options,
                           Graph& graph, absl::flat_hash_set<std::string>& reshaped_variables);

/// Fills in what a summary says of nodes and ops.
void summarize(const proto::GraphDef& definition, const Graph& graph, ModelSummary& summary);

/// For a placeholder that was imported, a value that can be fed in its place with any shape.
Value unchecked_input(const Value& input);

}  // namespace runnel::internal
