// The routes of the REST API, and its status and metadata.
#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/tools/json_parser.h"
#include "runnel/tools/json_values.h"
#include "runnel/tools/serve/catalog.h"
#include "runnel/tools/serve/messages.h"
#include "runnel/tools/serve/rest_inference.h"
#include "runnel/tools/serve/service.h"
#include "runnel/tools/serve/sizes.h"

namespace runnel::tools {
namespace {

using absl::StatusCode;
using Json = nlohmann::json;

constexpr std::string_view kPrefix = "/v1/models/";
constexpr const char* kRoutes =
    " The routes are GET MODEL, GET MODEL/metadata, POST MODEL:predict, :classify or :regress, and "
    "GET /health. MODEL is /v1/models/NAME, perhaps followed by /versions/NUMBER or /labels/LABEL.";

int http_status(StatusCode code) {
  switch (code) {
    case StatusCode::kInvalidArgument:
    case StatusCode::kFailedPrecondition:
    case StatusCode::kOutOfRange:
      return 400;
    case StatusCode::kNotFound:
      return 404;
    case StatusCode::kResourceExhausted:
      return 429;
    case StatusCode::kCancelled:
      return 499;
    case StatusCode::kUnimplemented:
      return 501;
    case StatusCode::kUnavailable:
      return 503;
    case StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

// Takes NAME, NAME/versions/NUMBER or NAME/labels/LABEL.
proto::ModelSpec to_spec(std::string_view model) {
  constexpr std::string_view kVersions = "/versions/";
  constexpr std::string_view kLabels = "/labels/";
  proto::ModelSpec spec;
  const std::string lower_case = absl::AsciiStrToLower(std::string(model));
  size_t end = lower_case.rfind(kVersions);
  if (end != std::string_view::npos) {
    const std::string text(model.substr(end + kVersions.size()));
    int64_t version = 0;
    if (!absl::SimpleAtoi(text, &version)) fail("The version '", text, "' is no number.", kRoutes);
    spec.mutable_version()->set_value(version);
  } else if (end = lower_case.rfind(kLabels); end != std::string_view::npos) {
    spec.set_version_label(std::string(model.substr(end + kLabels.size())));
  }
  spec.set_name(std::string(model.substr(0, end)));
  return spec;
}

// Protobuf's own JSON, which leaves out the fields that have their default values.
Json plain_json(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  std::string text;
  if (!google::protobuf::util::MessageToJsonString(message, &text, options).ok()) {
    fail_with(StatusCode::kInternal, "Cannot write a ", message.GetTypeName(), " as JSON.");
  }
  return Json::parse(text);
}

// Clients count on every field of a dtype and a shape being there.
Json json_of(const proto::TensorInfo& info) {
  Json json = plain_json(info);
  json["dtype"] = internal::name_of(info.dtype());
  Json dims = Json::array();
  for (const auto& dim : info.tensor_shape().dim()) {
    dims.push_back({{"size", std::to_string(dim.size())}, {"name", ""}});
  }
  json["tensor_shape"] = {{"dim", dims}, {"unknown_rank", info.tensor_shape().unknown_rank()}};
  for (int i = 0; i < info.composite_tensor().components_size(); ++i) {
    json["composite_tensor"]["components"][i] = json_of(info.composite_tensor().components(i));
  }
  return json;
}

Json json_of(const proto::SignatureDef& signature) {
  Json json = {{"inputs", Json::object()},
               {"outputs", Json::object()},
               {"method_name", signature.method_name()},
               {"defaults", Json::object()}};
  for (const auto& entry : signature.inputs()) json["inputs"][entry.key()] = json_of(entry.value());
  for (const auto& entry : signature.outputs()) {
    json["outputs"][entry.key()] = json_of(entry.value());
  }
  for (const auto& entry : signature.defaults()) {
    json["defaults"][entry.key()] = plain_json(entry.value());
  }
  return json;
}

Json metadata(const Catalog& catalog, const proto::ModelSpec& spec) {
  const std::shared_ptr<const Servable> servable = catalog.find(spec);
  Json json;
  json["model_spec"] = {{"name", spec.name()},
                        {"signature_name", ""},
                        {"version", std::to_string(servable->version())}};
  for (const auto& entry : servable->metadata().signature_def()) {
    json["metadata"]["signature_def"]["signature_def"][entry.key()] = json_of(entry.value());
  }
  return json;
}

Json status(const Catalog& catalog, const proto::ModelSpec& spec) {
  const proto::GetModelStatusResponse response = catalog.status(spec);
  Json json;
  for (const proto::ModelVersionStatus& listed : response.model_version_status()) {
    const auto code = static_cast<StatusCode>(listed.status().error_code());
    json["model_version_status"].push_back(
        {{"version", std::to_string(listed.version())},
         {"state", proto::ModelVersionStatus::State_Name(listed.state())},
         {"status",
          {{"error_code", absl::StatusCodeToString(code)},
           {"error_message", listed.status().error_message()}}}});
  }
  return json;
}

// As in TensorFlow Serving, the fixed words of a route may be in any case.
bool remove_suffix(std::string_view& text, std::string_view suffix) {
  if (!absl::AsciiStrToLower(std::string(text)).ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

Json parse_body(const RestRequest& request, const Limits& limits) {
  const std::string plain =
      request.is_compressed ? decompress(request.body, limits.max_request_bytes) : "";
  Json body = internal::concerning("The request", [&] {
    return parse_json(request.is_compressed ? plain : request.body, limits.max_json_depth);
  });
  if (!body.is_object()) fail("The request must be an object, but is ", describe(body), ".");
  return body;
}

std::string signature_name(const Json& body) {
  const auto name = body.find("signature_name");
  if (name == body.end()) return "";
  if (!name->is_string()) {
    fail("\"signature_name\" must be a string, but is ", describe(*name), ".");
  }
  return name->get<std::string>();
}

std::string infer(const Service& service, const std::string& api, std::string_view model,
                  const RestRequest& request, const RunOptions& options) {
  const Metrics::Labels known = {.model = {}, .api = api, .entrypoint = "REST"};
  const auto answer = [&](Metrics::Labels& labels) {
    const proto::ModelSpec spec = to_spec(model);
    if (service.catalog.has(spec.name())) labels.model = spec.name();
    const std::shared_ptr<const Servable> servable = service.catalog.find(spec);
    const Inference inference = {*servable, service.limits, options};
    Json body = parse_body(request, service.limits);
    const std::string signature = signature_name(body);
    if (api == "classify") return rest_classify(inference, signature, body);
    if (api == "regress") return rest_regress(inference, signature, body);
    return rest_predict(inference, signature, std::move(body));
  };
  return internal::or_throw(measured(service, known, answer, request.deadline));
}

std::string health(const Catalog& catalog) {
  const std::vector<std::string> missing = catalog.unavailable_models();
  if (missing.empty()) return "{\"status\": \"SERVING\"}\n";
  fail_with(StatusCode::kUnavailable, "No version is being served of '",
            absl::StrJoin(missing, "', '"), "'.");
}

RestReply route(const Service& service, const RestRequest& request, const RunOptions& options) {
  const bool is_query = request.method == "GET" || request.method == "HEAD";
  if (is_query && !service.metrics_path.empty() && request.path == service.metrics_path) {
    return {.body = service.metrics.text(), .content_type = "text/plain; version=0.0.4"};
  }
  if (is_query && request.path == "/health") return {.body = health(service.catalog)};
  if (absl::AsciiStrToLower(request.path.substr(0, kPrefix.size())) != kPrefix) {
    fail_with(StatusCode::kNotFound, "There is nothing at ", request.path, ".", kRoutes);
  }
  std::string_view model = std::string_view(request.path).substr(kPrefix.size());
  std::string api;
  for (const std::string each : {"predict", "classify", "regress"}) {
    if (api.empty() && remove_suffix(model, ':' + each)) api = each;
  }
  if (api.empty() ? !is_query : request.method != "POST") {
    fail("Cannot ", request.method, " ", request.path, ".", kRoutes);
  }
  if (!api.empty()) return {.body = infer(service, api, model, request, options)};
  const auto describe = remove_suffix(model, "/metadata") ? metadata : status;
  const Json reply = describe(service.catalog, to_spec(model));
  return {.body = reply.dump(1, ' ', false, Json::error_handler_t::replace) + '\n'};
}

}  // namespace

RestReply answer_rest(const Service& service, const RestRequest& request, RunOptions options) {
  options.max_bytes = service.limits.max_run_bytes;
  auto reply = guarded<RestReply>([&] { return route(service, request, options); });
  return reply.ok() ? *std::move(reply) : rest_error(reply.status());
}

RestReply rest_error(const absl::Status& status) {
  return {http_status(status.code()),
          R"({"error": )" + json_string(message_for_client(status)) + "}\n"};
}

}  // namespace runnel::tools
