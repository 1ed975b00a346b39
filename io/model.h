// Loading TensorFlow's graphs. docs/formats.md says what becomes of each part of a file.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/core/op.h"
#include "runnel/runtime/session.h"

namespace runnel {
namespace internal {
struct ModelState;
}

/// An op of your own, for the nodes that have its name. They may have any number of inputs, so its
/// shape rule must check that. It must outlive the model.
struct CustomOp {
  CustomOp(const OpDef& op, std::vector<std::string> outputs = {})
      : op(&op), outputs(std::move(outputs)) {}

  const OpDef* op;
  /// TensorFlow's names for the outputs, by which functions refer to them. Not needed if there is
  /// only one.
  std::vector<std::string> outputs;
};

struct LoadOptions {
  /// The prefix of the checkpoint that holds the variables. By default, a SavedModel's own.
  std::string checkpoint = {};
  /// These come before Runnel's ops of the same names.
  std::vector<CustomOp> ops = {};
  /// The graph's handler, as `Graph::on_warning` sets it, which also gets the warnings of loading.
  WarningHandler on_warning = log_warning;
  /// If false, no checkpoint is read or needed. That is enough to look at a model.
  bool reads_weights = true;
};

/// A way to call a SavedModel. Its values may be dense, sparse, slices or ragged, and are valid
/// while their graph is.
struct Signature {
  /// Feeds for all of the inputs. Their dtypes are checked but, as in TensorFlow Serving, not their
  /// shapes.
  absl::StatusOr<std::vector<Feed>> feeds(const std::map<std::string, Data>& data) const;

  std::map<std::string, Value> inputs;
  std::map<std::string, Value> outputs;
  /// For the inputs that may be left out.
  std::map<std::string, Tensor> defaults = {};
  std::string method_name = {};
};

/// What a model's file holds.
struct ModelSummary {
  std::string path;
  std::string tensorflow_version;  // Empty if the file does not say.
  /// The names of the top level's placeholders, and of its nodes that no other node uses.
  std::vector<std::string> placeholders;
  std::vector<std::string> last_nodes;
  /// The nodes of each op, in the graph and all of its functions.
  std::map<std::string, int64_t> op_counts;
  /// The ops that fail a run which needs them, each with a node's name.
  std::map<std::string, std::string> unsupported_ops;
  /// The errors of nodes that make no sense, such as a product of mismatched shapes.
  std::vector<std::string> invalid_nodes;
};

/// A loaded graph. It is an ordinary `Graph`, which can be added to, differentiated and trained.
/// The model owns the graph, so it must outlive its values, signatures and sessions. While nothing
/// adds to the graph, any number of threads may use it.
///
///     absl::StatusOr<Model> model = Model::load("path/to/model");
///     Session session(model->graph());
///     absl::Status status = model->initialize(session);
class Model {
 public:
  /// Takes a SavedModel's folder, a folder of numbered versions (for the highest), a GraphDef (.pb
  /// or .pbtxt), a MetaGraphDef (.meta), or the prefix or folder of a checkpoint that has one
  /// beside it. An op that Runnel lacks is no error until it is needed.
  static absl::StatusOr<Model> load(const std::string& path, const LoadOptions& options = {});

  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  /// It stays where it is when the model is moved. A restored variable's initializer gives it the
  /// checkpoint's value, so `global_variables_initializer` can be used after adding variables.
  Graph& graph() const;
  /// Sets the variables that the checkpoint had, then runs a SavedModel's init op.
  absl::Status initialize(Session& session) const;
  /// The same within limits. The timeout covers all of its runs together.
  absl::Status initialize(Session& session, const RunOptions& options) const;

  // If there is no such name, these give NOT_FOUND with the nearest ones.

  /// "node:1", or "node" for its first output. Tensors inside loops and conds have no value.
  absl::StatusOr<Value> tensor(const std::string& name) const;
  /// A node, to be run for its effects.
  absl::StatusOr<Value> operation(const std::string& name) const;
  absl::StatusOr<Signature> signature(const std::string& name = "serving_default") const;

  const std::map<std::string, Signature>& signatures() const;
  const ModelSummary& summary() const;

 private:
  explicit Model(std::unique_ptr<internal::ModelState> state);

  std::unique_ptr<internal::ModelState> state_;
};

}  // namespace runnel
