#pragma once

#include <map>
#include <string>

#include "runnel/io/proto/saved_model.pb.h"

namespace runnel::internal {

/// A model in any of its formats. A bare GraphDef has nothing else in its MetaGraphDef.
struct ModelFile {
  /// Takes what `Model::load` does.
  explicit ModelFile(const std::string& given_path);

  std::string path;        // The file that was read.
  std::string folder;      // Empty unless it is a SavedModel.
  std::string checkpoint;  // Its prefix, if the path named a checkpoint.
  google::protobuf::Arena arena;
  proto::MetaGraphDef* meta_graph = nullptr;
};

/// Reads a message in protobuf's text format. Returns where and why that failed, or else nothing.
std::string parse_text(const std::string& text, google::protobuf::Message& message,
                       bool skip_unknown_fields);

/// The folder that a save replaces, if `Model::load`'s path leads to a SavedModel. Otherwise, the
/// folder of the file.
std::string model_folder(const std::string& given_path);

/// The path of the folder's saved_model.pb or .pbtxt. Empty if it is not a SavedModel.
std::string saved_model_in(const std::string& folder);

/// The paths of the subfolders that are named by numbers. Throws if the folder cannot be listed.
std::map<int64_t, std::string> versions_in(const std::string& folder);

/// Null if there is none of this name.
const proto::CollectionDef* find_collection(const proto::MetaGraphDef& meta_graph,
                                            std::string_view name);

}  // namespace runnel::internal
