// Reading a model's signatures, and feeding them.
#include "runnel/io/files.h"
#include "runnel/io/import/emitter.h"
#include "runnel/io/model_parts.h"
#include "runnel/io/suggestions.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/unsupported.h"
#include "runnel/ops/state/variables.h"

namespace runnel {
namespace internal {
namespace {

using Kind = Value::Kind;

// Marks the unsupported op that stands for an entry of a kind that Runnel lacks.
constexpr std::string_view kIsEntry = "is_entry";

// A value with several parts, which stand in the order that `Value` has them in.
Value composite(Kind kind, const std::vector<std::string>& names, const ImportedGraph& imported) {
  std::vector<Output> parts;
  parts.reserve(names.size());
  for (const std::string& name : names) {
    Value part = imported.tensor(name);
    if (is_variable(part)) part = Variable(part).read_value();
    if (!part.is_dense()) fail("'", name, "' is not a tensor.");
    parts.push_back(part.output());
  }
  Value value(kind, parts);
  for (const Output part : parts) {
    if (part != value.output() && !is_index(part.type().dtype) && part.node->op != &kUnsupported) {
      fail("'", part.name(), "' must hold integers, but is ", part.type().dtype, ".");
    }
  }
  return value;
}

// None for a kind of value that Runnel lacks.
Value read_tensor_info(const proto::TensorInfo& info, const ImportedGraph& imported) {
  if (info.has_coo_sparse()) {
    const proto::TensorInfo::CooSparse& sparse = info.coo_sparse();
    return composite(Kind::sparse,
                     {sparse.indices_tensor_name(), sparse.values_tensor_name(),
                      sparse.dense_shape_tensor_name()},
                     imported);
  }
  if (!info.has_composite_tensor()) {
    if (info.name().empty()) {
      fail("It names no tensor. TensorFlow Serving says of this: \"Tensor :0, specified in either ",
           "feed_devices or fetch_devices was not found in the Graph\".\n  Fix: save the model ",
           "again with a tensor, a SparseTensor or a RaggedTensor under this key.");
    }
    return imported.tensor(info.name());
  }
  std::vector<std::string> names;
  for (const auto& part : info.composite_tensor().components()) names.push_back(part.name());
  const auto type = info.composite_tensor().type_spec().type_spec_class();
  if (type == proto::TypeSpecProto::SPARSE_TENSOR_SPEC && names.size() == 3) {
    return composite(Kind::sparse, names, imported);
  }
  if (type == proto::TypeSpecProto::INDEXED_SLICES_SPEC && names.size() == 3) {
    return composite(Kind::slices, {names[1], names[0], names[2]}, imported);
  }
  if (type == proto::TypeSpecProto::RAGGED_TENSOR_SPEC && names.size() >= 2 &&
      names.size() <= Shape::kMaxRank) {
    std::rotate(names.begin(), names.begin() + 1, names.end());
    return composite(Kind::ragged, names, imported);
  }
  return {};
}

template <class Entries>
std::map<std::string, Value> read_entries(const Entries& entries, const std::string& what,
                                          const ImportedGraph& imported, Graph& graph) {
  std::map<std::string, Value> values;
  for (const proto::SignatureDef::Entry& entry : entries) {
    Value& value = values[entry.key()];
    value = concerning(to_string(what, " '", entry.key(), "'"),
                       [&] { return read_tensor_info(entry.value(), imported); });
    if (value) continue;
    const char* lack = "CompositeTensor [not sparse, ragged or IndexedSlices with a dense_shape]";
    value = Emitter(graph).unsupported(lack, {}, entry.key()).value;
    value.output().node->attrs.emplace_back(kIsEntry, true);
  }
  return values;
}

const Tensor* elements_of(const Data& data) {
  if (data.is<SparseTensor>()) return &data.sparse().values();
  if (data.is<IndexedSlices>()) return &data.slices().values();
  if (data.is<RaggedTensor>()) return &data.ragged().values();
  return data.is<Tensor>() ? &data.tensor() : nullptr;
}

// The value to feed, past any placeholder that would refuse the elements' shape.
Value to_feed(const Value& input, const Tensor& elements) {
  if (elements.shape().refines(input.output().type().shape)) return input;
  std::vector<Output> parts;
  for (const Output part : input.parts()) parts.push_back(unchecked_input(Value(part)).output());
  return {input.kind(), std::move(parts)};
}

}  // namespace

std::map<std::string, Signature> read_signatures(const proto::MetaGraphDef& meta_graph,
                                                 const ImportedGraph& imported, Graph& graph) {
  std::map<std::string, Signature> signatures;
  for (const auto& entry : meta_graph.signature_def()) {
    // TensorFlow keeps its init op and its train op under such names.
    if (entry.key().starts_with("__saved_model_")) continue;
    const proto::SignatureDef& definition = entry.value();
    const std::string start = to_string("The signature '", entry.key(), "', ");
    Signature& signature = signatures[entry.key()];
    signature.inputs = read_entries(definition.inputs(), start + "input", imported, graph);
    signature.outputs = read_entries(definition.outputs(), start + "output", imported, graph);
    signature.method_name = definition.method_name();
    for (const auto& given : definition.defaults()) {
      if (find_dtype(given.value().dtype())) {
        signature.defaults[given.key()] = from_proto(given.value());
      }
    }
  }
  return signatures;
}

}  // namespace internal

absl::StatusOr<std::vector<Feed>> Signature::feeds(const std::map<std::string, Data>& data) const {
  return internal::catching<absl::StatusOr<std::vector<Feed>>>([&] {
    for (const auto& [key, input] : inputs) {
      const Node* node = input.output().node;
      if (node->find_attr<bool>(internal::kIsEntry) != nullptr) internal::require_supported({node});
    }
    for (const auto& [key, given] : data) {
      if (inputs.contains(key)) continue;
      fail("The signature has no input '", key, "'.",
           internal::suggest(key, internal::keys_of(inputs)));
    }
    std::vector<Feed> all;
    for (const auto& [key, input] : inputs) {
      if (!data.contains(key) && !defaults.contains(key)) {
        fail("The input '", key, "' is missing. It is ", input.dtype(), " of shape ", input.shape(),
             ".");
      }
      const Data given = data.contains(key) ? data.at(key) : Data(defaults.at(key));
      const Tensor* elements = internal::elements_of(given);
      if (elements == nullptr || elements->dtype() != input.dtype()) {
        fail("The input '", key, "' must be ", input.dtype(), ", but is ", given, ".");
      }
      all.emplace_back(internal::to_feed(input, *elements), given);
    }
    return all;
  });
}

}  // namespace runnel
