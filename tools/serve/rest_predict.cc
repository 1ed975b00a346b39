#include "runnel/tools/serve/rest_inference.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "runnel/io/files.h"
#include "runnel/io/suggestions.h"
#include "runnel/tools/json_parser.h"
#include "runnel/tools/json_values.h"
#include "runnel/tools/serve/sizes.h"

namespace runnel::tools {
namespace {

using Json = nlohmann::json;

constexpr const char* kUseColumns = R"( Use the column form: "inputs" in place of "instances".)";

// Whether the value is an object from input name to tensor, and not one input with no name.
bool has_names(const Json& value, const ServedSignature& signature) {
  return value.is_object() && (!value.contains("b64") || signature.inputs().contains("b64"));
}

// An empty list cannot show the sizes inside it, so the declared ones are taken.
Tensor with_declared_rank(const Tensor& tensor, const Shape& declared) {
  Shape shape = tensor.shape();
  while (tensor.size() == 0 && shape.rank() < declared.rank()) {
    shape.push_back(std::max<int64_t>(declared[shape.rank()], 0));
  }
  return tensor.reshaped(shape);
}

NamedTensors read_columns(const Json& columns, const ServedSignature& signature) {
  NamedTensors inputs;
  const auto read = [&](const std::string& name, const Json& lists) {
    const DType dtype = signature.dtype_of_input(name);
    inputs[name] = with_declared_rank(
        internal::concerning("The input '" + name + "'", [&] { return from_lists(lists, dtype); }),
        signature.inputs().at(name).value.shape());
  };
  if (has_names(columns, signature)) {
    // While an input is missing, a key that is none may be its misspelling.
    const bool has_all = std::ranges::all_of(
        signature.inputs(), [&](const auto& input) { return columns.contains(input.first); });
    for (const auto& column : columns.items()) {
      if (!has_all || signature.inputs().contains(column.key())) read(column.key(), column.value());
    }
  } else if (signature.inputs().size() == 1) {
    read(signature.inputs().begin()->first, columns);
  } else {
    fail("The signature has ", signature.inputs().size(), " inputs (",
         absl::StrJoin(internal::keys_of(signature.inputs()), ", "),
         "), so the request must give an object from name to value.");
  }
  return inputs;
}

// The parts of such a value have no axis along which the instances lie.
void require_dense(const ServedSignature::Parts& parts, const char* what) {
  for (const auto& [name, part] : parts) {
    if (name == part.key) continue;
    fail("The ", what, " '", part.key, "' is sparse or ragged, so it has no row form.",
         kUseColumns);
  }
}

Json rows_to_columns(Json rows, const ServedSignature& signature) {
  require_dense(signature.inputs(), "input");
  require_dense(signature.outputs(), "output");
  if (!rows.is_array()) fail("\"instances\" must be a list, but is ", describe(rows), ".");
  if (rows.empty()) fail("\"instances\" is empty.");
  if (!has_names(rows[0], signature)) return rows;

  Json columns = Json::object();
  for (const auto& first : rows[0].items()) {
    signature.dtype_of_input(first.key());  // Refuses an unknown name before it is copied.
    columns[first.key()] = Json::array();
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    Json& row = rows[i];
    if (!row.is_object()) fail("Instance ", i, " is ", describe(row), ", unlike the first.");
    for (const auto& cell : row.items()) {
      if (columns.contains(cell.key())) continue;
      fail("Instance ", i, " has the input '", cell.key(), "', unlike the first.");
    }
    for (const auto& column : columns.items()) {
      if (!row.contains(column.key())) fail("Instance ", i, " lacks '", column.key(), "'.");
      column.value().push_back(std::move(row[column.key()]));
    }
  }
  return columns;
}

// Writes a reply's JSON, and gives up once it is too long.
class ReplyWriter {
 public:
  ReplyWriter(const ServedSignature& signature, int64_t max_bytes)
      : signature_(signature), max_bytes_(max_bytes) {}

