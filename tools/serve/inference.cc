#include "runnel/tools/serve/inference.h"

#include <set>

#include "runnel/io/bytes.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/tools/serve/sizes.h"

namespace runnel::tools {
namespace {

using absl::StatusCode;

constexpr std::string_view kClassify = "tensorflow/serving/classify";
constexpr std::string_view kRegress = "tensorflow/serving/regress";

internal::StoredTensor read_input(const std::string& name, const proto::TensorProto& message,
                                  DType wanted) {
  if (internal::find_dtype(message.dtype()) != wanted) {
    fail("The input '", name, "' must be ", internal::name_of(internal::to_proto(wanted)),
         ", but is ", internal::name_of(message.dtype()), ".");
  }
  try {
    return internal::StoredTensor(message);
  } catch (const Error& error) {
    // What would be DATA_LOSS in a file is the client's mistake here.
    fail("The input '", name, "': ", error.status().message());
  }
}

template <class T, class Field>
void copy_to_field(const Tensor& tensor, Field* field) {
  const std::span<const T> values = tensor.values<T>();
  field->Add(values.begin(), values.end());
}

void write_output(const Tensor& tensor, bool is_packed, proto::TensorProto& message) {
  message.set_dtype(internal::to_proto(tensor.dtype()));
  *message.mutable_tensor_shape() = internal::to_proto(tensor.shape());
  if (is_packed && tensor.dtype() != string) {
    return message.set_tensor_content(std::string(internal::raw_bytes(tensor)));
  }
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

// What a reply says of who answered.
proto::ModelSpec answered_by(const Servable& servable, const proto::ModelSpec& asked) {
  proto::ModelSpec spec;
  spec.set_name(asked.name());
  spec.mutable_version()->set_value(servable.version());
  spec.set_signature_name(signature_or_default(asked.signature_name()));
  return spec;
}

// Each example follows the context, so that its own features are the ones that count.
Tensor serialized_examples(const proto::ExamplesInput& input, int64_t max_bytes) {
  const auto& list =
      input.has_example_list() ? input.example_list() : input.example_list_with_context();
  if (list.examples().empty()) fail("The request has no examples.");
  if (std::ssize(list.context()) * list.examples_size() > max_bytes) {
    fail_with(StatusCode::kResourceExhausted, "Repeating the context for each example would take ",
              "the request past --max_request_bytes.");
  }
  std::vector<std::string> examples;
  for (const std::string& example : list.examples()) examples.push_back(list.context() + example);
  return examples;
}

// Runs a signature that takes examples, and checks that each output has a row for each.
NamedTensors run_on_examples(const Inference& inference, const proto::ModelSpec& spec,
                             const proto::ExamplesInput& input,
                             const std::map<std::string, DType>& allowed_outputs) {
  const ServedSignature& signature = inference.servable.signature(spec.signature_name());
  const std::string subject = "The signature '" + spec.signature_name() + "'";
  if (signature.inputs().size() != 1 || !signature.inputs().contains("inputs") ||
      signature.dtype_of_input("inputs") != string) {
    fail(subject, " does not take examples, for which it needs one string input named 'inputs'. ",
         "Use Predict.");
  }
  std::vector<std::string> wanted;
  for (const auto& [name, dtype] : allowed_outputs) {
    if (!signature.outputs().contains(name)) continue;
    const DType given = signature.outputs().at(name).value.dtype();
    if (given != dtype) fail(subject, " must give '", name, "' as ", dtype, ", not ", given, ".");
    wanted.push_back(name);
  }
  if (wanted.empty()) {
    fail(subject, " is not for this method: it has no output '", allowed_outputs.rbegin()->first,
         "'.");
  }

  const Tensor examples = serialized_examples(input, inference.limits.max_request_bytes);
  NamedTensors outputs = signature.run({{"inputs", examples}}, wanted, inference.options);
  for (const auto& [name, tensor] : outputs) {
    if (tensor.rank() == 0 || tensor.dim(0) != examples.size()) {
      fail("The output '", name, "' has shape ", tensor.shape(), ", but there are ",
           examples.size(), " examples.");
    }
    // A number takes five bytes, in a message that takes two more.
    require_reply_fits(7 * static_cast<double>(tensor.size()), inference.limits.max_reply_bytes);
  }
  return outputs;
}

proto::ClassificationResult classification(const Inference& inference, const proto::ModelSpec& spec,
                                           const proto::ExamplesInput& input) {
  NamedTensors outputs =
      run_on_examples(inference, spec, input, {{"classes", string}, {"scores", float32}});
  const Shape shape = outputs.begin()->second.shape();
  for (const auto& [name, tensor] : outputs) {
    if (tensor.rank() == 2 && tensor.shape() == shape) continue;
    fail("The classes and the scores must have one shape (examples, classes), but '", name,
         "' has ", tensor.shape(), ".");
  }
  const Tensor &labels = outputs["classes"], &scores = outputs["scores"];
  proto::ClassificationResult result;
  for (int64_t row = 0; row < shape[0]; ++row) {
    auto& classes = *result.add_classifications();
    for (int64_t i = row * shape[1]; i < (row + 1) * shape[1]; ++i) {
      auto& each = *classes.add_classes();
      if (labels.has_value()) each.set_label(labels.data<std::string>()[i]);
      if (scores.has_value()) each.set_score(scores.data<float>()[i]);
    }
  }
  return result;
}

proto::RegressionResult regression(const Inference& inference, const proto::ModelSpec& spec,
                                   const proto::ExamplesInput& input) {
  const Tensor values = run_on_examples(inference, spec, input, {{"outputs", float32}})["outputs"];
  if (values.size() != values.dim(0)) {
    fail("A regression gives one number for each example, but 'outputs' has shape ", values.shape(),
         ".");
  }
  proto::RegressionResult result;
  for (const float value : values.values<float>()) result.add_regressions()->set_value(value);
  return result;
}

}  // namespace

proto::PredictResponse Inference::predict(const proto::PredictRequest& request) const {
  proto::PredictResponse response;
  *response.mutable_model_spec() = answered_by(servable, request.model_spec());
  const ServedSignature& signature = servable.signature(response.model_spec().signature_name());

  NamedTensors inputs;
  double bytes = 0;  // Of the request with its repeated values. Only one that has any is measured.
  for (const proto::TensorEntry& entry : request.inputs()) {
    const std::string& name = entry.key();
    const internal::StoredTensor stored =
        read_input(name, entry.value(), signature.dtype_of_input(name));
    if (bytes == 0 && stored.padding_bytes() > 0) {
      bytes = static_cast<double>(request.ByteSizeLong());
    }
    bytes += stored.padding_bytes();
    if (bytes > static_cast<double>(limits.max_request_bytes)) {
      fail_with(StatusCode::kResourceExhausted, "The input '", name, "' lists too few values for ",
                "its shape ", stored.shape, ", and repeating the last would take the request past ",
                "--max_request_bytes.");
    }
    inputs[name] = stored.expanded();
  }
  const std::vector filter(request.output_filter().begin(), request.output_filter().end());

  double elements = 0;  // Each takes a byte or more.
  for (const auto& [name, tensor] : signature.run(inputs, filter, options)) {
    elements += static_cast<double>(tensor.size());
    require_reply_fits(elements, limits.max_reply_bytes);
    proto::TensorEntry& entry = *response.add_outputs();
    entry.set_key(name);
    write_output(tensor, packs_outputs, *entry.mutable_value());
  }
  return response;
}

proto::ClassificationResponse Inference::classify(const proto::ExamplesRequest& request) const {
  proto::ClassificationResponse response;
  *response.mutable_model_spec() = answered_by(servable, request.model_spec());
  *response.mutable_result() = classification(*this, response.model_spec(), request.input());
  return response;
}

proto::RegressionResponse Inference::regress(const proto::ExamplesRequest& request) const {
  proto::RegressionResponse response;
  *response.mutable_model_spec() = answered_by(servable, request.model_spec());
  *response.mutable_result() = regression(*this, response.model_spec(), request.input());
  return response;
}

proto::MultiInferenceResponse Inference::run_tasks(
    const proto::MultiInferenceRequest& request) const {
  proto::MultiInferenceResponse response;
  std::set<std::string> signatures;
  for (const auto& task : request.tasks()) {
    auto& result = *response.add_results();
    const proto::ModelSpec& spec = *result.mutable_model_spec() =
        answered_by(servable, task.model_spec());
    if (spec.name() != request.tasks(0).model_spec().name()) {
      fail("All tasks must name one model, but one names '", spec.name(), "'.");
    }
    if (!signatures.insert(spec.signature_name()).second) {
      fail("Two tasks have the signature '", spec.signature_name(), "'.");
    }
    if (task.method_name() == kClassify) {
      *result.mutable_classification_result() = classification(*this, spec, request.input());
    } else if (task.method_name() == kRegress) {
      *result.mutable_regression_result() = regression(*this, spec, request.input());
    } else {
      fail_with(StatusCode::kUnimplemented, "A task's method_name must be ", kClassify, " or ",
                kRegress, ", but is '", task.method_name(), "'.");
    }
  }
  return response;
}

}  // namespace runnel::tools
