#include "runnel/io/model_file.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "runnel/io/files.h"
#include "runnel/io/other_formats.h"
#include "runnel/io/tensor_proto.h"

namespace runnel::internal {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;

constexpr int kMostTextNesting = 100;
constexpr char kAssetType[] = "[type.googleapis.com/tensorflow.AssetFileDef]";

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION < 4022000
  void AddError(int line, int column, const std::string& message) override {
#else
  void RecordError(int line, int column, absl::string_view message) override {
#endif
    if (text.empty()) text = to_string("line ", line + 1, ", column ", column + 1, ": ", message);
  }

  std::string text;
};

bool has_nodes(const proto::GraphDef& graph) { return !graph.node().empty(); }
bool has_nodes(const proto::MetaGraphDef& graph) { return has_nodes(graph.graph_def()); }
bool has_nodes(const proto::SavedModel& model) { return !model.meta_graphs().empty(); }

// TensorFlow's `write_graph` writes text by default, whatever the file is called.
bool looks_like_text(std::string_view content) {
  return content.find('\0') == content.npos &&
         (content.find("node {") != content.npos || content.find("node{") != content.npos);
}

template <class Message>
Message* read_message(const std::string& path, google::protobuf::Arena& arena) {
  Message* message = Message::default_instance().New(&arena);
  const std::string content = read_file(path);
  if (!path.ends_with(".pbtxt")) {
    const bool is_parsed = parse(content, *message);
    if (is_parsed && has_nodes(*message)) return message;
    refuse_other_formats(path, content);
    if (is_parsed) return message;
    if (!looks_like_text(content)) {
      const std::string type(message->GetTypeName());
      fail_with(StatusCode::kDataLoss, path, " is damaged, or is not a binary ",
                type.substr(type.rfind('.') + 1), ".");
    }
  }
  refuse_lfs_pointer(path, content);
  const std::string text = absl::StrReplaceAll(content, {{kAssetType, "asset"}});
  const std::string problem = parse_text(text, *message, /*skip_unknown_fields=*/true);
  if (!problem.empty()) fail_with(StatusCode::kDataLoss, path, ", ", problem);
  return message;
}

// The prefix of a folder's latest checkpoint, or of its only one. Empty if it has none.
std::string checkpoint_in(const fs::path& folder) {
  std::vector<std::string> prefixes;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (entry->path().extension() == ".index") prefixes.push_back(folder / entry->path().stem());
  }
  if (prefixes.size() < 2) return prefixes.empty() ? "" : prefixes[0];
  // The folder may have moved since TensorFlow wrote the latest one's path.
  proto::CheckpointState state;
  if (exists(folder / "checkpoint")) parse_text(read_file(folder / "checkpoint"), state, true);
  std::string latest = folder / fs::path(state.model_checkpoint_path()).filename();
  if (std::ranges::count(prefixes, latest) == 0) {
    fail(folder.string(), " has ", prefixes.size(), " checkpoints, and does not say which is the ",
         "latest. Name one by its prefix, such as ", *std::ranges::max_element(prefixes), ".");
  }
  return latest;
}

// The checkpoint that a path names, if it names no model.
std::string checkpoint_at(const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return !exists(path) && exists(path + ".index") ? path : "";
  return saved_model_in(path).empty() && versions_in(path).empty() ? checkpoint_in(path) : "";
}

std::string find_saved_model(const std::string& given_folder) {
  const std::string folder = model_folder(given_folder);
  std::string found = saved_model_in(folder);
  if (found.empty()) {
    fail_with(StatusCode::kNotFound, folder, " has no saved_model.pb",
              folder == given_folder ? ", and no folders of numbered versions." : ".");
  }
  return found;
}

