// What makes an elementwise op one row of a table: its name, its types, a function of single
// elements and a gradient rule.
#pragma once

#include <type_traits>

#include "runnel/core/dispatch.h"
#include "runnel/core/op.h"
#include "runnel/core/operand.h"
#include "runnel/kernels/dense/elementwise.h"
#include "runnel/kernels/simd/transcendental.h"
#include "runnel/ops/support/traits.h"

namespace runnel::internal {

struct ElementwiseOp : OpDef {
  /// The loop for the types of the node's inputs. Throws if the op does not take those.
  kernels::RowKernel (*select)(const Node&);
};

Types infer_elementwise(const Node& node);
Kernel bind_elementwise(const Node& node, Resources& resources);

/// The node's op if it is elementwise, and otherwise null.
inline const ElementwiseOp* as_elementwise(const Node& node) {
  return node.op->bind == bind_elementwise ? static_cast<const ElementwiseOp*>(node.op) : nullptr;
}

/// Adds a node of two operands, of which a literal takes the other's type.
Value add_binary(const ElementwiseOp& op, const Operand& x, const Operand& y);

/// Adds `term`, which has the shape of the node's result, to the gradient of an operand that may
/// have been broadcast.
void add_unbroadcast(Backward& backward, int input, const Value& term);

/// The types that an op takes. With `wrapping`, integers are computed as unsigned, so that overflow
/// wraps around.
enum class Takes { floats, numbers, wrapping, bools, anything };

/// The type in which a loop holds an element. Compilers vectorise bytes better than bools.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <int arity, class Function, class T>
kernels::RowKernel row_kernel(DType dtype) {
  const auto make = [dtype]<class... Operands>() -> kernels::RowKernel {
    if constexpr (std::is_same_v<std::invoke_result_t<Function, Operands...>, bool>) {
      return {kernels::row_function<Function, uint8_t, Operands...>(), boolean};
    } else {
      return {kernels::row_function<Function, T, Operands...>(), dtype};
    }
  };
  if constexpr (arity == 1) {
    return make.template operator()<T>();
  } else {
    return make.template operator()<T, T>();
  }
}

template <int arity, Takes takes, class Function>
kernels::RowKernel select_row(const Node& node) {
  const DType dtype = node.input(0).dtype;
  require_same(dtype, node.input(arity - 1).dtype);
  const auto for_type = [dtype]<class T>() {
    if constexpr (takes == Takes::wrapping && std::is_integral_v<T>) {
      return row_kernel<arity, Function, std::make_unsigned_t<T>>(dtype);
    } else {
      return row_kernel<arity, Function, Stored<T>>(dtype);
    }
  };
  if constexpr (takes == Takes::floats) {
    return dispatch_float(dtype, for_type);
  } else if constexpr (takes == Takes::bools) {
    if (dtype != boolean) fail("Expected bool, but got ", dtype, ".");
    return for_type.template operator()<bool>();
  } else if constexpr (takes == Takes::anything) {
    return dispatch(dtype, for_type);
  } else {
    return dispatch_number(dtype, for_type);
  }
}

/// The same, but with a loop for float32 that is written by hand.
template <int arity, Takes takes, class Function,
          kernels::RowFunction kernels::FloatRows::*float_row>
kernels::RowKernel select_vectorised(const Node& node) {
  const DType dtype = node.input(0).dtype;
  require_same(dtype, node.input(arity - 1).dtype);
  if (dtype == float32) return {kernels::simd_kernels<kernels::FloatRows>().*float_row, dtype};
  const auto for_type = [dtype]<class T>() -> kernels::RowKernel {
    if constexpr (arity == 1) {
      return {kernels::scalar_row<Function, T, T>, dtype};
    } else {
      return {kernels::scalar_row<Function, T, T, T>, dtype};
    }
  };
  if constexpr (takes == Takes::floats) {
    require_float(dtype);
    return for_type.template operator()<double>();
  } else {
    return dispatch_number(dtype, for_type);
  }
}

constexpr ElementwiseOp elementwise_op(std::string_view name,
                                       kernels::RowKernel (*select)(const Node&),
                                       void (*gradient)(Backward&)) {
  return {{.name = name,
           .infer = infer_elementwise,
           .bind = bind_elementwise,
           .gradient = gradient,
           .traits = &kTraits<Role::elementwise, rows_of_unbroadcast>},
          select};
}

template <Takes takes, class Function>
constexpr ElementwiseOp unary(std::string_view name, Function /*function*/,
                              void (*gradient)(Backward&) = no_gradient) {
  return elementwise_op(name, select_row<1, takes, Function>, gradient);
}

template <Takes takes, class Function>
constexpr ElementwiseOp binary(std::string_view name, Function /*function*/,
                               void (*gradient)(Backward&) = no_gradient) {
  return elementwise_op(name, select_row<2, takes, Function>, gradient);
}

/// An op whose float32 loop is `float_row`. The function serves its other types.
template <kernels::RowFunction kernels::FloatRows::*float_row, int arity = 1,
          Takes takes = Takes::floats, class Function>
constexpr ElementwiseOp vectorised(std::string_view name, Function /*function*/,
                                   void (*gradient)(Backward&)) {
  return elementwise_op(name, select_vectorised<arity, takes, Function, float_row>, gradient);
}

/// The op, with a role by which passes know it.
template <Role kRole>
constexpr ElementwiseOp with_role(ElementwiseOp op) {
  op.traits = &kTraits<kRole, rows_of_unbroadcast>;
  return op;
}

}  // namespace runnel::internal
