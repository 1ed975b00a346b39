#include "runnel/io/save_model.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <limits>

#include "runnel/io/checkpoint.h"
#include "runnel/io/export/meta_graph.h"
#include "runnel/io/files.h"

namespace runnel {
namespace internal {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartsOfModel[] = {
    "assets",         "assets.extra",      "debug",
    "fingerprint.pb", "saved_model.pb",    "saved_model.pbtxt",
    "variables",      "keras_metadata.pb", "saved_model.pb.partial"};

std::string serialized(const google::protobuf::MessageLite& message) {
  if (message.ByteSizeLong() > std::numeric_limits<int32_t>::max()) {
    fail_with(absl::StatusCode::kResourceExhausted,
              "The graph is larger than the 2 GB that its format allows. Keep large tensors in ",
              "variables rather than constants.");
  }
  return message.SerializeAsString();
}

// Replacing a folder deletes what it holds, so that must be a SavedModel or, for a draft, a part of
// one.
void require_replaceable(const fs::path& folder, bool is_draft) {
  if (!exists(folder.string())) return;
  const auto refuse = [&](const std::string& reason) {
    fail_with(absl::StatusCode::kFailedPrecondition, "Cannot save a model in place of ",
              folder.string(), ", as ", reason, ".");
  };
  if (!fs::is_directory(folder)) refuse("that is not a folder");
  bool has_graph = false;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (std::count(std::begin(kPartsOfModel), std::end(kPartsOfModel), name) == 0) {
      refuse(to_string("it holds '", name, "', which is no part of a SavedModel"));
    }
    has_graph |= name.starts_with("saved_model.");
  }
  if (!has_graph && !is_draft && !fs::is_empty(folder)) refuse("it has no saved_model.pb");
}

// A link is followed, so that the model is replaced where it is.
std::string resolved(const std::string& folder) {
  if (folder.empty()) fail("The folder's path is empty.");
  const fs::path path = fs::weakly_canonical(fs::absolute(folder));
  return path.has_filename() ? path : path.parent_path();
}

// A folder that takes the place of another when it is committed, and is removed otherwise.
class PendingFolder {
 public:
  explicit PendingFolder(const std::string& folder)
      : path_(resolved(folder)), draft_(PendingFile::draft_of(path_)), lock_(path_) {
    require_replaceable(path_, /*is_draft=*/false);
    require_replaceable(draft_, /*is_draft=*/true);
    fs::remove_all(draft_);
  }
  PendingFolder(const PendingFolder&) = delete;
  PendingFolder& operator=(const PendingFolder&) = delete;
  ~PendingFolder() {
    std::error_code ignored;
    fs::remove_all(draft_, ignored);
  }

  const std::string& draft() const { return draft_; }

  // A plain rename cannot replace a folder that holds anything, so the two change places.
  void commit() const {
    if (std::rename(draft_.c_str(), path_.c_str()) != 0 &&
        ((errno != ENOTEMPTY && errno != EEXIST) ||
         renameat2(AT_FDCWD, draft_.c_str(), AT_FDCWD, path_.c_str(), RENAME_EXCHANGE) != 0)) {
      const int number = errno;
      fail_with(
          absl::ErrnoToStatusCode(number), "Cannot replace ", path_, ": ",
          std::generic_category().message(number),
          ". If its file system cannot exchange two folders, save each version in a new one.");
    }
    sync_parent_folder(path_);
  }

 private:
  std::string path_;
  std::string draft_;
  WriteLock lock_;
};

void write_folder(const std::string& folder, const std::string& model, const NamedTensors& values) {
  try {
    const PendingFolder pending(folder);
    const std::string path = pending.draft() + "/saved_model.pb";
    create_parent_folders(path);
    if (!values.empty()) {
      or_throw(write_checkpoint(pending.draft() + "/variables/variables", values));
    }
    replace_file(path, model);
    pending.commit();
  } catch (const fs::filesystem_error& error) {
    fail_with(absl::ErrnoToStatusCode(error.code().value()), "Cannot save a model in ", folder,
              ": ", error.code().message(), ".");
  }
}

}  // namespace
}  // namespace internal

absl::Status save_model(Session& session, const std::string& folder,
                        const std::map<std::string, Signature>& signatures,
                        const SaveOptions& options) {
  return internal::catching<absl::Status>([&] {
    proto::SavedModel model;
    model.set_saved_model_schema_version(1);
    const std::vector<Variable> variables = internal::export_meta_graph(
        session, signatures, options.extra_variables, *model.add_meta_graphs());
    const Results results = internal::or_throw(session.run(variables));
    NamedTensors values;
    for (size_t i = 0; i < variables.size(); ++i) values[variables[i].name()] = results[i].tensor();
    internal::write_folder(folder, internal::serialized(model), values);
    return absl::OkStatus();
  });
}

absl::Status save_graph_def(const std::string& path, const std::map<std::string, Value>& outputs) {
  return internal::catching<absl::Status>([&] {
    if (path.ends_with(".pbtxt") || path.ends_with(".meta")) {
      fail("Cannot write a binary GraphDef to ", path, ", whose ending names another format.");
    }
    proto::GraphDef definition;
    internal::export_graph(outputs, definition);
    const internal::WriteLock lock(path);
    internal::replace_file(path, internal::serialized(definition));
    return absl::OkStatus();
  });
}

}  // namespace runnel
