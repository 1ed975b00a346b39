// Elementwise arithmetic, on floats and mostly on integers too.
#include <cmath>

#include "runnel/core/access.h"
#include "runnel/kernels/dense/combine.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/ops/math/segments.h"
#include "runnel/ops/sparse/indexed_slices_math.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace internal {
namespace {

using kernels::is_nan_element;

// -x, which wraps around for the lowest integer.
template <class T>
T negated(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(0U - static_cast<std::make_unsigned_t<T>>(x));
  } else {
    return -x;
  }
}

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

// This is out of line, as a loop is copied for each level with all that it can inline.
[[noreturn, gnu::noinline]] void refuse_zero_divisor() { fail("Integer division by zero."); }

// Whether the divisor is -1, by which the processor cannot divide the lowest integer.
template <class T>
bool check_divisor(T y) {
  if (y == 0) refuse_zero_divisor();
  return is_negative(y) && negated(y) == 1;
}

template <class T>
T remainder_of(T x, T y) {
  T rest;
  if constexpr (std::is_integral_v<T>) {
    rest = check_divisor(y) ? 0 : x % y;
  } else {
    rest = std::fmod(x, y);
  }
  return rest != 0 && is_negative(rest) != is_negative(y) ? rest + y : rest;
}

template <class T>
T quotient_of(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    if (check_divisor(y)) return negated(x);
    return x / y - (x % y != 0 && is_negative(x) != is_negative(y) ? 1 : 0);
  } else {
    return std::floor(x / y);
  }
}

template <class T>
T power_of(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (is_negative(exponent)) fail("Integers to negative integer powers are not allowed.");
    uint64_t power = 1;
    for (auto factor = static_cast<uint64_t>(base); exponent != 0; exponent /= 2) {
      if (exponent % 2 != 0) power *= factor;
      factor *= factor;
    }
    return static_cast<T>(power);
  } else {
    return std::pow(base, exponent);
  }
}

// The gradient rule of an op of two operands, from its terms for each, given (grad, x, y, result).
template <auto x_term, auto y_term>
void by_terms(Backward& backward) {
  const Value grad = backward.grad();
  const Value x = backward.input(0);
  const Value y = backward.input(1);
  if (backward.needs(0)) add_unbroadcast(backward, 0, x_term(grad, x, y, backward.output()));
  if (backward.needs(1)) add_unbroadcast(backward, 1, y_term(grad, x, y, backward.output()));
}

using In = const Value&;

Value same(In grad, In /*x*/, In /*y*/, In /*z*/) { return grad; }
Value opposite(In grad, In /*x*/, In /*y*/, In /*z*/) { return -grad; }
Value times_x(In grad, In x, In /*y*/, In /*z*/) { return grad * x; }
Value times_y(In grad, In /*x*/, In y, In /*z*/) { return grad * y; }
Value over_y(In grad, In /*x*/, In y, In /*z*/) { return grad / y; }
Value of_divisor(In grad, In x, In y, In /*z*/) { return grad * (-x / y / y); }
Value of_modulus(In grad, In x, In y, In /*z*/) { return -grad * floor_div(x, y); }
Value of_minuend(In grad, In x, In y, In /*z*/) { return 2 * grad * (x - y); }
Value of_subtrahend(In grad, In x, In y, In /*z*/) { return 2 * grad * (y - x); }
Value if_x_highest(In grad, In x, In y, In /*z*/) { return where(x >= y, grad, 0); }
Value if_y_highest(In grad, In x, In y, In /*z*/) { return where(x >= y, 0, grad); }
Value if_x_lowest(In grad, In x, In y, In /*z*/) { return where(x <= y, grad, 0); }
Value if_y_lowest(In grad, In x, In y, In /*z*/) { return where(x <= y, 0, grad); }
Value safe_times_y(In grad, In /*x*/, In y, In /*z*/) { return multiply_no_nan(grad, y); }
Value safe_times_x(In grad, In x, In /*y*/, In /*z*/) { return multiply_no_nan(x, grad); }
Value safe_over_y(In grad, In /*x*/, In y, In /*z*/) { return divide_no_nan(grad, y); }
Value of_safe_divisor(In grad, In x, In y, In /*z*/) {
  return grad * divide_no_nan(divide_no_nan(-x, y), y);
}

