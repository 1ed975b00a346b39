#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runnel/core/data.h"
#include "runnel/core/value.h"

namespace runnel::tools {

/// A dense value's one part has no name. The others are "indices", "values" and "dense_shape", or
/// "values", "row_splits_0" and so on.
std::vector<std::pair<std::string, Value>> named_parts(const Value& value);

/// A result of a run, as the tensors that it is made of.
struct Fetched {
  Fetched(std::string name, const Value& value, const Data& data);

  std::string name;
  Value::Kind kind;
  /// As `named_parts` lists them.
  std::vector<std::pair<std::string, Tensor>> parts;
};

/// Writes each part as FOLDER/NAME.npy or FOLDER/NAME.PART.npy.
void write_files(const std::vector<Fetched>& outputs, const std::string& folder);

}  // namespace runnel::tools
