// Lowerings of TensorFlow 1's TensorArray and of TensorFlow 2's TensorList. Both become arrays.
#include "runnel/control_flow/tensor_array.h"
#include "runnel/io/import/lowering.h"
#include "runnel/io/import/topology.h"
#include "runnel/io/tensor_proto.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/joining.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/tensor_array_ops.h"
#include "runnel/ops/array/tensor_list_sums.h"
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

bool holds_variants(const SourceNode& node) {
  return node.setting("element_dtype").type() == proto::DT_VARIANT;
}

// TensorFlow's files do not say what the lists in a list hold, but those that Runnel saves do.
// `inputs` are those of `kArrayNew`.
TensorArray new_list(const SourceNode& node, const Operands& inputs) {
  const int64_t depth = node.setting("_depth").i();
  const int64_t inner = node.setting("_dtype").i();
  if (depth != 0 &&
      (depth < 2 || depth > kMostNesting || inner < 0 || inner > proto::DataType_MAX)) {
    fail("A list of lists cannot have the depth ", depth, " and the dtype ", inner, ".");
  }
  const DType dtype =
      depth == 0 ? node.dtype("element_dtype") : from_proto(static_cast<proto::DataType>(inner));
  return add_op(node.graph, kArrayNew, inputs,
                {{"dtype", dtype},
                 {"element_shape", Shape::any()},
                 {"same_shapes", depth == 0 && node.setting("_same_shapes").b()},
                 {"dynamic_size", false},
                 {"overwrite", true},
                 {"depth", std::max<int64_t>(depth, 1)}});
}

Items lower_new_list(const SourceNode& node, const Operands& inputs) {
  if (!holds_variants(node) || node.setting("_depth").i() != 0) return {new_list(node, inputs)};
  Item list = array_new(node.graph, float32, inputs[0], {.infer_shape = false}, {}, true);
  list.is_untyped = true;
  return {list};
}

Items lower_empty_list(const SourceNode& node) {
  const Value max_num_elements = node.input(1);
  Operands inputs = {0, node.input(0)};
  if (max_num_elements.output().type().as_index() != -1) inputs.emplace_back(max_num_elements);
  return lower_new_list(node, inputs);
}

// An optional stands for its value, so a list of variants holds tensors or lists.
Value element_of(const SourceNode& node) {
  const int last = node.input_count() - 1;
  if (!holds_variants(node)) return node.input(last);
  if (!node.item(last).is_data()) refuse_feature("a list of empty optionals");
  return node.emitter.read(node.item(last));
}

// The node's list, made ready for its last input.
TensorArray list_to_extend(const SourceNode& node) {
  if (!node.item(0).is_untyped) return any_list(node);
  Type type = element_of(node).output().type();
  if (++type.array_depth > kMostNesting) fail("Lists nest more than ", kMostNesting, " deep.");
  return typed_list(any_list(node), type);
}

Value with_element(const SourceNode& node, const Value& array, const Value& index) {
  const Output element = element_of(node).output();
  if (element.type().array_depth != array.output().type().array_depth - 1) {
    fail("The element is not nested as deeply as the list's others.");
  }
  return array_put(array, is_nested(array) ? ensure_shape(index, {}) : index, element);
}

// The node's last input is what it knows of the element's shape.
Value element_at(const SourceNode& node, const Value& index) {
  if (!holds_variants(node))
    return array_get(list(node), index, node.input(node.input_count() - 1));
  if (node.item(0).is_untyped) refuse_feature("a list of variants that nothing fills");
  return array_get(any_list(node), ensure_shape(index, {}));
}

// The size that a list needs in order to have all of the indices, and at least `least`.
Value size_to_hold(const Value& indices, const Operand& least) {
  return reduce_max(concat({reshape(indices, {-1}) + 1, std::vector<Operand>(1, least)}, 0));
}

Items lower_list_from_tensor(const SourceNode& node) {
  const Value tensor = node.input(0);
  return {new_list(node, {dim(tensor, 0), node.input(1)}).unstack(tensor)};
}

