#include "runnel/tools/json_values.h"

#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "runnel/core/dispatch.h"
#include "runnel/io/files.h"
#include "runnel/tools/json_parser.h"

namespace runnel::tools {
namespace {

using Json = nlohmann::json;

template <class T, class From>
T in_range(From number) {
  bool fits = false;
  if constexpr (std::is_floating_point_v<T>) {
    fits = !std::isfinite(number) || std::isfinite(static_cast<T>(number));
  } else {
    fits = std::in_range<T>(number);
  }
  if (!fits) fail(number, " is out of range for ", dtype_of<T>, ".");
  return static_cast<T>(number);
}

template <class T>
T to_element(const Json& value) {
  if constexpr (std::same_as<T, std::string>) {
    if (value.is_string()) return value.get<std::string>();
    std::string bytes;
    if (value.contains("b64") && value["b64"].is_string()) {
      if (absl::Base64Unescape(value["b64"].get<std::string>(), &bytes)) return bytes;
      fail(describe(value["b64"]), " is not base64.");
    }
  } else if constexpr (std::same_as<T, bool>) {
    if (value.is_boolean()) return value.get<bool>();
  } else if constexpr (std::is_floating_point_v<T>) {
    if (value.is_number()) return in_range<T>(value.get<double>());
    for (const auto& [word, number] : kNonFinite) {
      if (value.is_string() && value.get<std::string>() == word) return static_cast<T>(number);
    }
  } else {
    if (value.is_number_unsigned()) return in_range<T>(value.get<uint64_t>());
    if (value.is_number_integer()) return in_range<T>(value.get<int64_t>());
  }
  fail("Expected ", dtype_of<T>, ", but got ", describe(value), ".");
}

void flatten(const Json& value, const Shape& shape, int axis, std::vector<const Json*>& elements) {
  if (axis == shape.rank()) return elements.push_back(&value);
  if (!value.is_array() || std::ssize(value) != shape[axis]) {
    fail("The lists are uneven: along axis ", axis, " the first has ", shape[axis], " items, but ",
         "another ", value.is_array() ? to_string("has ", value.size()) : "is no list", ".");
  }
  for (const Json& item : value) flatten(item, shape, axis + 1, elements);
}

const Json& field(const Json& object, const char* name) {
  if (!object.contains(name)) fail("The field \"", name, "\" is missing.");
  return object[name];
}

DType to_dtype(const Json& name) {
  for (const DType dtype : {float32, float64, int32, int64, uint8, boolean, string}) {
    if (name.is_string() && name.get<std::string>() == name_of(dtype)) return dtype;
  }
  fail("The dtype must be float32, float64, int32, int64, uint8, bool or string, but is ",
       describe(name), ".");
}

Tensor to_tensor(const Json& value, DType wanted) {
  if (!value.is_object() || value.contains("b64")) return from_lists(value, wanted);
  Tensor tensor = from_lists(field(value, "values"),
                             value.contains("dtype") ? to_dtype(value["dtype"]) : wanted);
  if (value.contains("shape")) {
    const Tensor sizes = from_lists(value["shape"], int64);
    const Shape shape(sizes.values<int64_t>());
    if (sizes.rank() != 1 || shape.num_elements() != tensor.size()) {
      fail("There are ", tensor.size(), " values, which the shape ", format_values(sizes),
           " does not hold.");
    }
    tensor = tensor.reshaped(shape);
  }
  return narrowed(tensor, wanted);
}

Data to_data(const Json& value, DType wanted) {
  if (!value.contains("kind") || value["kind"] == "dense") return to_tensor(value, wanted);
  const Json& kind = value["kind"];
  const Tensor values = to_tensor(field(value, "values"), wanted);
  if (kind == "ragged") {
    std::vector<Tensor> splits;
    for (const Json& level : field(value, "row_splits")) splits.push_back(to_tensor(level, int64));
    return RaggedTensor(values, splits);
  }
  if (kind != "sparse" && kind != "indexed_slices") {
    fail("The kind must be sparse, indexed_slices or ragged, but is ", describe(kind), ".");
  }
  Tensor indices = to_tensor(field(value, "indices"), int64);
  const Tensor dense_shape = to_tensor(field(value, "dense_shape"), int64);
  if (kind == "indexed_slices") return IndexedSlices(indices, values, dense_shape);
  if (indices.shape() == Shape{0}) indices = indices.reshaped({0, dense_shape.size()});
  return SparseTensor(indices, values, dense_shape);
}

template <class To, class From>
Tensor converted(const Tensor& tensor) {
  Tensor result = Tensor::zeros(dtype_of<To>, tensor.shape());
  const std::span<const From> given = tensor.values<From>();
  std::transform(given.begin(), given.end(), result.mutable_data<To>(), in_range<To, From>);
  return result;
}

void append_string(std::string& json, const std::string& bytes, JsonStyle style) {
  const bool has_zero = bytes.find('\0') != std::string::npos;
  if (style == JsonStyle::serving || (style == JsonStyle::command && !has_zero)) {
    const std::string quoted = json_string(bytes);
    if (quoted.find("\ufffd") == std::string::npos || as_utf8(bytes) == bytes) {
      json += quoted;
      return;
    }
  }
  json += R"({"b64": ")" + absl::Base64Escape(bytes) + "\"}";
}

template <class T>
void append_number(std::string& json, T number, JsonStyle style) {
  if (!std::isfinite(number)) {
    const std::string_view word = word_for(static_cast<double>(number));
    json += style == JsonStyle::command ? json_string(word) : std::string(word);
    return;
  }
  std::array<char, 32> buffer{};
  const std::string_view digits(buffer.data(),
                                std::to_chars(buffer.begin(), buffer.end(), number).ptr);
  json += digits;
  // Otherwise it is read as an integer, which has no negative zero, and may change a list's dtype.
  const bool must_show_point = style != JsonStyle::command || digits == "-0";
  if (std::is_floating_point_v<T> && must_show_point && digits.find_first_of(".e") == digits.npos) {
    json += ".0";
  }
}

template <class T>
void append_value(std::string& json, const T& element, JsonStyle style) {
  if constexpr (std::same_as<T, std::string>) {
    append_string(json, element, style);
  } else if constexpr (std::same_as<T, bool>) {
    json += element ? "true" : "false";
  } else {
    append_number(json, element, style);
  }
}

template <class Items, class Append>
void append_list(std::string& json, const Items& items, Append append) {
  json += '[';
  const char* separator = "";
  for (const auto& item : items) append(json += std::exchange(separator, ", "), item);
  json += ']';
}

void append_tensor(std::string& json, const Tensor& tensor) {
  const auto append = [](std::string& text, const auto& element) {
    append_value(text, element, JsonStyle::command);
  };
  json += to_string(R"({"dtype": ")", tensor.dtype(), R"(", "shape": )");
  append_list(json, tensor.shape(), append);
  json += R"(, "values": )";
  dispatch(tensor.dtype(), [&]<class T>() { append_list(json, tensor.values<T>(), append); });
  json += '}';
}

void append_output(std::string& json, const Fetched& output) {
  using Kind = Value::Kind;
  if (output.kind == Kind::dense) return append_tensor(json, output.parts[0].second);
  if (output.kind == Kind::none) {
    json += "null";
    return;
  }
  if (output.kind == Kind::ragged) {
    append_tensor(json += R"({"kind": "ragged", "values": )", output.parts[0].second);
    append_list(json += R"(, "row_splits": )", std::span(output.parts).subspan(1),
                [](std::string& text, const auto& part) { append_tensor(text, part.second); });
  } else {
    json += output.kind == Kind::sparse ? R"({"kind": "sparse")" : R"({"kind": "indexed_slices")";
    for (const auto& [name, part] : output.parts)
      append_tensor(json += ", \"" + name + "\": ", part);
  }
  json += '}';
}

}  // namespace

