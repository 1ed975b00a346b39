// Lowerings of the ops that make features: tables, examples, crosses and audio.
#include <numbers>

#include "runnel/io/export/body.h"
#include "runnel/io/import/lowering.h"
#include "runnel/io/ops/tables.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/matmul.h"
#include "runnel/ops/math/signal_ops.h"

namespace runnel::internal {
namespace {

// Tables.

Items lower_table(const SourceNode& node) {
  const std::string& shared_name = node.attr("shared_name").s();
  const std::string& container = node.attr("container").s();
  std::string name = shared_name.empty() ? node.name() : shared_name;
  if (!container.empty()) name += '@' + container;
  const OpDef& kind = *find_op(node.op());
  const DType keys = node.dtype("key_dtype"), values = node.dtype("value_dtype");
  Value& handle = node.facts.tables[name];
  if (!handle.has_value()) handle = declare_table(node.graph, kind, name, keys, values);
  const Node& known = *handle.output().node;
  if (known.op != &kind || known.attr<DType>("key_dtype") != keys || handle.dtype() != values) {
    fail("Another node declares the table ", name, " with other types.");
  }
  return {node.emitter.pass_on(handle)};
}

Items lower_table_use(const SourceNode& node) {
  const Item& table = node.item(0);
  if (!table.is_handle()) fail("Input 0 must be a lookup table.");
  node.emitter.wait_for(table.after);
  std::vector<Value> inputs = node.inputs(1);
  inputs.insert(inputs.begin(), table.value);
  return node.add(node.op() == "InitializeTableV2" ? kImportTable.name : node.op(), inputs);
}

// Examples and crosses.

Items add_defined(const SourceNode& node, std::string_view op, const std::vector<Value>& inputs,
                  const proto::NodeDef& definition) {
  return node.add(*find_op(op), inputs, {{kDefinition, definition.SerializeAsString()}});
}

// The attributes that `op` has, from the node's of the same names. Lists that it lacks are empty.
proto::NodeDef definition_for(const SourceNode& node, std::string_view op) {
  const std::vector<OpSignature::Attribute>& own = find_signature(node.op())->attributes;
  proto::NodeDef definition;
  for (const OpSignature::Attribute& attribute : find_signature(op)->attributes) {
    proto::AttrValue& value = add_attr(definition, attribute.name);
    if (std::ranges::count(own, attribute.name, &OpSignature::Attribute::name) > 0) {
      value = node.attr(attribute.name);
    }
    if (attribute.kind.ends_with('s')) value.mutable_list();
    if (attribute.name == "num_sparse" && node.op() == "ParseExample") value = node.attr("Nsparse");
  }
  return definition;
}

Items lower_defined(const SourceNode& node) {
  return add_defined(node, node.op(), node.inputs(), definition_for(node, node.op()));
}

// Older versions list their keys elsewhere. `keys` are the inputs that version 2 has for them.
Items as_version_2(const SourceNode& node, std::string_view op, std::vector<Value> keys,
                   int first_default) {
  keys.insert(keys.begin(), {node.input(0), node.graph.constant(std::vector<std::string>())});
  for (const Value& fallback : node.inputs(first_default)) keys.push_back(fallback);
  return add_defined(node, op, keys, definition_for(node, op));
}

std::vector<std::string> texts_of(const SourceNode& node, const char* attr) {
  if (attr == nullptr) return {};
  return {node.attr(attr).list().s().begin(), node.attr(attr).list().s().end()};
}

std::vector<Value> key_lists(const SourceNode& node, std::initializer_list<const char*> attrs) {
  std::vector<Value> lists;
  for (const char* attr : attrs) lists.push_back(node.graph.constant(texts_of(node, attr)));
  return lists;
}

Items lower_parse_example(const SourceNode& node) {
  const std::vector<Value> in = node.inputs();
  std::vector<Value> keys = key_lists(node, {nullptr, nullptr, nullptr});
  auto next = in.begin() + 2;
  for (const int i : {0, 1}) {
    const int64_t count = node.attr(i == 0 ? "Nsparse" : "Ndense").i();
    if (count > 0) keys[i] = stack(std::vector(next, next + count));
    next += count;
  }
  return as_version_2(node, "ParseExampleV2", keys, static_cast<int>(next - in.begin()));
}

Items lower_parse_single_example(const SourceNode& node) {
  return as_version_2(node, "ParseExampleV2",
                      key_lists(node, {"sparse_keys", "dense_keys", nullptr}), 1);
}

Items lower_parse_sequence_example(const SourceNode& node) {
  std::vector<Value> keys =
      key_lists(node, {"context_sparse_keys", "context_dense_keys", nullptr,
                       "feature_list_sparse_keys", "feature_list_dense_keys", nullptr});
  const std::vector<std::string> optional =
      texts_of(node, "feature_list_dense_missing_assumed_empty");
  std::vector<bool> may_be_missing;
  for (const std::string& key : texts_of(node, "feature_list_dense_keys")) {
    may_be_missing.push_back(std::ranges::count(optional, key) > 0);
  }
  keys.push_back(node.graph.constant(may_be_missing));
  return as_version_2(node, "ParseSequenceExampleV2", keys, 2);
}

// The kernel takes positions that are scalars, or have the strings' shape.
Items lower_substr(const SourceNode& node) {
  std::vector<Value> in = node.inputs();
  if (in[1].shape().rank() == 0) return node.add(node.op(), in);
  const Value sizes = shape(fill(shape(in[0]), Tensor::zeros(in[1].dtype(), {})) + in[1]);
  for (Value& x : in) x = broadcast_to(x, sizes);
  return node.add(node.op(), in);
}

// Audio. Both ops compute in float64, as TensorFlow does.

Items lower_spectrogram(const SourceNode& node) {
  const Value channels = transpose(cast(ensure_shape(node.input(0), Shape::of_rank(2)), float64));
  const auto [real, imaginary] = frame_spectra(channels, node.attr("window_size").i(),
                                               node.attr("stride").i(), /*is_periodic=*/true);
  const Value squares = cast(square(real) + square(imaginary), float32);
  return {node.attr("magnitude_squared").b() ? squares : sqrt(squares)};
}

Value mel(const Value& hertz) { return 1127 * log1p(hertz / 700); }

// Triangles that are evenly spaced in mels, as a matrix of frequencies by channels. As in HTK, the
// frequency 0 is never in any.
Value mel_weights(const SourceNode& node, const Value& bins, int64_t channels) {
  const double lower = node.attr("lower_frequency_limit").f();
  const double upper = node.attr("upper_frequency_limit").f();
  if (!(lower >= 0 && upper > lower)) fail("The frequency limits must rise from 0 or more.");
  const Value rate = cast(ensure_shape(node.input(1), {}), float64);
  node.require((rate > 0) & (bins > 1), "Mfcc needs a positive sample rate, and two frequencies.");
  const Value hertz_in_bin = rate / 2 / cast(bins - 1, float64);
  const Value bin = cast(expand_dims(range(bins), 1), float64);
  const Value lowest = mel(node.graph.constant(lower, float64));
  const Value spacing = (mel(node.graph.constant(upper, float64)) - lowest) / (channels + 1);
  const Value is_used = (bin >= floor(1.5 + lower / hertz_in_bin)) & (bin <= upper / hertz_in_bin);
  const Value place = where(is_used, (mel(bin * hertz_in_bin) - lowest) / spacing, 0);
  return relu(1 - abs(place - range(node.graph.constant(1, float64), channels + 1)));
}

Items lower_mfcc(const SourceNode& node) {
  constexpr int64_t kMostChannels = 4096;
  constexpr double kLeastEnergy = 1e-12;
  const int64_t channels = node.attr("filterbank_channel_count").i();
  const int64_t count = node.attr("dct_coefficient_count").i();
  if (count < 1 || count > channels || channels > kMostChannels) {
    fail("Expected 1 <= dct_coefficient_count <= filterbank_channel_count <= ", kMostChannels, ".");
  }
  const Value powers = cast(ensure_shape(node.input(0), Shape::of_rank(3)), float64);
  const Value energies = matmul(sqrt(powers), mel_weights(node, dim(powers, 2), channels));
  const Value middles = expand_dims(range(node.graph.constant(channels, float64)) + 0.5, 1);
  const double step = std::numbers::pi / static_cast<double>(channels);
  const Value cosines = cos(middles * range(node.graph.constant(count, float64)) * step) *
                        std::sqrt(2 / static_cast<double>(channels));
  return {cast(matmul(log(maximum(energies, kLeastEnergy)), cosines), float32)};
}

constexpr Lowering kLowerings[] = {
    {"AudioSpectrogram", lower_spectrogram},
    {"HashTableV2", lower_table},
    {"InitializeTableFromTextFileV2", lower_table_use},
    {"InitializeTableV2", lower_table_use},
    {"LookupTableExportV2", lower_table_use},
    {"LookupTableFindV2", lower_table_use},
    {"LookupTableImportV2", lower_table_use},
    {"LookupTableInsertV2", lower_table_use},
    {"LookupTableSizeV2", lower_table_use},
    {"Mfcc", lower_mfcc},
    {"MutableHashTableV2", lower_table},
    {"ParseExample", lower_parse_example},
    {"ParseExampleV2", lower_defined},
    {"ParseSequenceExample", lower_parse_sequence_example},
    {"ParseSequenceExampleV2", lower_defined},
    {"ParseSingleExample", lower_parse_single_example},
    {"SparseCross", lower_defined},
    {"SparseCrossV2", lower_defined},
    {"Substr", lower_substr},
};

}  // namespace

Lowerings feature_lowerings() { return kLowerings; }

}  // namespace runnel::internal
