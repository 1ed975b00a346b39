// The methods of PredictionService and ModelService.
#include "runnel/io/tensor_proto.h"
#include "runnel/tools/serve/catalog.h"
#include "runnel/tools/serve/messages.h"
#include "runnel/tools/serve/service.h"
#include "runnel/tools/serve/sizes.h"

namespace runnel::tools {
namespace {

using absl::StatusCode;

constexpr std::string_view kPredict = "/tensorflow.serving.PredictionService/Predict";
constexpr std::string_view kMetadata = "/tensorflow.serving.PredictionService/GetModelMetadata";
constexpr std::string_view kStatus = "/tensorflow.serving.ModelService/GetModelStatus";

// For a request that holds only names.
constexpr int64_t kMostQueryBytes = 1 << 16;

// The first bytes of gzip and of zlib's format. Neither starts a field that a request has.
bool is_compressed(std::string_view bytes) {
  return bytes.starts_with('\x1f') || bytes.starts_with('\x78');
}

template <class Request>
Request parse_request(std::string_view bytes, int64_t max_bytes) {
  if (std::ssize(bytes) > max_bytes) {
    fail_with(StatusCode::kResourceExhausted, "The request has ", bytes.size(),
              " bytes, but the limit is ", max_bytes, ".");
  }
  std::string plain;
  if (is_compressed(bytes)) bytes = plain = decompress(bytes, max_bytes);
  Request request;
  if (!internal::parse(bytes, request)) {
    fail("The request is not a well-formed ", Request::descriptor()->name(), ".");
  }
  return request;
}

// Takes the size of any repeated values off `bytes_left`.
Tensor read_input(const std::string& name, const proto::TensorProto& message, DType wanted,
                  double& bytes_left) {
  if (internal::find_dtype(message.dtype()) != wanted) {
    fail("The input '", name, "' must be ", internal::name_of(internal::to_proto(wanted)),
         ", but is ", internal::name_of(message.dtype()), ".");
  }
  std::optional<internal::StoredTensor> stored;
  try {
    stored.emplace(message);
  } catch (const Error& error) {
    // What would be DATA_LOSS in a file is the client's mistake here.
    fail("The input '", name, "': ", error.status().message());
  }
  bytes_left -= stored->padding_bytes();
  if (bytes_left < 0) {
    fail_with(StatusCode::kResourceExhausted, "The input '", name, "' lists too few values for ",
              "its shape ", stored->shape, ", and repeating the last would take the request past ",
              "--max_request_bytes.");
  }
  return stored->expanded();
}

template <class T, class Field>
void copy_to_field(const Tensor& tensor, Field* field) {
  const std::span<const T> values = tensor.values<T>();
  field->Add(values.begin(), values.end());
}

// Many clients read the typed fields, and not tensor_content.
void write_output(const Tensor& tensor, proto::TensorProto& message) {
  message.set_dtype(internal::to_proto(tensor.dtype()));
  *message.mutable_tensor_shape() = internal::to_proto(tensor.shape());
  switch (tensor.dtype()) {
    case float32:
      return copy_to_field<float>(tensor, message.mutable_float_val());
    case float64:
      return copy_to_field<double>(tensor, message.mutable_double_val());
    case int32:
      return copy_to_field<int32_t>(tensor, message.mutable_int_val());
    case int64:
      return copy_to_field<int64_t>(tensor, message.mutable_int64_val());
    case uint8:
      return copy_to_field<uint8_t>(tensor, message.mutable_int_val());
    case boolean:
      return copy_to_field<bool>(tensor, message.mutable_bool_val());
    case string:
      return copy_to_field<std::string>(tensor, message.mutable_string_val());
  }
}

void describe_version(const std::string& model, const Servable& servable, proto::ModelSpec& spec) {
  spec.set_name(model);
  spec.mutable_version()->set_value(servable.version());
}

std::string predict(const Service& service, std::string_view bytes, const RunOptions& options) {
  const Limits& limits = service.limits;
  const auto request = parse_request<proto::PredictRequest>(bytes, limits.max_request_bytes);
  const std::shared_ptr<const Servable> servable = service.catalog.find(request.model_spec());
  const std::string signature_name = signature_or_default(request.model_spec().signature_name());
  const ServedSignature& signature = servable->signature(signature_name);

  NamedTensors inputs;
  auto bytes_left = static_cast<double>(limits.max_request_bytes - std::ssize(bytes));
  for (const proto::TensorEntry& entry : request.inputs()) {
    const std::string& name = entry.key();
    inputs[name] = read_input(name, entry.value(), signature.dtype_of_input(name), bytes_left);
  }
  const std::vector filter(request.output_filter().begin(), request.output_filter().end());

  proto::PredictResponse response;
  describe_version(request.model_spec().name(), *servable, *response.mutable_model_spec());
  response.mutable_model_spec()->set_signature_name(signature_name);
  double elements = 0;  // Each takes a byte or more.
  for (const auto& [name, tensor] : signature.run(inputs, filter, options)) {
    elements += static_cast<double>(tensor.size());
    require_reply_fits(elements, limits.max_reply_bytes);
    proto::TensorEntry& entry = *response.add_outputs();
    entry.set_key(name);
    write_output(tensor, *entry.mutable_value());
  }
  require_reply_fits(static_cast<double>(response.ByteSizeLong()), limits.max_reply_bytes);
  return response.SerializeAsString();
}

std::string metadata(const Catalog& catalog, std::string_view bytes) {
  const auto request = parse_request<proto::GetModelMetadataRequest>(bytes, kMostQueryBytes);
  if (request.metadata_field().empty()) fail("The metadata_field must be 'signature_def'.");
  for (const std::string& field : request.metadata_field()) {
    if (field == "signature_def") continue;
    fail("The metadata_field must be 'signature_def', but is '", field, "'.");
  }
  const std::shared_ptr<const Servable> servable = catalog.find(request.model_spec());

  proto::GetModelMetadataResponse response;
  describe_version(request.model_spec().name(), *servable, *response.mutable_model_spec());
  proto::GetModelMetadataResponse::Entry& entry = *response.add_metadata();
  entry.set_key("signature_def");
  entry.mutable_value()->set_type_url("type.googleapis.com/tensorflow.serving.SignatureDefMap");
  entry.mutable_value()->set_value(servable->metadata().SerializeAsString());
  return response.SerializeAsString();
}

std::string status(const Catalog& catalog, std::string_view bytes) {
  const auto request = parse_request<proto::GetModelStatusRequest>(bytes, kMostQueryBytes);
  return catalog.status(request.model_spec()).SerializeAsString();
}

}  // namespace

bool is_grpc_predict(std::string_view method) { return method == kPredict; }

absl::StatusOr<std::string> answer_grpc(const Service& service, std::string_view method,
                                        std::string_view request, RunOptions options) {
  options.max_bytes = service.limits.max_run_bytes;
  return guarded<std::string>([&] {
    if (method == kPredict) return predict(service, request, options);
    if (method == kMetadata) return metadata(service.catalog, request);
    if (method == kStatus) return status(service.catalog, request);
    fail_with(StatusCode::kUnimplemented, "Runnel does not serve ", method,
              ", only Predict, GetModelMetadata and GetModelStatus.");
  });
}

}  // namespace runnel::tools
