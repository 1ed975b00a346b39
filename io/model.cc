#include "runnel/io/model.h"

#include "absl/container/flat_hash_set.h"
#include "runnel/io/files.h"
#include "runnel/io/import/emitter.h"
#include "runnel/io/model_file.h"
#include "runnel/io/model_parts.h"
#include "runnel/io/ops/tables.h"
#include "runnel/io/suggestions.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/support/traits.h"

namespace runnel {
namespace internal {

struct ModelState {
  Graph graph;
  ImportedGraph imported;
  std::map<std::string, Signature> signatures;
  ModelSummary summary;

  std::vector<Value> restores;
  std::vector<Value> init_steps;
  std::vector<Feed> assets;
};

namespace {

// A SavedModel's init op, wherever its version of TensorFlow put it. Empty if there is none.
std::string init_op_name(const proto::MetaGraphDef& meta_graph) {
  for (const auto& entry : meta_graph.signature_def()) {
    if (entry.key() == kInitSignature && !entry.value().outputs().empty()) {
      return entry.value().outputs(0).value().name();
    }
  }
  for (const char* name : {"saved_model_main_op", "legacy_init_op"}) {
    const proto::CollectionDef* collection = find_collection(meta_graph, name);
    if (collection != nullptr && !collection->node_list().value().empty()) {
      return collection->node_list().value(0);
    }
  }
  return "";
}

// The operations that a tree of groups runs, in their order.
std::vector<Value> ungrouped(const Value& operation) {
  std::map<int, Value> steps;
  absl::flat_hash_set<const Node*> seen;
  for (std::vector<Node*> pending = {operation.output().node}; !pending.empty();) {
    Node* node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) continue;
    if (role_of(*node) != Role::no_op) {
      steps[node->id] = as_operation(node);
    } else {
      pending.insert(pending.end(), node->control_inputs.begin(), node->control_inputs.end());
    }
  }
  std::vector<Value> ordered;
  ordered.reserve(steps.size());
  for (const auto& [id, step] : steps) ordered.push_back(step);
  return ordered;
}

std::vector<Feed> asset_feeds(const ModelFile& file, const ImportedGraph& imported) {
  const auto& listed = file.meta_graph->asset_file_def();
  std::vector<proto::AssetFileDef> assets(listed.begin(), listed.end());
  const proto::CollectionDef* older = find_collection(*file.meta_graph, "saved_model_assets");
  if (assets.empty() && older != nullptr) {
    for (const proto::CollectionDef::Any& any : older->any_list().value()) {
      proto::AssetFileDef& asset = assets.emplace_back(any.asset());
      if (!any.has_asset() && !parse(any.value(), asset)) fail("An asset's entry is malformed.");
    }
  }
  std::map<std::string, std::string> paths;
  for (const proto::AssetFileDef& asset : assets) {
    paths[asset.tensor_info().name()] = file.folder + "/assets/" + asset.filename();
  }
  std::vector<Feed> feeds;
  feeds.reserve(paths.size());
  for (const auto& [name, path] : paths) feeds.emplace_back(imported.tensor(name), Tensor(path));
  return feeds;
}

// One variable's unknown shape may spread to another's. After a few attempts, any that are left
// keep their shapes, and fail the runs that change those.
std::unique_ptr<ModelState> import_model(const proto::MetaGraphDef& meta_graph,
                                         const LoadOptions& options) {
  constexpr int kMostAttempts = 4;
  absl::flat_hash_set<std::string> reshaped_variables;
  for (int attempt = 1;; ++attempt) {
    const size_t known = reshaped_variables.size();
    auto model = std::make_unique<ModelState>();
    model->graph.on_warning(options.on_warning);
    model->imported = import_graph(meta_graph, options, model->graph, reshaped_variables);
    if (reshaped_variables.size() == known || attempt == kMostAttempts) return model;
  }
}

std::unique_ptr<ModelState> load(const std::string& path, const LoadOptions& options) {
  // The graph and the variables must come from the same save.
  std::optional<ModelFile> opened;
  std::optional<CheckpointReader> checkpoint;
  std::string prefix;
  read_unreplaced(model_folder(path), [&] {
    const std::string& folder = opened.emplace(path).folder;
    const bool has_own = options.checkpoint.empty() && !folder.empty();
    prefix = has_own ? folder + "/variables/variables" : options.checkpoint;
    if (prefix.empty()) prefix = opened->checkpoint;
    checkpoint.reset();
    if (options.reads_weights && (has_own ? exists(prefix + ".index") : !prefix.empty())) {
      checkpoint = or_throw(CheckpointReader::open(prefix));
    }
  });
  const ModelFile& file = *opened;
  const proto::MetaGraphDef& meta_graph = *file.meta_graph;
  std::unique_ptr<ModelState> model;
  concerning(file.path, [&] {
    model = import_model(meta_graph, options);
    model->signatures = read_signatures(meta_graph, model->imported, model->graph);
    describe_variables(meta_graph, model->imported, model->graph);
    if (const std::string name = init_op_name(meta_graph); !file.folder.empty() && !name.empty()) {
      model->init_steps = ungrouped(model->imported.operation(name));
      model->assets = asset_feeds(file, model->imported);
    }
  });
  if (checkpoint) {
    model->restores = restore_variables(meta_graph, model->imported, model->graph, *checkpoint);
  } else if (!options.reads_weights) {
    leave_variables_unset(meta_graph, model->graph);
  } else if (!file.folder.empty() && needs_checkpoint(model->graph, model->init_steps)) {
    fail_with(absl::StatusCode::kNotFound, "The model has variables, but ", prefix,
              ".index is missing. Copy the whole folder, or name another checkpoint.");
  }
  model->summary.path = file.path;
  model->summary.tensorflow_version = meta_graph.meta_info_def().tensorflow_version();
  summarize(meta_graph.graph_def(), model->graph, model->summary);
  return model;
}

}  // namespace
}  // namespace internal

