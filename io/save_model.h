// Saving graphs in TensorFlow's formats, for `Model::load` or TensorFlow itself to load.
// docs/formats.md says what becomes of each part of a graph.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runnel/io/model.h"
#include "runnel/ops/state/variables.h"

namespace runnel {

struct SaveOptions {
  /// Variables to save although no signature needs them, such as an optimizer's.
  std::vector<Variable> extra_variables = {};
};

/// Writes a SavedModel with what the signatures need of the session's graph, variables and tables.
///
///     absl::Status status = save_model(session, "path/to/model",
///         {{"serving_default", {.inputs = {{"x", x}}, .outputs = {{"y", y}}}}});
///
/// An output that is an array is stacked, and an operation becomes a bool that is true once it has
/// run. An op that TensorFlow lacks, such as one of your own, gives UNIMPLEMENTED.
///
/// The folder must be new, empty or a SavedModel, which is replaced. If the save fails, or the
/// process is killed, it holds either the previous model or this one, whole. Writers of one folder
/// take turns, and FOLDER.partial is their workspace.
absl::Status save_model(Session& session, const std::string& folder,
                        const std::map<std::string, Signature>& signatures,
                        const SaveOptions& options = {});

/// Writes a binary GraphDef with what one run of the outputs needs, as safely. Each output is the
/// node named by its key; one with parts is KEY/values and so on. Placeholders keep their names.
/// The file holds no variable's value: give `Model::load` a `Saver`'s checkpoint.
absl::Status save_graph_def(const std::string& path, const std::map<std::string, Value>& outputs);

}  // namespace runnel
