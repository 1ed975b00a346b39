#include "runnel/tools/serve/servable.h"

#include "runnel/io/files.h"
#include "runnel/io/model_file.h"
#include "runnel/io/suggestions.h"
#include "runnel/ops/state/variables.h"
#include "runnel/tools/output.h"
#include "runnel/tools/support.h"

namespace runnel::tools {
namespace {

using absl::StatusCode;
using internal::keys_of;
using internal::or_throw;
using internal::suggest;

std::string wire_name(const std::string& key, const std::string& part) {
  return part.empty() ? key : key + "/" + part;
}

ServedSignature::Parts by_wire_name(const std::map<std::string, Value>& entries) {
  ServedSignature::Parts parts;
  for (const auto& [key, whole] : entries) {
    for (const auto& [part, value] : named_parts(whole)) {
      const auto [found, is_new] = parts.insert({wire_name(key, part), {key, value}});
      if (!is_new) {
        fail("Both '", found->second.key, "' and '", key, "' would be sent as '", found->first,
             "'. Rename one of them.");
      }
    }
  }
  return parts;
}

// Takes the tensors in the order of `named_parts`.
Data assemble(const Value& whole, std::vector<Tensor> parts) {
  if (whole.is_ragged()) return RaggedTensor(parts[0], std::vector(parts.begin() + 1, parts.end()));
  if (whole.is_slices()) return IndexedSlices(parts[0], parts[1], parts[2]);
  if (!whole.is_sparse()) return parts[0];
  // JSON cannot say how wide a matrix with no rows is.
  if (parts[0].shape() == Shape{0}) parts[0] = parts[0].reshaped({0, parts[2].size()});
  return SparseTensor(parts[0], parts[1], parts[2]);
}

// `Model::load` would also take a folder of versions, and so serve one under another's number.
std::string saved_model_file(const std::string& folder) {
  std::string path = internal::saved_model_in(folder);
  if (path.empty()) fail_with(StatusCode::kNotFound, folder, " has no saved_model.pb.");
  return path;
}

}  // namespace

ServedSignature::ServedSignature(const Signature& signature, Session& session)
    : signature_(signature),
      session_(session),
      inputs_(by_wire_name(signature.inputs)),
      outputs_(by_wire_name(signature.outputs)) {}

DType ServedSignature::dtype_of_input(const std::string& name) const {
  const auto found = inputs_.find(name);
  if (found != inputs_.end()) return found->second.value.dtype();
  if (signature_.inputs.contains(name)) {
    fail("The input '", name, "' is not dense, so each of its parts is sent as an input.",
         suggest(name, keys_of(inputs_)));
  }
  fail("The signature has no input '", name, "'.", suggest(name, keys_of(inputs_)));
}

std::vector<Feed> ServedSignature::feeds(const NamedTensors& inputs) const {
  std::map<std::string, Data> data;
  for (const auto& entry : signature_.inputs) {
    const std::string& key = entry.first;
    if (signature_.defaults.contains(key) && !inputs.contains(key)) continue;
    std::vector<Tensor> parts;
    for (const auto& [part, value] : named_parts(entry.second)) {
      const std::string name = wire_name(key, part);
      if (!inputs.contains(name)) {
        fail("The input '", name, "' is missing. It is ", value.dtype(), " of shape ",
             value.shape(), ".");
      }
      parts.push_back(inputs.at(name));
    }
    data[key] = internal::concerning("The input '" + key + "'",
                                     [&] { return assemble(entry.second, std::move(parts)); });
  }
  return or_throw(signature_.feeds(data));
}

ServedSignature::Parts ServedSignature::chosen_outputs(
    const std::vector<std::string>& filter) const {
  if (filter.empty()) return outputs_;
  Parts chosen;
  for (const std::string& wanted : filter) {
    if (!outputs_.contains(wanted) && !signature_.outputs.contains(wanted)) {
      fail("The output_filter has '", wanted, "', but the signature has no such output.",
           suggest(wanted, keys_of(outputs_)));
    }
    for (const auto& [name, part] : outputs_) {
      if (name == wanted || part.key == wanted) chosen.try_emplace(name, part);
    }
  }
  return chosen;
}

// Declared shapes are not enforced, but they are the likely reason when an op refuses its input.
std::string ServedSignature::undeclared_shapes(const NamedTensors& inputs) const {
  std::string text;
  for (const auto& [name, tensor] : inputs) {
    const Shape declared = inputs_.at(name).value.shape();
    if (tensor.shape().refines(declared)) continue;
    text += to_string("The input '", name, "' has shape ", tensor.shape(),
                      ", but the signature declares ", declared, ". ");
  }
  return text;
}

NamedTensors ServedSignature::run(const NamedTensors& inputs,
                                  const std::vector<std::string>& filter,
                                  const RunOptions& options) const {
  const Parts chosen = chosen_outputs(filter);
  // In the order of their keys, so that filters which differ only in order share a plan.
  std::map<std::string, Value> wholes;
  for (const auto& [name, part] : chosen) wholes[part.key] = signature_.outputs.at(part.key);
  Values fetches;
  for (const auto& [key, whole] : wholes) fetches.push_back(whole);

  const absl::StatusOr<Results> results = session_.run(fetches, feeds(inputs), options);
  if (absl::IsInvalidArgument(results.status())) {
    fail(undeclared_shapes(inputs), results.status().message());
  }
  or_throw(results.status());

  NamedTensors outputs;
  auto data = results->begin();
  for (const auto& [key, whole] : wholes) {
    for (auto& [part, tensor] : Fetched(key, whole, *data++).parts) {
      const std::string name = wire_name(key, part);
      if (chosen.contains(name)) outputs[name] = std::move(tensor);
    }
  }
  return outputs;
}

Servable::Servable(const std::string& folder, int64_t version, const SessionOptions& options)
    : version_(version),
      model_(or_throw(Model::load(saved_model_file(folder)))),
      session_(model_.graph(), options) {
  or_throw(model_.initialize(session_));
  for (const auto& entry : model_.signatures()) {
    internal::concerning("The signature '" + entry.first + "'",
                         [&] { signatures_.try_emplace(entry.first, entry.second, session_); });
  }
  check_signatures();
  *metadata_.mutable_signature_def() =
      internal::ModelFile(model_.summary().path).meta_graph->signature_def();
}

void Servable::check_signatures() {
  absl::Status problem = absl::FailedPreconditionError("The model has no signature with outputs.");
  bool can_answer = false;
  for (const auto& [name, signature] : model_.signatures()) {
    const absl::Status support = check_support(model_.graph(), signature);
    if (!support.ok()) {
      warnings_.push_back(to_string("The signature '", name, "': ", support.message()));
      problem = absl::Status(support.code(), warnings_.back());
    }
    // A client can leave the unsupported outputs out.
    for (const auto& output : signature.outputs) {
      can_answer = can_answer || check_support(model_.graph(), {signature.inputs, {output}}).ok();
    }
  }
  if (!can_answer) throw Error(problem);
}

const ServedSignature& Servable::signature(const std::string& name) const {
  const auto found = signatures_.find(name);
  if (found != signatures_.end()) return found->second;
  fail_with(StatusCode::kFailedPrecondition, model_.signature(name).status().message());
}

}  // namespace runnel::tools
