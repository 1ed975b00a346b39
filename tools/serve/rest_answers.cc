// The routes of the REST API, and its status and metadata.
#include <google/protobuf/util/json_util.h>

#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/tools/json_values.h"
#include "runnel/tools/serve/catalog.h"
#include "runnel/tools/serve/messages.h"
#include "runnel/tools/serve/rest_predict.h"
#include "runnel/tools/serve/service.h"
#include "runnel/tools/serve/sizes.h"

namespace runnel::tools {
namespace {

using absl::StatusCode;
using Json = nlohmann::json;

constexpr std::string_view kPrefix = "/v1/models/";
constexpr const char* kRoutes =
    " The routes are GET MODEL, GET MODEL/metadata and POST MODEL:predict, where MODEL is "
    "/v1/models/NAME, perhaps followed by /versions/NUMBER or /labels/LABEL.";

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
  size_t end = model.rfind(kVersions);
  if (end != std::string_view::npos) {
    const std::string text(model.substr(end + kVersions.size()));
    int64_t version = 0;
    if (!absl::SimpleAtoi(text, &version)) fail("The version '", text, "' is no number.", kRoutes);
    spec.mutable_version()->set_value(version);
  } else if (end = model.rfind(kLabels); end != std::string_view::npos) {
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

bool remove_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

std::string route(const Service& service, const RestRequest& request, const RunOptions& options) {
  if (!request.path.starts_with(kPrefix)) {
    fail_with(StatusCode::kNotFound, "There is nothing at ", request.path, ".", kRoutes);
  }
  std::string_view model = std::string_view(request.path).substr(kPrefix.size());
  if (model.ends_with(":classify") || model.ends_with(":regress")) {
    fail_with(StatusCode::kUnimplemented, "Runnel does not serve classify or regress.", kRoutes);
  }
  const bool predicts = remove_suffix(model, ":predict");
  if (predicts && request.method == "POST") {
    const std::shared_ptr<const Servable> servable = service.catalog.find(to_spec(model));
    const Limits& limits = service.limits;
    if (!request.is_compressed) return rest_predict(*servable, request.body, limits, options);
    return rest_predict(*servable, decompress(request.body, limits.max_request_bytes), limits,
                        options);
  }
  if (predicts || (request.method != "GET" && request.method != "HEAD")) {
    fail("Cannot ", request.method, " ", request.path, ".", kRoutes);
  }
  const auto describe = remove_suffix(model, "/metadata") ? metadata : status;
  const Json reply = describe(service.catalog, to_spec(model));
  return reply.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

RestReply answer_rest(const Service& service, const RestRequest& request, RunOptions options) {
  options.max_bytes = service.limits.max_run_bytes;
  auto body = guarded<std::string>([&] { return route(service, request, options); });
  return body.ok() ? RestReply{.body = *std::move(body)} : rest_error(body.status());
}

RestReply rest_error(const absl::Status& status) {
  return {http_status(status.code()),
          R"({"error": )" + json_string(message_for_client(status)) + "}\n"};
}

}  // namespace runnel::tools
