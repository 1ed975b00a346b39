// ParseExampleV2 and ParseSequenceExampleV2. Both take the examples, their names, and the keys of
// the sparse, dense and ragged features. The second then takes three such keys for its lists, and
// which dense lists may be missing. The defaults of the dense features come last.
#include "absl/container/flat_hash_map.h"
#include "runnel/core/dispatch.h"
#include "runnel/core/elements.h"
#include "runnel/io/export/body.h"
#include "runnel/io/features.h"
#include "runnel/io/op_signature.h"
#include "runnel/io/ops/example_columns.h"
#include "runnel/io/ops/registry.h"
#include "runnel/io/ops/texts.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/traits.h"
#include "runnel/platform/printable.h"

namespace runnel {
namespace {

using namespace internal;

constexpr int kFirstKeys = 2, kFirstListKeys = 5, kMayBeMissing = 8;

// The features of an example, or the lists of a sequence.
struct Group {
  std::vector<DType> sparse, dense, ragged, splits;
  std::vector<Shape> shapes;
};

std::vector<DType> types_of(const proto::NodeDef& definition, const std::string& attr) {
  std::vector<DType> dtypes;
  for (const int type : find_attr(definition, attr)->list().type()) {
    dtypes.push_back(from_proto(static_cast<proto::DataType>(type)));
  }
  return dtypes;
}

Group read_group(const proto::NodeDef& definition, const std::string& prefix, const char* dense) {
  Group group = {types_of(definition, prefix + "sparse_types"),
                 types_of(definition, dense),
                 types_of(definition, prefix + "ragged_value_types"),
                 types_of(definition, prefix + "ragged_split_types"),
                 {}};
  for (const auto& shape : find_attr(definition, prefix + "dense_shapes")->list().shape()) {
    group.shapes.push_back(from_proto(shape));
    if (!group.shapes.back().slice(prefix.empty() ? 1 : 0).is_known()) {
      fail("A dense feature cannot have the shape ", group.shapes.back(), ".");
    }
  }
  if (group.shapes.size() != group.dense.size() || group.splits.size() != group.ragged.size()) {
    fail("Each dense feature needs a shape, and each ragged one a type of splits.");
  }
  for (const DType dtype : group.splits) require_index(dtype);
  for (const auto* dtypes : {&group.sparse, &group.dense, &group.ragged}) {
    for (const DType dtype : *dtypes) {
      if (dtype != float32 && dtype != int64 && dtype != string) {
        fail("A feature is float32, int64 or string, not ", dtype, ".");
      }
    }
  }
  return group;
}

std::vector<Group> read_groups(const Node& node) {
  const proto::NodeDef definition = definition_of(node);
  if (find_attr(definition, "Tdense") != nullptr) return {read_group(definition, "", "Tdense")};
  return {read_group(definition, "context_", "Tcontext_dense"),
          read_group(definition, "feature_list_", "feature_list_dense_types")};
}

Types infer_parse(const Node& node) {
  require_strings(node);
  const Shape& batch = node.input(0).shape;
  if (batch.rank() > 1)
    fail("Expected one example or a vector of them, but got shape ", batch, ".");
  Types types;
  bool is_list = false;
  for (const Group& group : read_groups(node)) {
    const Shape leading = is_list ? batch + Shape{unknown} : batch;
    const int64_t rank = leading.has_rank() ? leading.rank() + 1 : unknown;
    types.insert(types.end(), group.sparse.size(), {int64, {unknown, rank}});
    for (const DType dtype : group.sparse) types.emplace_back(dtype, Shape{unknown});
    types.insert(types.end(), group.sparse.size(), {int64, {rank}});
    for (size_t i = 0; i < group.dense.size(); ++i) {
      types.emplace_back(group.dense[i], leading + group.shapes[i]);
    }
    if (is_list) types.insert(types.end(), group.dense.size(), {int64, batch});
    for (const DType dtype : group.ragged) types.emplace_back(dtype, Shape{unknown});
    for (int level = 0; level < (is_list ? 2 : 1); ++level) {
      for (const DType dtype : group.splits) types.emplace_back(dtype, Shape{unknown});
    }
    is_list = true;
  }
  return types;
}

// One call of the kernel.
class Parser {
 public:
  explicit Parser(KernelContext& context) : context_(context) {
    const Tensor& serialized = context.input(0);
    if (serialized.rank() > 1) fail("Expected a vector of examples, but got ", serialized.shape());
    // Protobuf takes up to this many bytes of memory for each that it reads.
    constexpr double kMostGrowth = 40;
    Access::require_room_for_text(context.device(), kMostGrowth * text_bytes(serialized));
    kernels::Pacer pacer(context.device());
    for (const std::string& bytes : serialized.values<std::string>()) {
      proto::Example* example = proto::Example::default_instance().New(&arena_);
      if (!parse(bytes, *example)) {
        fail("Could not parse example input ", parsed_.size(), ", value: '", printable(bytes, 40),
             "'. It must be a serialized tf.Example.");
      }
      Parsed& entries = parsed_.emplace_back();
      for (const auto& one : example->features().feature())
        entries.features[one.key()] = &one.value();
      for (const auto& one : example->feature_lists().feature_list()) {
        entries.lists[one.key()] = &one.value();
      }
      pacer.advance(1 + std::ssize(bytes));
    }
  }

