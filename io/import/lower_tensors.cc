// Lowerings of the ops that make tensors, pass them on, or rearrange them.
#include "runnel/io/import/lowering.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/debug.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"

namespace runnel::internal {
namespace {

// A constant that repeats its last element over more than this is filled in by the runs that need
// it, so that loading allocates little more than the file holds.
constexpr double kMostPaddingBytes = 4096;
// Until this version, a placeholder's empty shape meant an unknown one.
constexpr int kLastAmbiguousProducer = 21;

Items lower_const(const SourceNode& node) {
  const StoredTensor stored(node.attr("value").tensor());
  if (stored.padding_bytes() <= kMostPaddingBytes) {
    return node.add(kConst, {}, {{"value", stored.expanded()}});
  }
  Graph& graph = node.graph;
  const Value sizes = graph.constant(std::vector(stored.shape.begin(), stored.shape.end()));
  const int64_t given = stored.elements.size();
  const Value last = graph.constant(stored.elements.row(given - 1));
  if (given == 1) return node.add(*find_op("Fill"), {sizes, last}, {});
  const Value rest = fill(std::vector{stored.shape.num_elements() - given}, last);
  return node.add(*find_op("Reshape"), {concat({stored.elements, rest}, 0), sizes}, {});
}

Items lower_placeholder(const SourceNode& node) {
  Shape declared = node.shape("shape");
  if (node.op() == "Placeholder" && node.facts.producer <= kLastAmbiguousProducer &&
      declared.rank() == 0) {
    declared = Shape::any();
  }
  GraphState& state = node.emitter.state;
  const BlockScope top(state, state.root);
  Items input = node.add(kPlaceholder, {}, {{"dtype", node.dtype("dtype")}, {"shape", declared}});
  // Its users read this, which a signature feeds with a shape that the placeholder would refuse.
  return {identity(input[0].value, "unchecked")};
}

Items lower_to_identity(const SourceNode& node) { return node.add(kIdentity, node.inputs(), {}); }

Items lower_print(const SourceNode& node) {
  Operands items = node.inputs(1);
  items.insert(items.begin(), node.graph.constant(node.attr("message").s()));
  node.emitter.wait_for(print(items).output().node);
  return node.add(kIdentity, {node.input(0)}, {});
}

Items lower_shape_n(const SourceNode& node) {
  Items shapes;
  for (const Value& x : node.inputs()) shapes.emplace_back(shape(x, node.dtype("out_type")));
  return shapes;
}

Items lower_concat(const SourceNode& node) {
  std::vector<Value> values = node.inputs(1);
  values.push_back(node.input(0));
  return node.add("ConcatV2", values);
}

Items lower_concat_offset(const SourceNode& node) {
  const Value sizes = stack(node.inputs(1));
  const Value axes = dim(sizes, 1);
  const Value along = cast(one_hot(floormod(node.input(0), axes), axes), sizes.dtype());
  const std::vector<Value> offsets =
      unstack(cumsum(sizes * along, 0, {.exclusive = true}), 0, node.input_count() - 1);
  return {offsets.begin(), offsets.end()};
}

Items lower_gather(const SourceNode& node) { return {gather(node.input(0), node.input(1))}; }

Items lower_top_k(const SourceNode& node) {
  const Value k = node.graph.constant(node.attr("k").i(), int32);
  return node.add("TopKV2", {node.input(0), k}, {{"index_type", int32}});
}

Items lower_list_diff(const SourceNode& node) {
  const Value x = ensure_shape(node.input(0), {unknown});
  const Value y = ensure_shape(node.input(1), {unknown});
  const Value kept = reshape(where(reduce_all(not_equal(expand_dims(x, 1), y), 1)), {-1});
  return {gather(x, kept), cast(kept, node.dtype("out_idx"))};
}

// TensorFlow 2 wraps each value that a cond's gradient needs of a branch in an optional, and has
// the other branch give none. Here the optional is the value itself, or an empty item.
Items lower_optional(const SourceNode& node) {
  if (node.input_count() != 1 || node.output_types().size() != 1) refuse_feature("several values");
  if (!node.item(0).value) fail("The optional has no value.");
  return {node.emitter.pass_on(node.item(0))};
}

Items lower_accidental_hits(const SourceNode& node) {
  const int64_t num_true = node.attr("num_true").i();
  if (num_true < 0) fail("num_true must not be negative, but is ", num_true, ".");
  const Value labels = ensure_shape(node.input(0), {unknown, num_true});
  const Value sampled = ensure_shape(node.input(1), {unknown});
  const std::vector<Value> hits = unstack(where(equal(expand_dims(labels, -1), sampled)), 1);
  return {cast(hits[0], int32), hits[2],
          fill(shape(hits[0]), std::numeric_limits<float>::lowest())};
}

bool takes_variants(const SourceNode& node) { return node.input_types()[0] == proto::DT_VARIANT; }

Items lower_zeros_like(const SourceNode& node) {
  return takes_variants(node) ? lower_on_variants(node) : Items{zeros_like(node.input(0))};
}

constexpr Lowering kLowerings[] = {
    {"AddN",
     [](const SourceNode& n) {
       return takes_variants(n) ? lower_on_variants(n) : n.add_as("AddN");
     }},
    {"ComputeAccidentalHits", lower_accidental_hits},
    {"Concat", lower_concat},
    {"ConcatOffset", lower_concat_offset},
    {"Const", lower_const},
    {"Gather", lower_gather},
    {"ListDiff", lower_list_diff},
    {"Merge",
     [](const SourceNode& n) -> Items {
       return {lower_to_identity(n)[0], n.graph.constant(0)};
     }},
    {"OnesLike", [](const SourceNode& n) -> Items { return {ones_like(n.input(0))}; }},
    {"OptionalFromValue", lower_optional},
    {"OptionalGetValue", lower_optional},
    {"OptionalNone", [](const SourceNode&) { return Items(1); }},
    {"ParallelDynamicStitch", [](const SourceNode& n) { return n.add_as("DynamicStitch"); }},
    {"Placeholder", lower_placeholder},
    {"PlaceholderV2", lower_placeholder},
    {"PreventGradient", lower_to_identity},
    {"Print", lower_print},
    {"ShapeN", lower_shape_n},
    {"Snapshot", lower_to_identity},
    {"TopK", lower_top_k},
    {"ZerosLike", lower_zeros_like},
};

}  // namespace

Lowerings tensor_lowerings() { return kLowerings; }

}  // namespace runnel::internal
