// Lowerings of ops that rearrange elements: diagonals, mirrors, resizing and slice assignment.
#include "runnel/io/import/lowering.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/gather.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/layout.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/shifting.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/nn/resize.h"
#include "runnel/ops/state/variables.h"

namespace runnel::internal {
namespace {

constexpr int64_t kMostShifts = 64;

// A band of diagonals, as the MatrixDiag ops pack them: the highest first, each padded to the
// length of the longest. If there is only one, it has no axis of its own.
class Band {
 public:
  Band(const SourceNode& node, int input) : graph_(node.graph) {
    if (input < node.input_count()) {
      const Tensor k = node.input(input).output().type().value;
      if (!k.has_value()) refuse_feature("a k that is not constant");
      if (k.size() < 1 || k.size() > 2) fail("k must have one or two elements, but is ", k, ".");
      low_ = k.values<int32_t>().front();
      high_ = k.values<int32_t>().back();
      if (low_ > high_) fail("k must rise, but is ", format_values(k), ".");
    }
    const std::string align = node.op().ends_with("V3") ? node.attr("align").s() : "LEFT_LEFT";
    pads_upper_left_ = align.starts_with("RIGHT_");
    pads_lower_left_ = align.ends_with("_RIGHT");
  }

  int packed_axes() const { return low_ == high_ ? 1 : 2; }
  Value fewest_rows(const Value& longest) const { return longest - std::min<int64_t>(high_, 0); }
  Value fewest_columns(const Value& longest) const { return longest + std::max<int64_t>(low_, 0); }
  Value longest(const Value& rows, const Value& columns) const {
    return minimum(rows - fewest_rows(graph_.constant(0)), columns - std::max<int64_t>(low_, 0));
  }

  /// Matrices that have these diagonals, and `others` elsewhere.
  Value unpack(const SourceNode& node, Value packed, const Value& rows, const Value& columns,
               const Value& others) const {
    Value fits = equal(dim(packed, -1), longest(rows, columns));
    if (packed_axes() == 2) fits = fits & equal(dim(packed, -2), high_ - low_ + 1);
    node.require(fits, "The diagonals do not fit k and the matrices' size.");
    const Value row = expand_dims(range(rows), 1), column = range(columns);
    const Value diagonal = column - row;
    const Value is_inside = (diagonal >= low_) & (diagonal <= high_);
    const Value position = (high_ - diagonal) * longest(rows, columns) + minimum(row, column) +
                           padding_before(diagonal, rows, columns);
    packed = flattened(packed, packed_axes());
    return where(is_inside, gather(packed, where(is_inside, position, 0), -1), others);
  }

  Value pack(const SourceNode& node, const Value& matrices, const Value& padding) const {
    const Value rows = dim(matrices, -2), columns = dim(matrices, -1);
    node.require(((-rows < low_) | (low_ == 0)) & ((columns > high_) | (high_ == 0)),
                 "k lies outside the matrices.");
    const Value diagonal = packed_axes() == 1
                               ? graph_.constant(high_, int32)
                               : expand_dims(range(graph_.constant(high_, int32), low_ - 1, -1), 1);
    const Value step = range(longest(rows, columns)) - padding_before(diagonal, rows, columns);
    const Value row = step - minimum(diagonal, 0), column = step + maximum(diagonal, 0);
    const Value is_inside = (step >= 0) & (row < rows) & (column < columns);
    const Value position = where(is_inside, row * columns + column, 0);
    return where(is_inside, gather(flattened(matrices, 2), position, -1), padding);
  }

 private:
  static Value flattened(const Value& x, int last_axes) {
    if (last_axes == 1) return x;
    const Value kept = subscript(shape(x), {Range{0, -2}});
    return reshape(x, concat({kept, {dim(x, -2) * dim(x, -1)}}, 0));
  }

  Value padding_before(const Value& diagonal, const Value& rows, const Value& columns) const {
    const Value length = minimum(rows + minimum(diagonal, 0), columns - maximum(diagonal, 0));
    const Value is_padded =
        ((diagonal >= 0) & pads_upper_left_) | ((diagonal <= 0) & pads_lower_left_);
    return where(is_padded, longest(rows, columns) - length, 0);
  }

