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

// A failed batch's requests run again, so a run must leave no trace.
bool can_batch(const Graph& graph, const Signature& signature) {
  for (const auto& [key, input] : signature.inputs) {
    const Shape shape = input.shape();
    if (shape.rank() == 0 || shape.dim(0) != unknown) return false;
  }
  return !changes_state(graph, signature);
}

// `Model::load` would also take a folder of versions, and so serve one under another's number.
std::string saved_model_file(const std::string& folder) {
  std::string path = internal::saved_model_in(folder);
  if (path.empty()) fail_with(StatusCode::kNotFound, folder, " has no saved_model.pb.");
  return path;
}

}  // namespace

ServedSignature::ServedSignature(const Signature& signature, Session& session, Batcher* batcher)
    : signature_(signature),
      session_(session),
      batcher_(batcher),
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

NamedData ServedSignature::assembled(const NamedTensors& inputs) const {
  NamedData data;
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
  return data;
}

NamedData ServedSignature::compute(const NamedData& inputs, const Keys& keys,
                                   const RunOptions& options) const {
  Values fetches;
  for (const std::string& key : keys) fetches.push_back(signature_.outputs.at(key));
  const Results results =
      or_throw(session_.run(fetches, or_throw(signature_.feeds(inputs)), options));
  NamedData outputs;
  auto result = results.begin();
  for (const std::string& key : keys) outputs[key] = *result++;
  return outputs;
}

std::optional<NamedData> ServedSignature::compute_in_batch(const NamedData& inputs,
                                                           const Keys& keys,
                                                           RunOptions& options) const {
  if (batcher_ == nullptr) return std::nullopt;
  std::string purpose = std::to_string(reinterpret_cast<uintptr_t>(this));
  for (const std::string& key : keys) purpose += '\0' + key;
  std::optional<NamedData> outputs = batcher_->run(
      purpose, inputs,
      [this, keys](const NamedData& batch, const RunOptions& limits) {
        return compute(batch, keys, limits);
      },
      options);
  if (!outputs) return std::nullopt;
  for (auto& [key, data] : *outputs) data = as_if_alone(signature_.outputs.at(key), data);
  return outputs;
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
  Keys keys;
  for (const auto& [name, part] : chosen) keys.insert(part.key);
  const NamedData data = assembled(inputs);

  RunOptions time_left = options;
  std::optional<NamedData> results = compute_in_batch(data, keys, time_left);
  try {
    if (!results) results = compute(data, keys, time_left);
  } catch (const Error& error) {
    if (!absl::IsInvalidArgument(error.status())) throw;
    fail(undeclared_shapes(inputs), error.status().message());
  }

  NamedTensors outputs;
  for (const auto& [key, result] : *results) {
    for (auto& [part, tensor] : Fetched(key, signature_.outputs.at(key), result).parts) {
      const std::string name = wire_name(key, part);
      if (chosen.contains(name)) outputs[name] = std::move(tensor);
    }
  }
  return outputs;
}

Servable::Servable(const std::string& folder, int64_t version, const SessionOptions& options,
                   const std::optional<BatchingConfig>& batching)
    : version_(version),
      model_(or_throw(Model::load(saved_model_file(folder)))),
      session_(model_.graph(), options) {
  or_throw(model_.initialize(session_));
  if (batching) batcher_.emplace(*batching);
  for (const auto& entry : model_.signatures()) {
    const bool batches = batcher_ && can_batch(model_.graph(), entry.second);
    internal::concerning("The signature '" + entry.first + "'", [&] {
      signatures_.try_emplace(entry.first, entry.second, session_, batches ? &*batcher_ : nullptr);
    });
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
      problem = {support.code(), to_string("The signature '", name, "': ", support.message())};
      flaws_[name] = problem;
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
