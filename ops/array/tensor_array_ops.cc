#include "runnel/ops/array/tensor_array_ops.h"

#include "runnel/core/access.h"
#include "runnel/core/elements.h"
#include "runnel/kernels/dense/array.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/array/slicing.h"
#include "runnel/ops/array/tensor_array_sums.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/traits.h"

namespace runnel::internal {
namespace {

using kernels::Array;

const Type& array_type(const Node& node) {
  if (node.input(0).array_depth == 0) fail("The first input must be a TensorArray.");
  return node.input(0);
}

// The optional input `i` is an element shape.
Shape hinted_shape(const Node& node, int i) {
  if (i >= node.input_count() || node.input(i).shape.rank() != 1) return Shape::any();
  return node.input(i).as_shape();
}

Shape hinted_shape(const KernelContext& context, int i, const Shape& known) {
  if (i >= context.input_count() || context.input(i).rank() == 0) return known;
  return known.merge(to_partial_shape(context.input(i)));
}

Operands with_hint(Operands inputs, const Value& element_shape) {
  if (element_shape) inputs.emplace_back(element_shape);
  return inputs;
}

void require_indices(DType dtype, const Shape& shape) {
  require_index(dtype);
  if (shape.rank() > 1) fail("Expected an index or a vector of them, but got shape ", shape, ".");
}

// The shape of one element of `value`, which holds one for each index.
Shape element_shape_of(const Shape& indices, const Shape& value) {
  if (!indices.has_rank()) return Shape::any();
  if (indices.rank() == 0) return value;
  if (value.rank() == 0 || !indices.compatible_with({value.dim(0)})) {
    fail("Expected a row for each index, but got indices of shape ", indices,
         " and a value of shape ", value, ".");
  }
  return value.slice(1);
}

// The array's type once it holds an element of this shape.
Type holding(Type array, DType dtype, const Shape& element) {
  if (dtype != array.dtype) fail("Cannot write ", dtype, " to a TensorArray of ", array.dtype, ".");
  if (!array.shape.compatible_with(element)) {
    fail("Inconsistent shapes: cannot write an element of shape ", element, " to a TensorArray of ",
         array.shape, ".", array.same_shapes ? " To mix shapes, set infer_shape to false." : "");
  }
  if (array.same_shapes) array.shape = array.shape.merge(element);
  return array;
}

// A kernel of (array, indices, value) that calls `change(array, index, element)` for each index.
template <class Change>
void change_elements(KernelContext& context, Change change) {
  const Tensor& indices = context.input(1);
  require_indices(indices.dtype(), indices.shape());
  Tensor value = context.take(2);
  context.output() = context.take(0);
  Array& array = Array::edit(context.device(), context.output());
  if (indices.rank() == 0) return change(array, index_at(indices, 0), std::move(value));
  const Shape element = element_shape_of(indices.shape(), value.shape());
  if (indices.size() == 0) array.expect(element);
  if (array.take_all(indices, value)) return;
  for (int64_t i = 0; i < indices.size(); ++i) change(array, index_at(indices, i), value.row(i));
}

// The gradient of the value that the node wrote at its indices.
Value written_gradient(Backward& backward) {
  const Value indices = backward.input(1);
  const Value value = backward.input(2);
  if (indices.shape().rank() == 0) return element_gradient(backward.raw_grad(), indices, value);
  const Value first = indices.shape().has_rank() ? backward.graph().constant(1) : rank(indices);
  return array_get(backward.raw_grad(), indices, subscript(shape_of(value), {Range{first}}));
}

Value clear(const Value& gradient, const Value& indices) {
  return add_op(kArrayClear, {gradient.output(), indices});
}

Types infer_new(const Node& node) {
  require_index(node.input(0).dtype);
  node.input(0).shape.with_rank(0, "a TensorArray's size");
  Type type(node.attr<DType>("dtype"),
            node.attr<Shape>("element_shape").merge(hinted_shape(node, 1)));
  // Only a loaded list of lists has a depth.
  const int64_t* depth = node.find_attr<int64_t>("depth");
  type.array_depth = depth != nullptr ? static_cast<int>(*depth) : 1;
  type.same_shapes = node.attr<bool>("same_shapes");
  return {type};
}

Kernel bind_new(const Node& node, Resources& /*resources*/) {
  const Array::Rules declared = {.dtype = node.attr<DType>("dtype"),
                                 .element_shape = node.attr<Shape>("element_shape"),
                                 .same_shapes = node.attr<bool>("same_shapes"),
                                 .grows = node.attr<bool>("dynamic_size"),
                                 .overwrites = node.attr<bool>("overwrite"),
                                 .depth = node.outputs[0].array_depth};
  return [declared](KernelContext& context) {
    Array::Rules rules = declared;
    rules.element_shape = hinted_shape(context, 1, rules.element_shape);
    // Only a loaded list has a third input.
    if (context.input_count() > 2) rules.most_pushed = to_index(context.input(2), "the limit");
    context.output() =
        Array::create(context.device(), rules, to_index(context.input(0), "the size"));
  };
}

Types infer_get(const Node& node) {
  const Shape& indices = node.input(1).shape;
  require_indices(node.input(1).dtype, indices);
  Type element = array_type(node);
  element.shape = element.shape.merge(hinted_shape(node, 2));
  if (indices.rank() != 0) return {{element.dtype, indices + element.shape}};
  --element.array_depth;
  element.same_shapes = element.same_shapes && element.array_depth > 0;
  return {element};
}

Kernel bind_get(const Node& node, Resources& /*resources*/) {
  return [known = node.input(0).shape](KernelContext& context) {
    const Array& array = Array::of(context.input(0));
    const Tensor& indices = context.input(1);
    require_indices(indices.dtype(), indices.shape());
    const Shape expected = hinted_shape(context, 2, known);
    context.output() = indices.rank() == 0
                           ? array.read(context.device(), index_at(indices, 0), expected)
                           : array.gather(context.device(), indices, expected);
  };
}

void get_gradient(Backward& backward) {
  const Value grad = backward.grad();
  backward.add(0, add_op(kArrayAccumulate,
                         {backward.take_sum(0).output(), backward.input(1), grad.output()}));
}

Types infer_put(const Node& node) {
  require_indices(node.input(1).dtype, node.input(1).shape);
  return {holding(array_type(node), node.input(2).dtype,
                  element_shape_of(node.input(1).shape, node.input(2).shape))};
}

void compute_put(KernelContext& context) {
  change_elements(context, [](Array& array, int64_t index, Tensor element) {
    array.write(index, std::move(element));
  });
}

void put_gradient(Backward& backward) {
  if (backward.needs(2)) backward.add(2, written_gradient(backward));
  if (backward.needs(0)) backward.add(0, clear(backward.raw_grad(), backward.input(1)));
}

Types same_array(const Node& node) { return {array_type(node)}; }

void compute_accumulate(KernelContext& context) {
  change_elements(context, [&](Array& array, int64_t index, Tensor term) {
    array.accumulate(context.device(), index, std::move(term));
  });
}

void accumulate_gradient(Backward& backward) {
  if (backward.needs(2)) backward.add(2, written_gradient(backward));
  backward.add(0, backward.raw_grad());
}

void compute_clear(KernelContext& context) {
  const Tensor& indices = context.input(1);
  context.output() = context.take(0);
  Array& array = Array::edit(context.device(), context.output());
  for (int64_t i = 0; i < indices.size(); ++i) array.clear(index_at(indices, i));
}

void clear_gradient(Backward& backward) {
  backward.add(0, clear(backward.raw_grad(), backward.input(1)));
}

Types infer_size(const Node& node) {
  array_type(node);
  return {{int32, {}}};
}

void compute_size(KernelContext& context) {
  Access::set_number(context.output(), static_cast<int32_t>(Array::of(context.input(0)).size()));
}

// The result is as `element_shape` is in tensor_array_ops.h.
Types infer_element_shape(const Node& node) {
  const Shape& known = array_type(node).shape;
  Type type(int64, known.has_rank() ? Shape{known.rank()} : Shape::any());
  if (known.has_rank()) type.sizes = known;
  return {type};
}

Kernel bind_element_shape(const Node& node, Resources& /*resources*/) {
  return [known = node.input(0).shape](KernelContext& context) {
    const Shape shape = known.merge(Array::of(context.input(0)).rules().element_shape);
    context.output() = shape.has_rank() ? Tensor(std::vector(shape.begin(), shape.end()))
                                        : Tensor(int64_t{unknown});
  };
}

// Only a loaded list's push has the attribute "pushes".
Kernel bind_resize(const Node& node, Resources& /*resources*/) {
  return [pushes = node.find_attr<bool>("pushes") != nullptr](KernelContext& context) {
    const int64_t size = to_index(context.input(1), "the size");
    context.output() = context.take(0);
    Array& array = Array::edit(context.device(), context.output());
    if (const int64_t most = array.rules().most_pushed; pushes && most != -1 && size > most) {
      fail("Tried to push item into a full list: its max_num_elements is ", most, ".");
    }
    array.resize(size);
  };
}

// The third input is the old size, which only the gradient needs.
void resize_gradient(Backward& backward) {
  backward.add(0, array_resize(backward.raw_grad(), backward.input(2)));
}

Types infer_concat(const Node& node) {
  const Type& array = array_type(node);
  array.shape.require_rank_at_least(1, "each element to concatenate");
  const Shape row = array.shape.slice(1).merge(hinted_shape(node, 1).slice(1));
  return {{array.dtype, Shape{unknown} + row}, {int64, {unknown}}};
}

// Only a loaded list has a third input: the lengths of its unwritten elements.
Kernel bind_concat(const Node& node, Resources& /*resources*/) {
  return [known = Shape{unknown} + node.input(0).shape.slice(1)](KernelContext& context) {
    context.output(0) =
        Array::of(context.input(0))
            .concat(context.device(), hinted_shape(context, 1, known), context.output(1),
                    context.input_count() > 2 ? context.input(2) : Tensor());
  };
}

Value split_gradient_array(const Value& like, const Value& value, const Value& lengths) {
  const Value empty = zero_gradient_array(like.graph(), like.output().type());
  return add_op(kArraySplit, {empty.output(), value, lengths});
}

void concat_gradient(Backward& backward) {
  backward.add(0, split_gradient_array(backward.input(0), backward.grad(), backward.output(1)));
}

Types infer_split(const Node& node) {
  require_index(node.input(2).dtype);
  node.input(2).shape.with_rank(1, "the lengths");
  node.input(1).shape.require_rank_at_least(1, "the value to split");
  return {holding(array_type(node), node.input(1).dtype,
                  Shape{unknown} + node.input(1).shape.slice(1))};
}

void compute_split(KernelContext& context) {
  const Tensor& value = context.input(1);
  const Tensor& lengths = context.input(2);
  value.shape().require_rank_at_least(1, "the value to split");
  lengths.shape().with_rank(1, "the lengths");
  context.output() = context.take(0);
  Array& array = Array::edit(context.device(), context.output());
  if (!array.rules().grows && array.size() != lengths.size()) {
    fail("There are ", lengths.size(), " lengths, but the TensorArray's size is ", array.size(),
         ".");
  }
  int64_t start = 0;
  int64_t i = 0;
  for (; i < lengths.size(); ++i) {
    const int64_t length = index_at(lengths, i);
    if (length < 0 || length > value.dim(0) - start) break;
    array.write(i, value.rows(start, start + length));
    start += length;
  }
  if (i < lengths.size() || start != value.dim(0)) {
    fail("The lengths ", format_values(lengths), " must add up to the value's ", value.dim(0),
         " rows, and none may be negative.");
  }
}

void split_gradient(Backward& backward) {
  const Value& grad = backward.raw_grad();
  const Value lengths = backward.input(2);
  if (backward.needs(1)) {
    const Value shape = shape_of(backward.input(1));
    const Value zeros = backward.graph().zeros(shape, grad.dtype());
    const Value pieces = array_add(split_gradient_array(grad, zeros, lengths), grad);
    // The array may have grown since.
    backward.add(1, array_concat(array_resize(pieces, size(lengths)), shape)[0]);
  }
  if (backward.needs(0)) backward.add(0, clear(grad, range(size(lengths))));
}

}  // namespace

const OpDef kArrayNew = {.name = "TensorArray", .infer = infer_new, .bind = bind_new};
const OpDef kArrayGet = {.name = "TensorArrayRead",
                         .infer = infer_get,
                         .bind = bind_get,
                         .gradient = get_gradient,
                         .traits = &kTraitsWithPositions<Role::other>};
const OpDef kArrayPut = {.name = "TensorArrayWrite",
                         .infer = infer_put,
                         .compute = compute_put,
                         .gradient = put_gradient,
                         .traits = &kTraitsWithPositions<Role::other>};
const OpDef kArraySize = {.name = "TensorArraySize",
                          .infer = infer_size,
                          .compute = compute_size,
                          .gradient = no_gradient};
const OpDef kArrayConcat = {.name = "TensorArrayConcat",
                            .infer = infer_concat,
                            .bind = bind_concat,
                            .gradient = concat_gradient,
                            .traits = &kTraitsWithPositions<Role::other>};
const OpDef kArraySplit = {.name = "TensorArraySplit",
                           .infer = infer_split,
                           .compute = compute_split,
                           .gradient = split_gradient,
                           .traits = &kTraitsWithPositions<Role::other>};
const OpDef kArrayResize = {.name = "TensorArrayResize",
                            .infer = same_array,
                            .bind = bind_resize,
                            .gradient = resize_gradient,
                            .traits = &kTraitsWithPositions<Role::other>};
const OpDef kArrayAccumulate = {.name = "TensorArrayAccumulate",
                                .infer = same_array,
                                .compute = compute_accumulate,
                                .gradient = accumulate_gradient,
                                .traits = &kTraitsWithPositions<Role::other>};
const OpDef kArrayClear = {.name = "TensorArrayClear",
                           .infer = same_array,
                           .compute = compute_clear,
                           .gradient = clear_gradient,
                           .traits = &kTraitsWithPositions<Role::other>};
const OpDef kArrayElementShape = {.name = "TensorArrayElementShape",
                                  .infer = infer_element_shape,
                                  .bind = bind_element_shape,
                                  .gradient = no_gradient};

Value array_new(Graph& graph, DType dtype, const Operand& size, const TensorArrayOptions& options,
                const Value& element_shape, bool overwrite) {
  return add_op(graph, kArrayNew, with_hint({size}, element_shape),
                {{"dtype", dtype},
                 {"element_shape", options.element_shape},
                 {"same_shapes", options.infer_shape},
                 {"dynamic_size", options.dynamic_size},
                 {"overwrite", overwrite}});
}

Value array_get(const Value& array, const Operand& indices, const Value& element_shape) {
  return add_op(kArrayGet, with_hint({array.output(), indices}, element_shape));
}

Value array_put(const Value& array, const Operand& indices, const Operand& value) {
  return add_op(kArrayPut, {array.output(), indices, Access::as(value, array.dtype())});
}

Value array_stack(const Value& array, const Value& element_shape) {
  return array_get(array, range(add_op(kArraySize, {array.output()})), element_shape);
}

std::vector<Value> array_concat(const Value& array, const Value& element_shape) {
  return add_op_with_outputs(kArrayConcat, with_hint({array.output()}, element_shape));
}

Value array_resize(const Value& array, const Operand& size) {
  const Value old_size = add_op(kArraySize, {array.output()});
  return add_op(kArrayResize, {array.output(), size, old_size});
}

Value element_gradient(const Value& gradient, const Operand& index, const Value& forward) {
  return array_get(gradient, index, forward.is_array() ? Value() : shape_of(forward));
}

}  // namespace runnel::internal
