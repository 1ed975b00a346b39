#pragma once

#include <string>

#include "runnel/io/proto/saved_model.pb.h"

namespace runnel::internal {

/// A model in any of its formats. A bare GraphDef has nothing else in its MetaGraphDef.
struct ModelFile {
  /// Takes what `Model::load` does.
  explicit ModelFile(const std::string& given_path);

  std::string path;    // The file that was read.
  std::string folder;  // Empty unless it is a SavedModel.
  google::protobuf::Arena arena;
  proto::MetaGraphDef* meta_graph = nullptr;
};

/// Null if there is none of this name.
const proto::CollectionDef* find_collection(const proto::MetaGraphDef& meta_graph,
                                            std::string_view name);

}  // namespace runnel::internal
