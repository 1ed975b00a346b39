// Data to and from the JSON forms that docs/command.md describes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runnel/tools/output.h"

namespace runnel::tools {

/// Reads an object from name to value. `dtype_of` gives the dtype that each input's elements should
/// have: plain lists take it, and typed tensors are `narrowed` to it.
std::map<std::string, Data> parse_inputs(std::string_view json,
                                         absl::FunctionRef<DType(const std::string&)> dtype_of);

/// float64 as float32, or int64 as a smaller integer, if `dtype` is that; any other tensor as it
/// is. Throws if an element is out of range.
Tensor narrowed(const Tensor& tensor, DType dtype);

std::string outputs_to_json(const std::vector<Fetched>& outputs);

}  // namespace runnel::tools
