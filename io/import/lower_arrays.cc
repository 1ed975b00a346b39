// Lowerings of TensorFlow 1's TensorArray and of TensorFlow 2's TensorList. Both become arrays.
#include "runnel/control_flow/array_ops.h"
#include "runnel/io/import/lowering.h"
#include "runnel/io/import/topology.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/reductions.h"
#include "runnel/ops/support/add_op.h"

namespace runnel::internal {
namespace {

// A shape as the array ops take it.
Value element_shape(Graph& graph, const Shape& shape) {
  if (!shape.has_rank()) return {};
  return graph.constant(std::vector(shape.begin(), shape.end()));
}

Items to_items(const std::vector<Value>& values) { return {values.begin(), values.end()}; }

bool is_nested(const Value& array) { return array.output().type().array_depth > 1; }

TensorArray of_tensors(const Value& array) {
  if (is_nested(array)) refuse_feature("a list of lists");
  return array;
}

// A TensorArray's ops take its handle first and its flow last.
TensorArray flow(const SourceNode& node) {
  node.require_array_handle(0);
  return of_tensors(node.array(node.input_count() - 1));
}

Items lower_array(const SourceNode& node) {
  const TensorArrayOptions options = {.dynamic_size = node.attr("dynamic_size").b(),
                                      .element_shape = node.shape("element_shape"),
                                      .infer_shape = node.attr("identical_element_shapes").b()};
  return {Item(), array_new(node.graph, node.dtype("dtype"), node.input(0), options)};
}

Items lower_array_gather(const SourceNode& node) {
  const TensorArray array = flow(node);
  return {array_get(array, node.input(1), element_shape(node.graph, node.shape("element_shape")))};
}

Items lower_array_concat(const SourceNode& node) {
  const TensorArray array = flow(node);
  const Shape elements = Shape{unknown} + node.shape("element_shape_except0");
  return to_items(array_concat(array, element_shape(node.graph, elements)));
}

TensorArray list(const SourceNode& node) { return of_tensors(node.array(0)); }
// For the ops that a list of lists can have too.
TensorArray any_list(const SourceNode& node) { return node.array(0); }

TensorArray new_list(const SourceNode& node, const Operand& size, int shape_input) {
  const TensorArrayOptions options = {.infer_shape = node.setting("_same_shapes").b()};
  return array_new(node.graph, node.dtype("element_dtype"), size, options, node.input(shape_input),
                   true);
}

// TensorFlow's files do not say what the lists in a list hold, but those that Runnel saves do.
Value new_any_list(const SourceNode& node, const Operand& size) {
  const int64_t depth = node.setting("_depth").i();
  if (depth == 0) return new_list(node, size, 0);
  const int64_t dtype = node.setting("_dtype").i();
  if (depth < 2 || depth > kMostNesting || dtype < 0 || dtype > proto::DataType_MAX) {
    fail("A list of lists cannot have the depth ", depth, " and the dtype ", dtype, ".");
  }
  return add_op(node.graph, kArrayNew, {size},
                {{"dtype", from_proto(static_cast<proto::DataType>(dtype))},
                 {"element_shape", Shape::any()},
                 {"same_shapes", false},
                 {"dynamic_size", false},
                 {"overwrite", true},
                 {"depth", depth}});
}

// The list with the node's last input at `index`.
Value with_element(const SourceNode& node, const Value& array, const Value& index) {
  const int last = node.input_count() - 1;
  if (!is_nested(array)) return array_put(array, index, node.input(last));
  const Output element = node.array(last).output();
  if (element.type().array_depth != array.output().type().array_depth - 1) {
    fail("The element is not nested as deeply as the list's others.");
  }
  return array_put(array, ensure_shape(index, {}), element);
}

// The list, made long enough to have all of the indices.
Value grown_to_hold(const TensorArray& list, const Value& indices) {
  const Value needed = reduce_max(concat({reshape(indices, {-1}) + 1, {list.size()}}, 0));
  return array_resize(list, needed);
}

Items lower_list_from_tensor(const SourceNode& node) {
  const Value tensor = node.input(0);
  return {new_list(node, dim(tensor, 0), 1).unstack(tensor)};
}

Items lower_list_scatter(const SourceNode& node) {
  const Value size = node.input_count() > 3 ? maximum(node.input(3), 0) : node.graph.constant(0);
  const Value indices = node.input(1);
  return {array_put(grown_to_hold(new_list(node, size, 2), indices), indices, node.input(0))};
}

Items lower_list_scatter_into(const SourceNode& node) {
  const Value indices = node.input(2);
  return {array_put(grown_to_hold(list(node), indices), indices, node.input(1))};
}

Items lower_list_split(const SourceNode& node) {
  const Value lengths = node.input(2);
  return {new_list(node, size(lengths), 1).split(node.input(0), lengths)};
}

Items lower_list_set(const SourceNode& node) {
  Value array = any_list(node);
  const Value index = node.input(1);
  if (node.attr("resize_if_index_out_of_bounds").b()) {
    array = array_resize(array, maximum(any_list(node).size(), index + 1));
  }
  return {with_element(node, array, index)};
}

Items lower_list_push(const SourceNode& node) {
  const Value end = any_list(node).size();
  return {with_element(node, array_resize(any_list(node), end + 1), end)};
}

Items lower_list_pop(const SourceNode& node) {
  const Value last = list(node).size() - 1;
  const Value popped = array_get(list(node), last, node.input(1));
  return {array_resize(list(node), last), popped};
}

Items lower_list_get(const SourceNode& node) {
  return {array_get(list(node), node.input(1), node.input(2))};
}

Items lower_list_get_item(const SourceNode& node) {
  if (!is_nested(any_list(node))) return lower_list_get(node);
  return {array_get(any_list(node), ensure_shape(node.input(1), {}))};
}

Items lower_list_stack(const SourceNode& node) {
  const Value stacked = array_stack(list(node), node.input(1));
  const int64_t count = node.attr("num_elements").i();
  if (count == unknown) return {stacked};
  return {ensure_shape(stacked, Shape{count} + stacked.shape().slice(1))};
}

Items lower_list_concat(const SourceNode& node) {
  const Value elements = node.input_count() > 1
                             ? node.input(1)
                             : element_shape(node.graph, node.shape("element_shape"));
  return to_items(array_concat(list(node), elements));
}

Items lower_list_element_shape(const SourceNode& node) {
  const Value sizes = element_shape(node.graph, list(node).shape());
  return {cast(sizes ? sizes : node.graph.constant(unknown), node.dtype("shape_type"))};
}

using Source = const SourceNode&;

constexpr Lowering kLowerings[] = {
    {"TensorArrayCloseV3", [](Source n) { return n.add("NoOp", {}); }},
    {"TensorArrayConcatV3", lower_array_concat},
    {"TensorArrayGatherV3", lower_array_gather},
    {"TensorArrayReadV3", [](Source n) -> Items { return {flow(n).read(n.input(1))}; }},
    {"TensorArrayScatterV3",
     [](Source n) -> Items { return {flow(n).scatter(n.input(1), n.input(2))}; }},
    {"TensorArraySizeV3", [](Source n) -> Items { return {flow(n).size()}; }},
    {"TensorArraySplitV3",
     [](Source n) -> Items { return {flow(n).split(n.input(1), n.input(2))}; }},
    {"TensorArrayV3", lower_array},
    {"TensorArrayWriteV3",
     [](Source n) -> Items { return {flow(n).write(n.input(1), n.input(2))}; }},

    {"EmptyTensorList", [](Source n) -> Items { return {new_any_list(n, 0)}; }},
    {"TensorListConcat", lower_list_concat},
    {"TensorListConcatV2", lower_list_concat},
    {"TensorListElementShape", lower_list_element_shape},
    {"TensorListFromTensor", lower_list_from_tensor},
    {"TensorListGather", lower_list_get},
    {"TensorListGetItem", lower_list_get_item},
    {"TensorListLength", [](Source n) -> Items { return {any_list(n).size()}; }},
    {"TensorListPopBack", lower_list_pop},
    {"TensorListPushBack", lower_list_push},
    {"TensorListReserve", [](Source n) -> Items { return {new_any_list(n, n.input(1))}; }},
    {"TensorListResize", [](Source n) -> Items { return {array_resize(any_list(n), n.input(1))}; }},
    {"TensorListScatter", lower_list_scatter},
    {"TensorListScatterIntoExistingList", lower_list_scatter_into},
    {"TensorListScatterV2", lower_list_scatter},
    {"TensorListSetItem", lower_list_set},
    {"TensorListSplit", lower_list_split},
    {"TensorListStack", lower_list_stack},
};

}  // namespace

Lowerings array_lowerings() { return kLowerings; }

}  // namespace runnel::internal
