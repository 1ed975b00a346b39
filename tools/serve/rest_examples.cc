// Classify and Regress over REST, where a tf.Example is an object from feature name to values.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "runnel/io/proto/example.pb.h"
#include "runnel/tools/json_parser.h"
#include "runnel/tools/json_values.h"
#include "runnel/tools/serve/rest_inference.h"
#include "runnel/tools/serve/sizes.h"

namespace runnel::tools {
namespace {

using Json = nlohmann::json;

// The values choose the type: 1 is an integer, and 1.0 a float.
proto::Feature to_feature(const Json& value) {
  Json list = value.is_array() ? value : Json::array({value});
  proto::Feature feature;
  if (list.empty()) return feature;
  for (Json& item : list) {
    if (item.is_array()) fail("It has a list inside a list.");
    if (item.is_boolean()) item = static_cast<int>(item.get<bool>());
  }
  const auto copy_to = [&]<class T>(auto* field, const T& /*type*/) {
    const Tensor tensor = from_lists(list, dtype_of<T>);
    field->Add(tensor.values<T>().begin(), tensor.values<T>().end());
  };
  if (!list[0].is_number()) {
    copy_to(feature.mutable_bytes_list()->mutable_value(), std::string());
  } else if (std::any_of(list.begin(), list.end(), std::mem_fn(&Json::is_number_float))) {
    copy_to(feature.mutable_float_list()->mutable_value(), float{});
  } else {
    copy_to(feature.mutable_int64_list()->mutable_value(), int64_t{});
  }
  return feature;
}

std::string serialized_example(const std::string& subject, const Json& features) {
  if (!features.is_object()) fail(subject, " must be an object, but is ", describe(features), ".");
  proto::Example example;
  for (const auto& item : features.items()) {
    proto::Features::Entry& entry = *example.mutable_features()->add_feature();
    entry.set_key(item.key());
    *entry.mutable_value() = internal::concerning(subject + ", feature '" + item.key() + "'",
                                                  [&] { return to_feature(item.value()); });
  }
  return example.SerializeAsString();
}

proto::ExamplesRequest to_message(const std::string& signature_name, const Json& request) {
  if (!request.contains("examples") || !request["examples"].is_array()) {
    fail(R"(The request must have a list of "examples".)");
  }
  proto::ExamplesRequest message;
  message.mutable_model_spec()->set_signature_name(signature_name);
  auto& list = *message.mutable_input()->mutable_example_list_with_context();
  if (request.contains("context")) {
    list.set_context(serialized_example("The context", request["context"]));
  }
  for (const Json& example : request["examples"]) {
    list.add_examples(serialized_example(to_string("Example ", list.examples_size()), example));
  }
  return message;
}

std::string json_of(const Tensor& scalar) {
  std::string json;
  append_element(json, scalar, 0, JsonStyle::serving);
  return json;
}

template <class Items, class Write>
std::string list_of(const Items& items, Write write) {
  std::string json = "[";
  for (const auto& item : items) json += (json.size() > 1 ? ", " : "") + write(item);
  return json + "]";
}

std::string reply_with(const std::string& results, const Limits& limits) {
  require_reply_fits(static_cast<double>(results.size()), limits.max_reply_bytes);
  return R"({"results": )" + results + "}\n";
}

}  // namespace

std::string rest_classify(const Inference& inference, const std::string& signature_name,
                          const Json& request) {
  const auto response = inference.classify(to_message(signature_name, request));
  const auto pair = [](const auto& each) {
    return "[" + json_of(each.label()) + ", " + json_of(each.score()) + "]";
  };
  const auto pairs = [&](const auto& example) { return list_of(example.classes(), pair); };
  return reply_with(list_of(response.result().classifications(), pairs), inference.limits);
}

std::string rest_regress(const Inference& inference, const std::string& signature_name,
                         const Json& request) {
  const auto response = inference.regress(to_message(signature_name, request));
  const auto number = [](const auto& each) { return json_of(each.value()); };
  return reply_with(list_of(response.result().regressions(), number), inference.limits);
}

}  // namespace runnel::tools