using internal::catching;

absl::StatusOr<Model> Model::load(const std::string& path, const LoadOptions& options) {
  return catching<absl::StatusOr<Model>>([&] { return Model(internal::load(path, options)); });
}

Model::Model(std::unique_ptr<internal::ModelState> state) : state_(std::move(state)) {}
Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

Graph& Model::graph() const { return state_->graph; }

absl::Status Model::initialize(Session& session) const { return initialize(session, {}); }

absl::Status Model::initialize(Session& session, const RunOptions& options) const {
  const auto start = std::chrono::steady_clock::now();
  const auto run = [&](const Values& operations, const std::vector<Feed>& feeds) {
    RunOptions remaining = options;
    if (remaining.timeout) *remaining.timeout -= std::chrono::steady_clock::now() - start;
    return session.run(operations, feeds, remaining).status();
  };
  absl::Status status = run(state_->restores, {});
  if (!status.ok() || state_->init_steps.empty()) return status;
  status = run(state_->init_steps, state_->assets);
  if (!absl::IsUnimplemented(status)) return status;
  // Nothing has run. A step that Runnel cannot take, such as starting a dataset, is left out: the
  // runs that need its state will fail.
  for (const Value& step : state_->init_steps) {
    status = run(step, state_->assets);
    if (!status.ok() && !absl::IsUnimplemented(status)) return status;
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> Model::tensor(const std::string& name) const {
  return catching<absl::StatusOr<Value>>([&] {
    Value value = state_->imported.tensor(name);
    if (internal::is_table(*value.output().node)) {
      fail("'", name,
           "' is a lookup table's handle, which holds no tensor. Use a lookup's result.");
    }
    return value;
  });
}

absl::StatusOr<Value> Model::operation(const std::string& name) const {
  return catching<absl::StatusOr<Value>>([&] { return state_->imported.operation(name); });
}

absl::StatusOr<Signature> Model::signature(const std::string& name) const {
  const auto found = signatures().find(name);
  if (found != signatures().end()) return found->second;
  return absl::NotFoundError(to_string("The model has no signature '", name, "'.",
                                       internal::suggest(name, internal::keys_of(signatures()))));
}

const std::map<std::string, Signature>& Model::signatures() const { return state_->signatures; }

const ModelSummary& Model::summary() const { return state_->summary; }

}  // namespace runnel