Items lower_list_scatter(const SourceNode& node) {
  const Value indices = node.input(1);
  Value size = size_to_hold(indices, 0);
  if (node.input_count() > 3) size = where(equal(node.input(3), -1), size, node.input(3));
  return {array_put(of_tensors(new_list(node, {size, node.input(2)})), indices, node.input(0))};
}

Items lower_list_scatter_into(const SourceNode& node) {
  const Value indices = node.input(2);
  const Value grown = array_resize(list(node), size_to_hold(indices, list(node).size()));
  return {array_put(grown, indices, node.input(1))};
}

Items lower_list_split(const SourceNode& node) {
  const Value lengths = node.input(2);
  return {new_list(node, {size(lengths), node.input(1)}).split(node.input(0), lengths)};
}

Items lower_list_set(const SourceNode& node) {
  Value array = list_to_extend(node);
  const Value index = node.input(1);
  if (node.attr("resize_if_index_out_of_bounds").b()) {
    array = array_resize(array, maximum(any_list(node).size(), index + 1));
  }
  return {with_element(node, array, index)};
}

Items lower_list_push(const SourceNode& node) {
  const Value end = any_list(node).size();
  const Value longer =
      add_op(kArrayResize, {list_to_extend(node).output(), end + 1, end}, {{"pushes", true}});
  return {with_element(node, longer, end)};
}

Items lower_list_pop(const SourceNode& node) {
  const Value last = any_list(node).size() - 1;
  const Value popped = element_at(node, last);
  return {array_resize(any_list(node), last), popped};
}

Items lower_list_get(const SourceNode& node) { return {element_at(node, node.input(1))}; }

Items lower_list_stack(const SourceNode& node) {
  const Value stacked = array_stack(list(node), node.input(1));
  const int64_t count = node.attr("num_elements").i();
  if (count == unknown) return {stacked};
  return {ensure_shape(stacked, Shape{count} + stacked.shape().slice(1))};
}

Items lower_list_concat(const SourceNode& node) {
  if (node.input_count() == 1) {
    return to_items(
        array_concat(list(node), element_shape(node.graph, node.shape("element_shape"))));
  }
  const Value leading_dims = node.input(2);
  Operands inputs = {list(node).output(), node.input(1)};
  if (leading_dims.shape() != Shape{0}) inputs.emplace_back(leading_dims);
  return to_items(add_op_with_outputs(kArrayConcat, inputs));
}

Items lower_list_element_shape(const SourceNode& node) {
  const Shape known = list(node).shape();
  const Value sizes = known.is_known() ? element_shape(node.graph, known)
                                       : add_op(kArrayElementShape, {list(node).output()});
  return {cast(sizes, node.dtype("shape_type"))};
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

    {"EmptyTensorList", lower_empty_list},
    {"TensorListConcat", lower_list_concat},
    {"TensorListConcatV2", lower_list_concat},
    {"TensorListElementShape", lower_list_element_shape},
    {"TensorListFromTensor", lower_list_from_tensor},
    {"TensorListGather", lower_list_get},
    {"TensorListGetItem", lower_list_get},
    {"TensorListLength", [](Source n) -> Items { return {any_list(n).size()}; }},
    {"TensorListPopBack", lower_list_pop},
    {"TensorListPushBack", lower_list_push},
    {"TensorListReserve",
     [](Source n) {
       return lower_new_list(n, {n.input(1), n.input(0)});
     }},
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

Items lower_on_variants(const SourceNode& node) {
  Item result;
  for (int i = 0; i < node.input_count(); ++i) {
    const Item& term = node.item(i);
    if (term.is_handle()) fail("Input ", i, " must be a list or an optional.");
    if (!result.value.has_value() || result.is_untyped) {
      result = term;
    } else if (term.value.has_value() && !term.is_untyped) {
      result = result.value.is_array()
                   ? add_op(kListAdd, {result.value.output(), term.value.output()})
                   : result.value + term.value;
    }
  }
  if (node.op() == "AddN" || !result.value.has_value() || result.is_untyped) return {result};
  if (!result.value.is_array()) return {zeros_like(result.value)};
  return {add_op(kListZerosLike, {result.value.output()})};
}

}  // namespace runnel::internal
