// The ops behind TensorArray, with what only gradients, RNNs and importers need of them.
//
// An `element_shape` here is an integer vector in which -1 is an unknown size; a scalar or None
// says nothing. It gives the shape of elements that were never written.
#pragma once

#include "runnel/core/graph.h"
#include "runnel/core/op.h"
#include "runnel/ops/array/tensor_array_options.h"

namespace runnel::internal {

/// With `overwrite`, an element may be written again, as in TensorFlow's TensorList.
Value array_new(Graph& graph, DType dtype, const Operand& size, const TensorArrayOptions& options,
                const Value& element_shape = {}, bool overwrite = false);
/// One element for a scalar index, and stacked elements for a vector.
Value array_get(const Value& array, const Operand& indices, const Value& element_shape = {});
Value array_put(const Value& array, const Operand& indices, const Operand& value);
Value array_stack(const Value& array, const Value& element_shape = {});
/// The elements joined along their first axis, and their lengths as int64.
std::vector<Value> array_concat(const Value& array, const Value& element_shape = {});
/// Drops elements from the end, or adds unwritten ones.
Value array_resize(const Value& array, const Operand& size);

/// The gradient of the element that `forward` was, from the gradient of its array.
Value element_gradient(const Value& gradient, const Operand& index, const Value& forward);

extern const OpDef kArrayNew, kArrayGet, kArrayPut, kArraySize, kArrayConcat, kArraySplit,
    kArrayResize, kArrayAccumulate, kArrayClear, kArrayElementShape;

}  // namespace runnel::internal