  std::string write(const NamedTensors& outputs, bool in_rows) && {
    for (const auto& [name, tensor] : outputs) {
      require_reply_fits(2 * innermost_items(tensor.shape()), max_bytes_);
    }
    json_ = in_rows ? R"({"predictions": )" : R"({"outputs": )";
    if (outputs.size() == 1) {
      append_lists(outputs.begin()->second, style_of(outputs.begin()->first));
    } else if (in_rows) {
      append_rows(outputs);
    } else {
      append_object(outputs, std::nullopt);
    }
    json_ += "}\n";
    return std::move(json_);
  }

 private:
  // The elements or, if there are none, the empty lists, which cost no memory until written.
  static double innermost_items(const Shape& shape) {
    double count = 1;
    for (int axis = 0; axis < shape.rank() && shape[axis] > 0; ++axis) {
      count *= static_cast<double>(shape[axis]);
    }
    return count;
  }

  static int64_t count_rows(const NamedTensors& outputs) {
    if (outputs.empty()) return 0;
    const auto& [first_name, first] = *outputs.begin();
    for (const auto& [name, tensor] : outputs) {
      if (tensor.rank() == 0)
        fail("The output '", name, "' is a scalar, with no rows.", kUseColumns);
      if (tensor.dim(0) == first.dim(0)) continue;
      fail("The outputs '", first_name, "' and '", name, "' have ", first.dim(0), " and ",
           tensor.dim(0), " rows.", kUseColumns);
    }
    return first.dim(0);
  }

  JsonStyle style_of(const std::string& name) const {
    const bool is_bytes = signature_.outputs().at(name).key.ends_with("_bytes");
    return is_bytes ? JsonStyle::serving_bytes : JsonStyle::serving;
  }

  void append_rows(const NamedTensors& outputs) {
    const int64_t rows = count_rows(outputs);
    json_ += '[';
    for (int64_t row = 0; row < rows; ++row) {
      if (row > 0) json_ += ", ";
      append_object(outputs, row);
    }
    json_ += ']';
  }

  void append_object(const NamedTensors& outputs, std::optional<int64_t> row) {
    json_ += '{';
    const char* separator = "";
    for (const auto& [name, tensor] : outputs) {
      json_ += std::exchange(separator, ", ") + json_string(name) + ": ";
      append_lists(row ? tensor.row(*row) : tensor, style_of(name));
    }
    json_ += '}';
  }

  // Writes the item that has this number among all those at the depth `axis`.
  void append_lists(const Tensor& tensor, JsonStyle style, int axis = 0, int64_t item = 0) {
    if (axis == tensor.rank()) {
      append_element(json_, tensor, item, style);
    } else {
      const int64_t size = tensor.shape()[axis];
      json_ += '[';
      for (int64_t i = 0; i < size; ++i) {
        if (i > 0) json_ += ", ";
        append_lists(tensor, style, axis + 1, item * size + i);
      }
      json_ += ']';
    }
    require_reply_fits(static_cast<double>(json_.size()), max_bytes_);
  }

  const ServedSignature& signature_;
  int64_t max_bytes_;
  std::string json_;
};

}  // namespace

std::string rest_predict(const Inference& inference, const std::string& signature_name,
                         Json request) {
  const bool in_rows = request.contains("instances");
  if (in_rows == request.contains("inputs")) {
    fail(R"(The request must have either "instances" or "inputs", but has )",
         in_rows ? "both." : "neither.");
  }
  const ServedSignature& signature =
      inference.servable.signature(signature_or_default(signature_name));
  const NamedTensors inputs =
      in_rows ? read_columns(rows_to_columns(std::move(request["instances"]), signature), signature)
              : read_columns(request["inputs"], signature);
  request.clear();  // It is several times larger than the tensors, and the run may be long.
  return ReplyWriter(signature, inference.limits.max_reply_bytes)
      .write(signature.run(inputs, {}, inference.options), in_rows);
}

}  // namespace runnel::tools