// A power's two terms leave out each product of 0 and infinity whose limit is 0. As for a root,
// they are 0 where the gradient coming in is.
Value of_base(In grad, In x, In y, In /*z*/) {
  const Value lower = pow(where(equal(x, 0) & equal(y, 0), 1, x), y - 1);
  return multiply_no_nan(y * lower, grad);
}
Value of_exponent(In grad, In x, In /*y*/, In z) {
  const Value slope = multiply_no_nan(log(where(x > 0, x, 1)), where(equal(x, 0), 0, z));
  return multiply_no_nan(slope, grad);
}

kernels::RowKernel select_sum(const Node& node) {
  if (node.input(0).dtype != string) return select_row<2, Takes::wrapping, std::plus<>>(node);
  require_same(string, node.input(1).dtype);
  return {kernels::scalar_row<std::plus<>, std::string, std::string, std::string>, string};
}

constexpr ElementwiseOp kNeg = unary<Takes::numbers>(
    "Neg", [](auto x) { return negated(x); },
    [](Backward& backward) { backward.add(0, -backward.raw_grad()); });
constexpr ElementwiseOp kAbs = unary<Takes::numbers>(
    "Abs", [](auto x) -> decltype(x) { return is_negative(x) ? negated(x) : x + 0; },
    [](Backward& backward) { backward.add(0, backward.grad() * sign(backward.input(0))); });
constexpr ElementwiseOp kSign = unary<Takes::numbers>(
    "Sign", [](auto x) -> decltype(x) { return is_nan_element(x) ? x : (x > 0) - is_negative(x); },
    [](Backward& backward) { backward.add(0, zeros_like(backward.grad())); });
constexpr ElementwiseOp kSquare = unary<Takes::wrapping>(
    "Square", [](auto x) { return x * x; },
    [](Backward& backward) { backward.add(0, backward.grad() * (backward.input(0) * 2)); });

constexpr ElementwiseOp kAdd =
    with_role<Role::add>(elementwise_op("AddV2", select_sum, by_terms<same, same>));
constexpr ElementwiseOp kSub = with_role<Role::subtract>(
    binary<Takes::wrapping>("Sub", std::minus(), by_terms<same, opposite>));
constexpr ElementwiseOp kMul = with_role<Role::multiply>(
    binary<Takes::wrapping>("Mul", std::multiplies(), by_terms<times_y, times_x>));
constexpr ElementwiseOp kRealDiv =
    binary<Takes::floats>("RealDiv", std::divides(), by_terms<over_y, of_divisor>);
constexpr ElementwiseOp kMulNoNan = binary<Takes::floats>(
    "MulNoNan", [](auto x, auto y) { return y == 0 ? 0 : x * y; },
    by_terms<safe_times_y, safe_times_x>);
constexpr ElementwiseOp kDivNoNan = binary<Takes::floats>(
    "DivNoNan", [](auto x, auto y) { return y == 0 ? 0 : x / y; },
    by_terms<safe_over_y, of_safe_divisor>);
constexpr ElementwiseOp kFloorDiv =
    binary<Takes::numbers>("FloorDiv", [](auto x, auto y) { return quotient_of(x, y); });
constexpr ElementwiseOp kFloorMod = binary<Takes::numbers>(
    "FloorMod", [](auto x, auto y) { return remainder_of(x, y); }, by_terms<same, of_modulus>);
constexpr ElementwiseOp kPow = vectorised<&kernels::FloatRows::pow, 2, Takes::numbers>(
    "Pow", [](auto x, auto y) { return power_of(x, y); }, by_terms<of_base, of_exponent>);
constexpr ElementwiseOp kMaximum = binary<Takes::numbers>(
    "Maximum", [](auto x, auto y) { return x >= y || is_nan_element(x) ? x : y; },
    by_terms<if_x_highest, if_y_highest>);
constexpr ElementwiseOp kMinimum = binary<Takes::numbers>(
    "Minimum", [](auto x, auto y) { return x <= y || is_nan_element(x) ? x : y; },
    by_terms<if_x_lowest, if_y_lowest>);
constexpr ElementwiseOp kSquaredDifference = binary<Takes::wrapping>(
    "SquaredDifference", [](auto x, auto y) { return (x - y) * (x - y); },
    by_terms<of_minuend, of_subtrahend>);

Types infer_add_n(const Node& node) {
  Type type(node.input(0).dtype, node.input(0).shape);
  require_number(type.dtype);
  for (const Output term : node.inputs) {
    require_same(type.dtype, term.type().dtype);
    type.shape = type.shape.merge(term.type().shape);
  }
  return {type};
}

