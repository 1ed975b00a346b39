// Elementwise comparisons, logic, choices and casts.
#include <cmath>
#include <functional>
#include <limits>

#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/ops/sparse/indexed_slices_math.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace internal {
namespace {

constexpr ElementwiseOp kEqual = binary<Takes::anything>("Equal", std::equal_to());
constexpr ElementwiseOp kNotEqual = binary<Takes::anything>("NotEqual", std::not_equal_to());
constexpr ElementwiseOp kLess = with_role<Role::less>(binary<Takes::numbers>("Less", std::less()));
constexpr ElementwiseOp kLessEqual = binary<Takes::numbers>("LessEqual", std::less_equal());
constexpr ElementwiseOp kGreater =
    with_role<Role::greater>(binary<Takes::numbers>("Greater", std::greater()));
constexpr ElementwiseOp kGreaterEqual =
    binary<Takes::numbers>("GreaterEqual", std::greater_equal());
constexpr ElementwiseOp kIsFinite =
    unary<Takes::floats>("IsFinite", [](auto x) { return std::isfinite(x); });
constexpr ElementwiseOp kIsNan =
    unary<Takes::floats>("IsNan", [](auto x) { return std::isnan(x); });
constexpr ElementwiseOp kIsInf =
    unary<Takes::floats>("IsInf", [](auto x) { return std::isinf(x); });
constexpr ElementwiseOp kLogicalNot = unary<Takes::bools>("LogicalNot", std::logical_not());
constexpr ElementwiseOp kLogicalAnd =
    with_role<Role::logical_and>(binary<Takes::bools>("LogicalAnd", std::bit_and()));
constexpr ElementwiseOp kLogicalOr = binary<Takes::bools>("LogicalOr", std::bit_or());

struct Choose {
  template <class T>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): loading both lets the loop vectorise.
  T operator()(uint8_t condition, T x, T y) const {
    return condition != 0 ? x : y;
  }
};

kernels::RowKernel select_choice(const Node& node) {
  const DType dtype = node.input(1).dtype;
  if (node.input(0).dtype != boolean) {
    fail("The condition must be bool, but is ", node.input(0).dtype, ".");
  }
  require_same(dtype, node.input(2).dtype);
  return dispatch(dtype, [dtype]<class T>() -> kernels::RowKernel {
    return {kernels::row_function<Choose, Stored<T>, uint8_t, Stored<T>, Stored<T>>(), dtype};
  });
}

void choice_gradient(Backward& backward) {
  const Value grad = backward.grad();
  if (backward.needs(1)) add_unbroadcast(backward, 1, where(backward.input(0), grad, 0));
  if (backward.needs(2)) add_unbroadcast(backward, 2, where(backward.input(0), 0, grad));
}

constexpr ElementwiseOp kSelect = elementwise_op("SelectV2", select_choice, choice_gradient);

template <class To>
struct Convert {
  template <class From>
  To operator()(From x) const {
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                  !std::is_same_v<To, bool>) {
      // C++ leaves NaN and numbers out of range undefined. This is what x86 makes of them.
      using Wide = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
      constexpr Wide lowest = std::numeric_limits<Wide>::min();
      return static_cast<To>(std::abs(x) < -static_cast<From>(lowest) ? static_cast<Wide>(x)
                                                                      : lowest);
    } else {
      return static_cast<To>(x);
    }
  }
};

kernels::RowKernel select_cast(const Node& node) {
  const DType from = node.input(0).dtype;
  const DType to = node.attr<DType>("DstT");
  if (from == string || to == string) fail("Cannot cast ", from, " to ", to, ".");
  return dispatch_number(from == boolean ? uint8 : from, [to]<class From>() -> kernels::RowKernel {
    if (to == boolean) return {kernels::row_function<Convert<bool>, uint8_t, From>(), to};
    return dispatch_number(to, [to]<class To>() -> kernels::RowKernel {
      return {kernels::row_function<Convert<To>, To, From>(), to};
    });
  });
}

constexpr ElementwiseOp kCast =
    with_role<Role::cast>(elementwise_op("Cast", select_cast, [](Backward& backward) {
      backward.add(0, cast(backward.raw_grad(), backward.input(0).dtype()));
    }));

}  // namespace

OpList logic_ops() {
  static const OpDef* const ops[] = {
      &kEqual, &kNotEqual, &kLess,       &kLessEqual,  &kGreater,   &kGreaterEqual, &kIsFinite,
      &kIsNan, &kIsInf,    &kLogicalNot, &kLogicalAnd, &kLogicalOr, &kSelect,       &kCast};
  return ops;
}

}  // namespace internal

using internal::add_binary;

Value equal(const Operand& x, const Operand& y) { return add_binary(internal::kEqual, x, y); }
Value not_equal(const Operand& x, const Operand& y) {
  return add_binary(internal::kNotEqual, x, y);
}
Value less(const Operand& x, const Operand& y) { return add_binary(internal::kLess, x, y); }
Value less_equal(const Operand& x, const Operand& y) {
  return add_binary(internal::kLessEqual, x, y);
}
Value greater(const Operand& x, const Operand& y) { return add_binary(internal::kGreater, x, y); }
Value greater_equal(const Operand& x, const Operand& y) {
  return add_binary(internal::kGreaterEqual, x, y);
}
Value is_finite(const Operand& x) { return add_op(internal::kIsFinite, {x}); }
Value is_nan(const Operand& x) { return add_op(internal::kIsNan, {x}); }
Value is_inf(const Operand& x) { return add_op(internal::kIsInf, {x}); }
Value logical_not(const Operand& x) { return add_op(internal::kLogicalNot, {x}); }
Value logical_and(const Operand& x, const Operand& y) {
  return add_binary(internal::kLogicalAnd, x, y);
}
Value logical_or(const Operand& x, const Operand& y) {
  return add_binary(internal::kLogicalOr, x, y);
}

Value where(const Operand& condition, const Operand& x, const Operand& y) {
  const Operands choices = Operands{x, y}.matched();
  return add_op(internal::kSelect, {condition, choices[0], choices[1]});
}

Value cast(const Operand& x, DType dtype) {
  const Value& given = x.value();
  if (given.is_sparse() || given.is_slices() || given.is_ragged()) {
    return internal::with_values(given, cast(given.values(), dtype));
  }
  if (x.dtype() == dtype) return dense_input("cast", x);
  return add_op(internal::kCast, {x}, {{"DstT", dtype}});
}

Value operator<(const Operand& x, const Operand& y) { return less(x, y); }
Value operator<=(const Operand& x, const Operand& y) { return less_equal(x, y); }
Value operator>(const Operand& x, const Operand& y) { return greater(x, y); }
Value operator>=(const Operand& x, const Operand& y) { return greater_equal(x, y); }
Value operator~(const Operand& x) { return logical_not(x); }
Value operator&(const Operand& x, const Operand& y) { return logical_and(x, y); }
Value operator|(const Operand& x, const Operand& y) { return logical_or(x, y); }

Operand LogicalExpression::build(SourceLine line) const {
  if (form_ == Form::value) return {value_, line};
  if (form_ == Form::literal) return truth_;
  const Operand first = terms_[0].build(line);
  if (form_ == Form::negation) return logical_not(first);
  const Operand second = terms_[1].build(line);
  return form_ == Form::conjunction ? logical_and(first, second) : logical_or(first, second);
}

Value::Value(const LogicalExpression& expression, SourceLine line)
    : Value(dense_input("A logical expression", Operand(expression, line))) {}

}  // namespace runnel
