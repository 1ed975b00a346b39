// Lowerings of ops that Runnel has, for the values of their attributes that those ops lack.
#include <limits>

#include "runnel/io/import/lowering.h"
#include "runnel/io/import/structures.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"

namespace runnel::internal {
namespace {

// `Truncate` rounds a narrowed float towards zero.
Items lower_cast(const SourceNode& node) {
  const Value x = node.input(0);
  if (!node.attr("Truncate").b() || x.dtype() != float64 || node.dtype("DstT") != float32) {
    return node.add(node.op(), {x});
  }
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Value nearest =
      cast(where(abs(x) < 0x1p128, clip_by_value(x, -kLargest, kLargest), x), float32);
  // The product is the next float towards zero.
  const Value is_beyond = (abs(cast(nearest, float64)) > abs(x)) & is_finite(nearest);
  return {where(is_beyond, nearest * (1 - 0x1p-24), nearest)};
}

// Nothing if that depends on sizes that are unknown.
std::optional<bool> can_broadcast(const Shape& a, const Shape& b) {
  if (a.rank() == 0 || b.rank() == 0) return true;
  if (!a.has_rank() || !b.has_rank()) return std::nullopt;
  std::optional<bool> answer = true;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    if (a.dim(axis) == 1 || b.dim(axis) == 1) continue;
    if (a.dim(axis) == unknown || b.dim(axis) == unknown) {
      answer.reset();
    } else if (a.dim(axis) != b.dim(axis)) {
      return false;
    }
  }
  return answer;
}

Value can_broadcast(const Value& x, const Value& y) {
  const Value axes = minimum(rank(x), rank(y));
  const auto last_sizes = [&](const Value& z) {
    return subscript(shape(z, int64), {Range{rank(z) - axes}});
  };
  const Value a = last_sizes(x), b = last_sizes(y);
  return reduce_all(equal(a, b) | equal(a, 1) | equal(b, 1));
}

// Without `incompatible_shape_error`, tensors that do not broadcast are unequal, as a scalar.
template <bool kIfUnequal>
Items lower_comparison(const SourceNode& node) {
  const std::vector<Value> inputs = node.inputs();
  const std::optional<bool> broadcasts = can_broadcast(inputs[0].shape(), inputs[1].shape());
  if (node.attr("incompatible_shape_error").b() || broadcasts.value_or(false)) {
    return node.add(node.op(), inputs);
  }
  const auto compare = [&] { return Outcome{node.add(node.op(), inputs)}; };
  const auto answer = [&] { return Outcome{{node.graph.constant(kIfUnequal)}}; };
  if (broadcasts.has_value()) {
    for (const Value& input : inputs) node.emitter.wait_for(input.output().node);
    return answer().results;
  }
  return import_cond(node.emitter, node.name(), can_broadcast(inputs[0], inputs[1]), compare,
                     answer)
      .results;
}

bool ignores_bad_indices(const SourceNode& node) {
  const std::string& policy = node.attr("bad_indices_policy").s();
  if (!policy.empty() && policy != "DEFAULT" && policy != "ERROR" && policy != "IGNORE") {
    fail("The bad_indices_policy must be DEFAULT, ERROR or IGNORE, but is '", policy, "'.");
  }
  return policy == "IGNORE";
}

// Whether each position in `indices` lies within a tensor of these sizes.
Value is_within(const Value& indices, const Value& sizes) {
  const Value bounds = subscript(cast(sizes, indices.dtype()), {Range{0, dim(indices, -1)}});
  return reduce_all((indices >= 0) & (indices < bounds), -1);
}

// `x`, with zeros for the slices at which `mask` is false.
Value masked(const Value& x, const Value& mask) {
  const Value sizes = concat({shape(mask), fill({rank(x) - rank(mask)}, 1)}, 0);
  return where(reshape(mask, sizes), x, Tensor::zeros(x.dtype(), {}));
}

Items lower_gather_nd(const SourceNode& node) {
  if (!ignores_bad_indices(node)) return node.add_as(node.op());
  const Value params = node.input(0), indices = node.input(1);
  const Value is_good = is_within(indices, shape(params, int64));
  return {masked(gather_nd(params, masked(indices, is_good)), is_good)};
}

// ScatterNd takes the indices, the updates and a shape. TensorScatterAdd takes a tensor first.
template <int kIndices>
Items lower_scatter_nd(const SourceNode& node) {
  std::vector<Value> inputs = node.inputs();
  Value& indices = inputs[kIndices];
  Value& updates = inputs[kIndices + 1];
  if (ignores_bad_indices(node)) {
    const Value is_good = is_within(indices, kIndices == 0 ? inputs[2] : shape(inputs[0], int64));
    indices = masked(indices, is_good);
    updates = masked(updates, is_good);
  }
  if (updates.dtype() != boolean) return node.add(node.op(), inputs);
  // The sum of bools is true if any of them is.
  updates = cast(updates, int32);
  if (kIndices == 1) inputs[0] = cast(inputs[0], int32);
  return {cast(node.add(node.op(), inputs)[0].value, boolean)};
}

// The other scatters, of a tensor or a variable. They drop the updates at bad indices, if asked to.
Items lower_other_scatter(const SourceNode& node) {
  const bool is_resource = node.op().starts_with("Resource");
  const Value x = is_resource ? Variable(node.variable(0)).read_value() : node.input(0);
  Value indices = node.input(1), updates = node.input(2);
  if (ignores_bad_indices(node)) {
    const Value is_good = is_within(indices, shape(x, int64));
    indices = boolean_mask(expand_dims(indices, 0), expand_dims(is_good, 0));
    updates = boolean_mask(expand_dims(updates, 0), expand_dims(is_good, 0));
  }
  std::string op =
      is_resource ? "TensorScatter" + node.op().substr(node.op().find("Nd") + 2) : node.op();
  if (op == "TensorScatterSub") {
    op = "TensorScatterAdd";
    updates = -updates;
  }
  const Items changed = node.add(op, {x, indices, updates});
  return is_resource ? node.add("AssignVariableOp", {node.variable(0), changed[0].value}) : changed;
}

Items lower_top_k(const SourceNode& node) {
  Items outputs = node.add(*find_op(node.op()), node.inputs(), {});
  outputs[1] = cast(outputs[1].value, node.dtype("index_type"));
  return outputs;
}

// The product is computed in the type `Tout`.
Items lower_mixed_matmul(const SourceNode& node) {
  std::vector<Value> factors = node.inputs();
  if (node.output_types()[0] != proto::DT_INVALID) {
    for (Value& factor : factors) factor = cast(factor, node.dtype("Tout"));
  }
  return node.add("BatchMatMulV2", factors);
}

constexpr Lowering kLowerings[] = {
    {"BatchMatMulV3", lower_mixed_matmul},
    {"Cast", lower_cast},
    {"Equal", lower_comparison<false>},
    {"GatherNd", lower_gather_nd},
    {"NotEqual", lower_comparison<true>},
    {"ScatterNd", lower_scatter_nd<0>},
    {"TensorScatterAdd", lower_scatter_nd<1>},
    {"TopKV2", lower_top_k},
    {"ResourceScatterNdAdd", lower_other_scatter},
    {"ResourceScatterNdSub", lower_other_scatter},
    {"ResourceScatterNdUpdate", lower_other_scatter},
    {"TensorScatterMax", lower_other_scatter},
    {"TensorScatterMin", lower_other_scatter},
    {"TensorScatterSub", lower_other_scatter},
    {"TensorScatterUpdate", lower_other_scatter},
};

}  // namespace

Lowerings attribute_lowerings() { return kLowerings; }

}  // namespace runnel::internal