  void add_outputs(const Group& group, bool is_list) {
    const int keys = is_list ? kFirstListKeys : kFirstKeys;
    const std::vector<ExampleColumn> sparse = read(keys, group.sparse, is_list);
    const int count = static_cast<int>(sparse.size());
    for (const ExampleColumn& column : sparse) {
      const SparseTensor x = column.sparse();
      context_.output(next_ + 2 * count) = x.dense_shape();
      context_.output(next_ + count) = x.values();
      add(x.indices());
    }
    next_ += 2 * count;

    const std::vector<ExampleColumn> dense = read(keys + 1, group.dense, is_list);
    for (int i = 0; i < std::ssize(dense); ++i) {
      const int input = context_.input_count() - static_cast<int>(dense.size()) + i;
      add(dense[i].dense(group.shapes[i], is_list ? Tensor() : context_.input(input)));
    }
    for (size_t i = 0; is_list && i < dense.size(); ++i) add(dense[i].step_counts());

    const std::vector<ExampleColumn> ragged = read(keys + 2, group.ragged, is_list);
    for (const ExampleColumn& column : ragged) add(column.values());
    for (size_t i = 0; is_list && i < ragged.size(); ++i)
      add(ragged[i].step_splits(group.splits[i]));
    for (size_t i = 0; i < ragged.size(); ++i) add(ragged[i].value_splits(group.splits[i]));
  }

 private:
  struct Parsed {
    absl::flat_hash_map<std::string_view, const proto::Feature*> features;
    absl::flat_hash_map<std::string_view, const proto::FeatureLists::List*> lists;
  };

  void add(Tensor output) { context_.output(next_++) = std::move(output); }

  bool is_required_list(int input, size_t i) const {
    const Tensor& flags = context_.input(kMayBeMissing);
    return input == kFirstListKeys + 1 &&
           !(static_cast<int64_t>(i) < flags.size() && flags.values<bool>()[i]);
  }

  std::vector<ExampleColumn> read(int input, const std::vector<DType>& dtypes, bool is_list) const {
    const std::span<const std::string> keys = context_.input(input).values<std::string>();
    if (keys.size() != dtypes.size())
      fail("Expected ", dtypes.size(), " keys, but got ", keys.size());
    std::vector<ExampleColumn> columns;
    for (size_t i = 0; i < keys.size(); ++i) {
      context_.device().stop_if_interrupted();
      ExampleColumn& column = columns.emplace_back(context_.device(), keys[i], dtypes[i],
                                                   context_.input(0).rank() > 0, is_list);
      for (const Parsed& example : parsed_) {
        column.start_example();
        if (!is_list) {
          const auto found = example.features.find(keys[i]);
          column.add(found != example.features.end() ? found->second : nullptr);
        } else if (const auto found = example.lists.find(keys[i]); found != example.lists.end()) {
          for (const proto::Feature& step : found->second->feature()) column.add(&step);
        } else if (is_required_list(input, i)) {
          fail("Feature list '", printable(keys[i], 60), "' is required but could not be found in ",
               "example ", &example - parsed_.data(), ".");
        }
      }
    }
    return columns;
  }

  KernelContext& context_;
  google::protobuf::Arena arena_;
  std::vector<Parsed> parsed_;
  int next_ = 0;
};

Kernel bind_parse(const Node& node, Resources& /*resources*/) {
  return [groups = read_groups(node)](KernelContext& context) {
    Parser parser(context);
    for (size_t i = 0; i < groups.size(); ++i) parser.add_outputs(groups[i], i > 0);
  };
}

const OpDef kParse = {.name = "ParseExampleV2",
                      .infer = infer_parse,
                      .bind = bind_parse,
                      .gradient = no_gradient,
                      .traits = &kTightTraits};
const OpDef kParseSequence = {.name = "ParseSequenceExampleV2",
                              .infer = infer_parse,
                              .bind = bind_parse,
                              .gradient = no_gradient};

}  // namespace

std::map<std::string, Value> parse_example(const Operand& serialized,
                                           const std::map<std::string, Feature>& features) {
  proto::NodeDef definition;
  const auto add_list = [&](const char* name) { return add_attr(definition, name).mutable_list(); };
  auto *sparse_types = add_list("sparse_types"), *dense_types = add_list("Tdense");
  auto* shapes = add_list("dense_shapes");
  add_list("ragged_value_types");
  add_list("ragged_split_types");
  std::vector<std::string> sparse, dense;
  Operands inputs;
  for (const auto& [key, feature] : features) {
    (feature.shape ? dense : sparse).push_back(key);
    (feature.shape ? dense_types : sparse_types)->add_type(to_proto(feature.dtype));
    if (!feature.shape) continue;
    *shapes->add_shape() = to_proto(*feature.shape);
    const Tensor& given = feature.default_value;
    if (given.has_value()) require_same(given.dtype(), feature.dtype);
    inputs.emplace_back(given.has_value() ? given : Tensor::zeros(feature.dtype, {0}));
  }
  add_attr(definition, "num_sparse").set_i(std::ssize(sparse));
  const std::vector<std::string> none;
  inputs.insert(inputs.begin(), {serialized, none, sparse, dense, none});
  const std::vector<Value> outputs =
      add_op_with_outputs(kParse, inputs, {{kDefinition, definition.SerializeAsString()}});
  std::map<std::string, Value> parsed;
  for (size_t i = 0, count = sparse.size(); i < count; ++i) {
    parsed[sparse[i]] = {
        Value::Kind::sparse,
        {outputs[i].output(), outputs[count + i].output(), outputs[2 * count + i].output()}};
  }
  for (size_t i = 0; i < dense.size(); ++i) parsed[dense[i]] = outputs[3 * sparse.size() + i];
  return parsed;
}

OpList internal::example_ops() {
  static constexpr std::array kOps = {&kParse, &kParseSequence};
  return kOps;
}

}  // namespace runnel
