// Data to and from the JSON forms that docs/command.md and docs/serving.md describe.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runnel/platform/printable.h"
#include "runnel/tools/output.h"

namespace runnel::tools {

/// A scalar or nested lists, whose nesting gives the shape.
Tensor from_lists(const nlohmann::json& value, DType dtype);

/// Reads an object from name to value. `dtype_of` gives the dtype that each input's elements should
/// have: plain lists take it, and typed tensors are `narrowed` to it.
std::map<std::string, Data> parse_inputs(std::string_view json,
                                         absl::FunctionRef<DType(const std::string&)> dtype_of);

/// float64 as float32, or int64 as a smaller integer, if `dtype` is that; any other tensor as it
/// is. Throws if an element is out of range.
Tensor narrowed(const Tensor& tensor, DType dtype);

using internal::json_string;
/// With U+FFFD for any bytes that are not UTF-8.
std::string as_utf8(std::string_view text);

/// In all of these, a string that is not UTF-8 is written in base64.
enum class JsonStyle {
  command,        // Strict JSON: NaN and the infinities are strings.
  serving,        // TensorFlow Serving's: those words are bare, and a whole float ends in ".0".
  serving_bytes,  // The same, with every string in base64.
};

/// `index` counts in row-major order.
void append_element(std::string& json, const Tensor& tensor, int64_t index, JsonStyle style);

std::string outputs_to_json(const std::vector<Fetched>& outputs);

}  // namespace runnel::tools
