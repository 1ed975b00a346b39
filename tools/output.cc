#include "runnel/tools/output.h"

#include <algorithm>
#include <map>

#include "runnel/io/files.h"
#include "runnel/io/npy.h"
#include "runnel/tools/json_values.h"

namespace runnel::tools {

std::vector<std::pair<std::string, Value>> named_parts(const Value& value) {
  if (value.is_sparse() || value.is_slices()) {
    return {{"indices", value.indices()},
            {"values", value.values()},
            {"dense_shape", value.dense_shape()}};
  }
  if (!value.is_ragged()) return {{"", value}};
  std::vector<std::pair<std::string, Value>> parts = {{"values", value.values()}};
  for (int level = 0; level < value.ragged_rank(); ++level) {
    parts.emplace_back(to_string("row_splits_", level), value.row_splits(level));
  }
  return parts;
}

Fetched::Fetched(std::string name, const Value& value, const Data& data)
    : name(std::move(name)), kind(value.is_array() ? Value::Kind::dense : value.kind()) {
  std::vector<Tensor> tensors;
  const auto add_entries = [&](const auto& entries) {
    tensors = {entries.indices(), entries.values(), entries.dense_shape()};
  };
  if (data.is<Tensor>()) tensors.push_back(data.tensor());
  if (data.is<SparseTensor>()) add_entries(data.sparse());
  if (data.is<IndexedSlices>()) add_entries(data.slices());
  if (data.is<RaggedTensor>()) tensors.push_back(data.ragged().values());
  for (int level = 0; level < value.ragged_rank(); ++level) {
    tensors.push_back(narrowed(data.ragged().row_splits()[level], value.row_splits(level).dtype()));
  }
  const auto names = named_parts(value);
  for (size_t i = 0; i < tensors.size(); ++i) parts.emplace_back(names[i].first, tensors[i]);
}

void write_files(const std::vector<Fetched>& outputs, const std::string& folder) {
  std::map<std::string, std::string> output_by_path;
  for (const auto& [name, kind, parts] : outputs) {
    std::string stem = name;
    std::replace(stem.begin(), stem.end(), ':', '_');
    std::replace(stem.begin(), stem.end(), '/', '_');
    for (const auto& [part, tensor] : parts) {
      const std::string path = to_string(folder, '/', stem, part.empty() ? "" : ".", part, ".npy");
      if (!output_by_path.try_emplace(path, name).second) {
        fail("Both '", output_by_path[path], "' and '", name, "' would be written to ", path, ".");
      }
      internal::create_parent_folders(path);
      internal::or_throw(write_npy(path, tensor));
    }
  }
}

}  // namespace runnel::tools