void compute_add_n(KernelContext& context) {
  Tensor sum = context.take(0);
  for (int i = 1; i < context.input_count(); ++i) {
    sum = kernels::add_same_shape(context.device(), std::move(sum), context.take(i));
  }
  context.output() = std::move(sum);
}

void add_n_gradient(Backward& backward) {
  for (int i = 0; i < backward.node().input_count(); ++i) backward.add(i, backward.raw_grad());
}

const OpDef kAddN = {.name = "AddN",
                     .infer = infer_add_n,
                     .compute = compute_add_n,
                     .gradient = add_n_gradient,
                     .traits = &kTraits<Role::add_n, rows_of_unbroadcast>};

}  // namespace

OpList arithmetic_ops() {
  static const OpDef* const ops[] = {&kNeg,      &kAbs,      &kSign,     &kSquare,
                                     &kAdd,      &kSub,      &kMul,      &kRealDiv,
                                     &kMulNoNan, &kDivNoNan, &kFloorDiv, &kFloorMod,
                                     &kPow,      &kMaximum,  &kMinimum,  &kSquaredDifference,
                                     &kAddN};
  return ops;
}

}  // namespace internal

using internal::add_binary;

Value negative(const Operand& x) {
  if (x.value().is_slices()) return internal::with_values(x.value(), -x.value().values());
  return add_op(internal::kNeg, {x});
}

Value abs(const Operand& x) { return add_op(internal::kAbs, {x}); }
Value sign(const Operand& x) { return add_op(internal::kSign, {x}); }
Value square(const Operand& x) { return add_op(internal::kSquare, {x}); }

Value add(const Operand& x, const Operand& y) { return add_binary(internal::kAdd, x, y); }
Value subtract(const Operand& x, const Operand& y) { return add_binary(internal::kSub, x, y); }
Value multiply(const Operand& x, const Operand& y) { return add_binary(internal::kMul, x, y); }
Value divide(const Operand& x, const Operand& y) {
  const Operand& typed = Access::is_literal(x) ? y : x;
  if (typed.graph() != nullptr && is_index(typed.dtype())) {
    refuse(
        *typed.graph(), "divide",
        to_string("Cannot divide ", typed.dtype(), " values. Use floor_div, or cast them first."));
  }
  return add_binary(internal::kRealDiv, x, y);
}
Value multiply_no_nan(const Operand& x, const Operand& y) {
  return add_binary(internal::kMulNoNan, x, y);
}
Value divide_no_nan(const Operand& x, const Operand& y) {
  return add_binary(internal::kDivNoNan, x, y);
}
Value floor_div(const Operand& x, const Operand& y) {
  return add_binary(internal::kFloorDiv, x, y);
}
Value floormod(const Operand& x, const Operand& y) { return add_binary(internal::kFloorMod, x, y); }
Value pow(const Operand& x, const Operand& y) { return add_binary(internal::kPow, x, y); }
Value maximum(const Operand& x, const Operand& y) { return add_binary(internal::kMaximum, x, y); }
Value minimum(const Operand& x, const Operand& y) { return add_binary(internal::kMinimum, x, y); }
Value squared_difference(const Operand& x, const Operand& y) {
  return add_binary(internal::kSquaredDifference, x, y);
}

Value clip_by_value(const Operand& x, const Operand& low, const Operand& high) {
  return maximum(minimum(x, high), low);
}

Value add_n(const Operands& terms) {
  std::vector<Value> slices;
  for (const Operand& term : terms) {
    if (term.value().is_slices()) slices.push_back(term.value());
  }
  if (slices.empty()) return add_op(internal::kAddN, terms.matched());
  if (slices.size() == terms.size()) return internal::add_slices(slices);
  Operands dense;
  for (const Operand& term : terms.matched()) {
    if (!term.value().is_slices()) dense.push_back(term);
  }
  Value sum = add_op(slices[0].graph(), internal::kAddN, dense);
  for (const Value& term : slices) {
    sum = index_add(ensure_shape(sum, term.shape()), term.indices(), term.values());
  }
  return sum;
}

Value operator-(const Operand& x) { return negative(x); }
Value operator+(const Operand& x, const Operand& y) { return add(x, y); }
Value operator-(const Operand& x, const Operand& y) { return subtract(x, y); }
Value operator*(const Operand& x, const Operand& y) { return multiply(x, y); }
Value operator/(const Operand& x, const Operand& y) { return divide(x, y); }
Value operator%(const Operand& x, const Operand& y) { return floormod(x, y); }

}  // namespace runnel