  Graph& graph_;
  int64_t low_ = 0, high_ = 0;
  bool pads_upper_left_, pads_lower_left_;
};

Value padding_of(const SourceNode& node, int input) {
  if (input < node.input_count()) return ensure_shape(node.input(input), {});
  return node.graph.zeros(Shape(), node.input(0).dtype());
}

// A size of -1 is as small as it can be, except that two such make a square.
Items lower_diag(const SourceNode& node) {
  const Band band(node, 1);
  const Value packed = node.input(0), longest = dim(packed, -1);
  Value rows = band.fewest_rows(longest), columns = band.fewest_columns(longest);
  if (node.input_count() > 1) {
    const Value given_rows = ensure_shape(node.input(2), {});
    const Value given_columns = ensure_shape(node.input(3), {});
    const Value square = where((given_rows < 0) & (given_columns < 0), maximum(rows, columns), 0);
    rows = where(given_rows < 0, maximum(rows, square), given_rows);
    columns = where(given_columns < 0, maximum(columns, square), given_columns);
  }
  return {band.unpack(node, packed, rows, columns, padding_of(node, 4))};
}

Items lower_diag_part(const SourceNode& node) {
  return {Band(node, 1).pack(node, node.input(0), padding_of(node, 2))};
}

Items lower_set_diag(const SourceNode& node) {
  const Value x = node.input(0);
  return {Band(node, 2).unpack(node, node.input(1), dim(x, -2), dim(x, -1), x)};
}

bool is_symmetric(const SourceNode& node) {
  const std::string& mode = node.attr("mode").s();
  if (mode != "REFLECT" && mode != "SYMMETRIC") fail("There is no mode called '", mode, "'.");
  return mode == "SYMMETRIC";
}

// Padding the elements' numbers says where each came from.
Items lower_mirror_pad_grad(const SourceNode& node) {
  const Value grad = node.input(0), paddings = node.input(1);
  const Value sizes = shape(grad, int64) - reduce_sum(cast(paddings, int64), 1);
  const Value count = reduce_prod(sizes);
  const Value sources = mirror_pad(reshape(range(count), sizes), paddings, is_symmetric(node));
  return {reshape(unsorted_segment_sum(grad, sources, count), sizes)};
}

Items lower_roll(const SourceNode& node) {
  const Shape listed = node.input(1).shape().merge(node.input(2).shape());
  if (!listed.is_known()) refuse_feature("an unknown number of shifts");
  if (listed.rank() > 1 || listed.num_elements() > kMostShifts) {
    fail("Expected up to ", kMostShifts, " shifts, but got shape ", listed, ".");
  }
  const Value shifts = reshape(node.input(1), {-1}), axes = reshape(node.input(2), {-1});
  Value x = identity(node.input(0));
  for (int64_t i = 0; i < listed.num_elements(); ++i) {
    x = roll(x, subscript(shifts, {i}), subscript(axes, {i}));
  }
  return {x};
}

template <Value (*kResize)(const Operand&, const Operand&, Alignment)>
Items lower_resize(const SourceNode& node) {
  const bool corners = node.attr("align_corners").b(),
             centers = node.attr("half_pixel_centers").b();
  if (corners && centers) fail("If half_pixel_centers is True, align_corners must be False.");
  const Alignment plain = corners ? Alignment::corners : Alignment::top_left;
  return {kResize(node.input(0), node.input(1), centers ? Alignment::half_pixel_centers : plain)};
}

template <bool kToDepth>
Items lower_depth_blocks(const SourceNode& node) {
  if (node.attr("data_format").s() != "NHWC")
    refuse_feature("data_format " + node.attr("data_format").s());
  const Value block = node.graph.constant(node.attr("block_size").i(), int64);
  const std::vector<Value> sizes = unstack(shape(node.input(0), int64), 0, 4);
  const auto wider = [&](int axis) { return sizes[axis] * block; };
  const auto narrower = [&](int axis) { return floor_div(sizes[axis], block); };
  const Value depth = floor_div(narrower(3), block);
  const Value blocks =
      kToDepth
          ? reshape(node.input(0), {sizes[0], narrower(1), block, narrower(2), block, sizes[3]})
          : reshape(node.input(0), {sizes[0], sizes[1], sizes[2], block, block, depth});
  const Value moved = transpose(blocks, {0, 1, 3, 2, 4, 5});
  return {kToDepth ? reshape(moved, {sizes[0], narrower(1), narrower(2), wider(3) * block})
                   : reshape(moved, {sizes[0], wider(1), wider(2), depth})};
}

// Slicing the elements' numbers says where the new ones go.
Value with_slice(const SourceNode& node, const Value& x) {
  const Value numbers = reshape(range(size(x, int64)), shape(x, int64));
  const SliceMasks masks = {node.attr("begin_mask").i(), node.attr("end_mask").i(),
                            node.attr("ellipsis_mask").i(), node.attr("new_axis_mask").i(),
                            node.attr("shrink_axis_mask").i()};
  const Value places = strided_slice(numbers, node.input(1), node.input(2), node.input(3), masks);
  // The value may have more axes than the slice, if those in front have a size of 1.
  const Value extra = node.graph.ones({maximum(rank(node.input(4)) - rank(places), 0)}, int64);
  const Value part = broadcast_to(node.input(4), concat({extra, shape(places, int64)}, 0));
  const Value flat =
      tensor_scatter_nd_update(reshape(x, {-1}), reshape(places, {-1, 1}), reshape(part, {-1}));
  return reshape(flat, shape(x, int64));
}

Items assigning(const SourceNode& node, const Value& value) {
  return node.add("AssignVariableOp", {node.variable(0), value});
}

Items lower_unravel_index(const SourceNode& node) {
  const Value indices = node.input(0), sizes = ensure_shape(node.input(1), {unknown});
  node.require(reduce_all(sizes > 0) & reduce_all((indices >= 0) & (indices < reduce_prod(sizes))),
               "The dims must be positive, and each index must be within them.");
  const Value strides = cumprod(sizes, 0, {.exclusive = true, .reverse = true});
  return {transpose(floor_div(expand_dims(indices, -1), strides) % sizes)};
}

Items lower_broadcast_args(const SourceNode& node) {
  const Value axes = maximum(size(node.input(0)), size(node.input(1)));
  const auto padded = [&](const Value& sizes) {
    return concat({node.graph.ones({axes - size(sizes)}, sizes.dtype()), sizes}, 0);
  };
  const Value a = padded(node.input(0)), b = padded(node.input(1));
  node.require(reduce_all(equal(a, b) | equal(a, 1) | equal(b, 1)), "Incompatible shapes.");
  return {where(equal(a, 1), b, a)};
}

Items lower_guarantee_const(const SourceNode& node) {
  if (node.item(0).is_handle()) fail("Input tensor cannot be a resource variable handle.");
  return node.add(kIdentity, node.inputs(), {});
}

using Source = const SourceNode&;

constexpr Lowering kLowerings[] = {
    {"BroadcastArgs", lower_broadcast_args},
    {"DepthToSpace", lower_depth_blocks<false>},
    {"Empty", [](Source n) -> Items { return {n.graph.zeros(n.input(0), n.dtype("dtype"))}; }},
    {"GuaranteeConst", lower_guarantee_const},
    {"MatrixBandPart",
     [](Source n) -> Items { return {band_part(n.input(0), n.input(1), n.input(2))}; }},
    {"MatrixDiag", lower_diag},
    {"MatrixDiagPart", lower_diag_part},
    {"MatrixDiagPartV2", lower_diag_part},
    {"MatrixDiagPartV3", lower_diag_part},
    {"MatrixDiagV2", lower_diag},
    {"MatrixDiagV3", lower_diag},
    {"MatrixSetDiag", lower_set_diag},
    {"MatrixSetDiagV2", lower_set_diag},
    {"MatrixSetDiagV3", lower_set_diag},
    {"MirrorPad",
     [](Source n) -> Items { return {mirror_pad(n.input(0), n.input(1), is_symmetric(n))}; }},
    {"MirrorPadGrad", lower_mirror_pad_grad},
    {"ResizeBilinear", lower_resize<resize_bilinear>},
    {"ResizeNearestNeighbor", lower_resize<resize_nearest_neighbor>},
    {"ResourceStridedSliceAssign",
     [](Source n) { return assigning(n, with_slice(n, Variable(n.variable(0)).read_value())); }},
    {"Roll", lower_roll},
    {"SpaceToDepth", lower_depth_blocks<true>},
    {"TensorStridedSliceUpdate", [](Source n) -> Items { return {with_slice(n, n.input(0))}; }},
    {"UnravelIndex", lower_unravel_index},
};

}  // namespace

Lowerings layout_lowerings() { return kLowerings; }

}  // namespace runnel::internal