Tensor from_lists(const Json& value, DType dtype) {
  Shape shape;
  for (const Json* first = &value; first->is_array(); first = &first->front()) {
    shape.push_back(std::ssize(*first));
    if (first->empty()) break;
  }
  std::vector<const Json*> elements;
  flatten(value, shape, 0, elements);
  Tensor tensor = Tensor::zeros(dtype, shape);
  dispatch(dtype, [&]<class T>() {
    std::transform(elements.begin(), elements.end(), tensor.mutable_data<T>(),
                   [](const Json* element) { return to_element<T>(*element); });
  });
  return tensor;
}

std::map<std::string, Data> parse_inputs(std::string_view json,
                                         absl::FunctionRef<DType(const std::string&)> dtype_of) {
  const Json object = internal::concerning("The inputs", [&] { return parse_json(json); });
  if (!object.is_object()) {
    fail("The inputs must be an object from name to value, but are ", describe(object), ".");
  }
  std::map<std::string, Data> inputs;
  for (const auto& entry : object.items()) {
    const DType wanted = dtype_of(entry.key());
    inputs[entry.key()] = internal::concerning(to_string("The input '", entry.key(), "'"),
                                               [&] { return to_data(entry.value(), wanted); });
  }
  return inputs;
}

Tensor narrowed(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == float64 && dtype == float32) return converted<float, double>(tensor);
  if (tensor.dtype() == int64 && dtype == int32) return converted<int32_t, int64_t>(tensor);
  if (tensor.dtype() == int64 && dtype == uint8) return converted<uint8_t, int64_t>(tensor);
  return tensor;
}

std::string as_utf8(std::string_view text) { return Json::parse(json_string(text)); }

void append_element(std::string& json, const Tensor& tensor, int64_t index, JsonStyle style) {
  dispatch(tensor.dtype(), [&]<class T>() { append_value(json, tensor.data<T>()[index], style); });
}

std::string outputs_to_json(const std::vector<Fetched>& outputs) {
  std::string json = R"({"outputs": {)";
  const char* separator = "";
  for (const Fetched& output : outputs) {
    json += std::exchange(separator, ", ") + json_string(output.name);
    append_output(json += ": ", output);
  }
  return json + "}}\n";
}

}  // namespace runnel::tools
