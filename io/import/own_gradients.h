// A file can replace a node's gradient: by a function that it holds, by another op's gradient, or
// by a name that only the program that wrote the file knows.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/io/import/library.h"
#include "runnel/io/proto/saved_model.pb.h"

namespace runnel::internal {

/// The attribute in which a node names its gradient.
inline constexpr std::string_view kGradientName = "_gradient_op_type";
/// Ends a checkpoint's key for a variable of TensorFlow 2, after the path of its object.
inline constexpr std::string_view kObjectKeySuffix = "/.ATTRIBUTES/VARIABLE_VALUE";

/// A function that gives the gradients of a node's inputs.
struct SavedGradient {
  /// A forward value that the function uses: a tensor, or else a variable.
  struct Capture {
    std::string function;  // The one that computes the tensor. Empty for the top level.
    std::string tensor;
    std::string key;  // The variable's, in the checkpoint.
  };

  std::string function;
  /// Its arguments are the node's inputs if this is set, then the gradients of the node's outputs,
  /// and then the captures.
  bool takes_inputs = false;
  std::vector<Capture> captures = {};
  /// The results for each input: none, a tensor, or the three parts of IndexedSlices. Empty if the
  /// file does not say.
  std::vector<int> result_counts = {};
};

/// A file's gradient functions. Each is imported when `gradients` comes to its node, so the graph
/// keeps these, and a model that is only run pays nothing for them.
class SavedGradients {
 public:
  SavedGradients(const proto::MetaGraphDef& meta_graph, const LoadOptions& options);

  /// By the name that nodes give in `kGradientName`.
  absl::flat_hash_map<std::string, SavedGradient> by_name;
  /// By the function whose gradient it is.
  absl::flat_hash_map<std::string, SavedGradient> by_function;
  /// Filled in when the variables are restored.
  absl::flat_hash_map<std::string, Value> variables_by_key;
  /// Set unless there are no gradient functions.
  std::optional<Library> library;
  int producer;

 private:
  proto::GraphDef functions_;
  LoadOptions options_;
};

}  // namespace runnel::internal
