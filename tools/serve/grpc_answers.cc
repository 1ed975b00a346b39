// The methods of PredictionService and ModelService.
#include "runnel/io/tensor_proto.h"
#include "runnel/tools/serve/catalog.h"
#include "runnel/tools/serve/inference.h"
#include "runnel/tools/serve/messages.h"
#include "runnel/tools/serve/service.h"
#include "runnel/tools/serve/sizes.h"

namespace runnel::tools {
namespace {

using absl::StatusCode;

constexpr std::string_view kPredictions = "/tensorflow.serving.PredictionService/";
constexpr std::string_view kInferences[] = {"Predict", "Classify", "Regress", "MultiInference"};
constexpr std::string_view kMetadata = "/tensorflow.serving.PredictionService/GetModelMetadata";
constexpr std::string_view kStatus = "/tensorflow.serving.ModelService/GetModelStatus";
constexpr std::string_view kReload = "/tensorflow.serving.ModelService/HandleReloadConfigRequest";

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

const proto::ModelSpec& spec_of(const auto& request) { return request.model_spec(); }

const proto::ModelSpec& spec_of(const proto::MultiInferenceRequest& request) {
  if (request.tasks().empty()) fail("The request has no tasks.");
  return request.tasks(0).model_spec();
}

template <class Request, class Response>
std::string infer(Response (Inference::*method)(const Request&) const, const Service& service,
                  std::string_view bytes, const RunOptions& options, Metrics::Labels& labels) {
  const auto request = parse_request<Request>(bytes, service.limits.max_request_bytes);
  if (service.catalog.has(spec_of(request).name())) labels.model = spec_of(request).name();
  const std::shared_ptr<const Servable> servable = service.catalog.find(spec_of(request));
  const Inference inference = {*servable, service.limits, options, service.packs_outputs};
  const Response response = (inference.*method)(request);
  require_reply_fits(static_cast<double>(response.ByteSizeLong()), service.limits.max_reply_bytes);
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
  response.mutable_model_spec()->set_name(request.model_spec().name());
  response.mutable_model_spec()->mutable_version()->set_value(servable->version());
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

std::string describe(const Catalog& catalog, std::string_view method, std::string_view bytes) {
  if (method == kMetadata) return metadata(catalog, bytes);
  if (method == kStatus) return status(catalog, bytes);
  if (method == kReload) {
    fail_with(StatusCode::kUnimplemented, "No client may reload the config, as the server has no ",
              "authentication. Edit the file, and set --model_config_file_poll_wait_seconds.");
  }
  fail_with(StatusCode::kUnimplemented, "Runnel does not serve ", method, ".");
}

}  // namespace

bool runs_a_model(std::string_view method) {
  return method.starts_with(kPredictions) &&
         std::ranges::count(kInferences, method.substr(kPredictions.size())) > 0;
}

absl::StatusOr<std::string> answer_grpc(const Service& service, std::string_view method,
                                        std::string_view request, RunOptions options) {
  if (!runs_a_model(method)) {
    return guarded<std::string>([&] { return describe(service.catalog, method, request); });
  }
  options.max_bytes = service.limits.max_run_bytes;
  const std::string api(method.substr(kPredictions.size()));
  return measured(service, {.model = {}, .api = api, .entrypoint = "GRPC"}, [&](auto& labels) {
    const auto answer = [&](auto way) { return infer(way, service, request, options, labels); };
    if (api == "Predict") return answer(&Inference::predict);
    if (api == "Classify") return answer(&Inference::classify);
    if (api == "Regress") return answer(&Inference::regress);
    return answer(&Inference::run_tasks);
  });
}

}  // namespace runnel::tools