// The graph that is tagged "serve" alone, or else among other tags, or else the only one.
proto::MetaGraphDef* choose_graph(proto::SavedModel& model, const std::string& path) {
  proto::MetaGraphDef* chosen = nullptr;
  std::string all_tags;
  for (proto::MetaGraphDef& graph : *model.mutable_meta_graphs()) {
    const auto& tags = graph.meta_info_def().tags();
    const bool serves = std::find(tags.begin(), tags.end(), "serve") != tags.end();
    if (serves && tags.size() == 1) return &graph;
    if (chosen == nullptr && (serves || model.meta_graphs_size() == 1)) chosen = &graph;
    all_tags += " {" + absl::StrJoin(tags, ", ") + "}";
  }
  if (chosen != nullptr) return chosen;
  if (all_tags.empty()) fail_with(StatusCode::kDataLoss, path, " holds no graph.");
  fail_with(StatusCode::kNotFound, path, " has no graph tagged 'serve', only", all_tags, ".");
}

}  // namespace

std::string parse_text(const std::string& text, google::protobuf::Message& message,
                       bool skip_unknown_fields) {
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(skip_unknown_fields);
  parser.SetRecursionLimit(kMostTextNesting);
  // Some editors start a file with a byte order mark.
  const size_t start = text.starts_with("\xef\xbb\xbf") ? 3 : 0;
  if (parser.ParseFromString(text.substr(start), &message)) return "";
  return error.text.empty() ? "the text is malformed." : error.text;
}

std::string model_folder(const std::string& given_path) {
  const fs::path path = given_path;
  std::error_code error;
  if (!fs::is_directory(path, error)) return path.has_parent_path() ? path.parent_path() : ".";
  if (!saved_model_in(path).empty()) return path;
  const std::map<int64_t, std::string> versions = versions_in(path);
  return versions.empty() ? given_path : versions.rbegin()->second;
}

std::string saved_model_in(const std::string& folder) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (std::string path = fs::path(folder) / name; exists(path)) return path;
  }
  return "";
}

std::map<int64_t, std::string> versions_in(const std::string& folder) {
  std::map<int64_t, std::string> versions;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    int64_t version = 0;
    std::error_code ignored;
    if (name.find_first_not_of("0123456789") == std::string::npos &&
        absl::SimpleAtoi(name, &version) && entry->is_directory(ignored)) {
      versions[version] = std::max(versions[version], entry->path().string());
    }
  }
  if (error) fail_with(StatusCode::kNotFound, "Cannot list ", folder, ": ", error.message(), ".");
  return versions;
}

ModelFile::ModelFile(const std::string& given_path) : checkpoint(checkpoint_at(given_path)) {
  std::error_code error;
  if (checkpoint.empty()) {
    path = fs::is_directory(given_path, error) ? find_saved_model(given_path) : given_path;
  } else if (path = checkpoint + ".meta"; !exists(path)) {
    fail_with(StatusCode::kNotFound, checkpoint,
              " is a checkpoint, which has weights but no graph, and there is no ", path,
              ". Give Runnel a SavedModel or a graph, and this with --checkpoint.");
  }
  if (fs::path(path).stem() == "saved_model") {
    folder = model_folder(path);
    meta_graph = choose_graph(*read_message<proto::SavedModel>(path, arena), path);
  } else if (path.ends_with(".meta") || path.ends_with(".meta.pbtxt")) {
    meta_graph = read_message<proto::MetaGraphDef>(path, arena);
  } else {
    meta_graph = proto::MetaGraphDef::default_instance().New(&arena);
    meta_graph->set_allocated_graph_def(read_message<proto::GraphDef>(path, arena));
  }
  if (meta_graph->graph_def().node().empty()) {
    fail_with(StatusCode::kDataLoss, path, " holds no nodes.");
  }
}

const proto::CollectionDef* find_collection(const proto::MetaGraphDef& meta_graph,
                                            std::string_view name) {
  for (const auto& entry : meta_graph.collection_def()) {
    if (entry.key() == name) return &entry.value();
  }
  return nullptr;
}

}  // namespace runnel::internal
