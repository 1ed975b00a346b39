// Elementwise functions of floats, the activations among them.
#include <cmath>

#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/ops/math/function_gradients.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace internal {
namespace {

using kernels::FloatRows;
using In = const Value&;

// The gradient rule of a function, from its term given (grad, x, result).
template <Value (*term)(In, In, In)>
void by_term(Backward& backward) {
  backward.add(0, term(backward.grad(), backward.input(0), backward.output()));
}

// The gradients of the commonest activations are ops of their own, of (result, grad) or (grad, x).
void tanh_grad_gradient(Backward& backward);
void sigmoid_grad_gradient(Backward& backward);
void relu_grad_gradient(Backward& backward);

constexpr ElementwiseOp kTanhGrad = binary<Takes::floats>(
    "TanhGrad", [](auto y, auto grad) { return grad * (1 - y * y); }, tanh_grad_gradient);
constexpr ElementwiseOp kSigmoidGrad = binary<Takes::floats>(
    "SigmoidGrad", [](auto y, auto grad) { return grad * y * (1 - y); }, sigmoid_grad_gradient);
constexpr ElementwiseOp kReluGrad = binary<Takes::floats>(
    "ReluGrad", [](auto grad, auto x) { return x > 0 ? grad : 0; }, relu_grad_gradient);

void tanh_grad_gradient(Backward& backward) {
  const Value grad = backward.grad();
  if (backward.needs(0)) backward.add(0, grad * -2 * backward.input(1) * backward.input(0));
  if (backward.needs(1)) backward.add(1, add_op(kTanhGrad, {backward.input(0), grad}));
}

void sigmoid_grad_gradient(Backward& backward) {
  const Value grad = backward.grad();
  if (backward.needs(0)) backward.add(0, grad * backward.input(1) * (1 - 2 * backward.input(0)));
  if (backward.needs(1)) backward.add(1, add_op(kSigmoidGrad, {backward.input(0), grad}));
}

void relu_grad_gradient(Backward& backward) {
  if (backward.needs(0)) backward.add(0, add_op(kReluGrad, {backward.grad(), backward.input(1)}));
}

Value of_reciprocal(In grad, In /*x*/, In y) { return reciprocal_grad(y, grad); }
Value of_sqrt(In grad, In /*x*/, In y) { return sqrt_grad(y, grad); }
Value of_rsqrt(In grad, In /*x*/, In y) { return rsqrt_grad(y, grad); }
Value of_exp(In grad, In /*x*/, In y) { return grad * y; }
Value of_log(In grad, In x, In /*y*/) { return grad / x; }
Value of_log1p(In grad, In x, In /*y*/) { return grad / (1 + x); }
Value of_sin(In grad, In x, In /*y*/) { return grad * cos(x); }
Value of_cos(In grad, In x, In /*y*/) { return -grad * sin(x); }
Value of_erf(In grad, In x, In /*y*/) { return grad * M_2_SQRTPI * exp(-square(x)); }
Value of_erfc(In grad, In x, In /*y*/) { return grad * -M_2_SQRTPI * exp(-square(x)); }
Value of_tanh(In grad, In /*x*/, In y) { return add_op(kTanhGrad, {y, grad}); }
Value of_sigmoid(In grad, In /*x*/, In y) { return add_op(kSigmoidGrad, {y, grad}); }
Value of_relu(In grad, In /*x*/, In y) { return add_op(kReluGrad, {grad, y}); }
Value of_relu6(In grad, In /*x*/, In y) { return where((y > 0) & (y < 6), grad, 0); }
Value of_elu(In grad, In x, In /*y*/) { return grad * exp(where(x < 0, x, 0)); }
Value of_softplus(In grad, In x, In /*y*/) { return grad * sigmoid(x); }
Value of_softsign(In grad, In x, In /*y*/) {
  const Value divisor = 1 + abs(x);
  return grad / divisor / divisor;
}

constexpr ElementwiseOp kReciprocal = unary<Takes::floats>(
    "Reciprocal", [](auto x) { return 1 / x; }, by_term<of_reciprocal>);
constexpr ElementwiseOp kSqrt = unary<Takes::floats>(
    "Sqrt", [](auto x) { return std::sqrt(x); }, by_term<of_sqrt>);
constexpr ElementwiseOp kRsqrt = unary<Takes::floats>(
    "Rsqrt", [](auto x) { return 1 / std::sqrt(x); }, by_term<of_rsqrt>);
constexpr ElementwiseOp kExp = vectorised<&FloatRows::exp>(
    "Exp", [](double x) { return std::exp(x); }, by_term<of_exp>);
constexpr ElementwiseOp kLog = vectorised<&FloatRows::log>(
    "Log", [](double x) { return std::log(x); }, by_term<of_log>);
constexpr ElementwiseOp kLog1p = vectorised<&FloatRows::log1p>(
    "Log1p", [](double x) { return std::log1p(x); }, by_term<of_log1p>);
constexpr ElementwiseOp kSin = vectorised<&FloatRows::sin>(
    "Sin", [](double x) { return std::sin(x); }, by_term<of_sin>);
constexpr ElementwiseOp kCos = vectorised<&FloatRows::cos>(
    "Cos", [](double x) { return std::cos(x); }, by_term<of_cos>);
constexpr ElementwiseOp kErf = vectorised<&FloatRows::erf>(
    "Erf", [](double x) { return std::erf(x); }, by_term<of_erf>);
constexpr ElementwiseOp kErfc = vectorised<&FloatRows::erfc>(
    "Erfc", [](double x) { return std::erfc(x); }, by_term<of_erfc>);
constexpr ElementwiseOp kFloor =
    unary<Takes::floats>("Floor", [](auto x) { return std::floor(x); });
constexpr ElementwiseOp kCeil = unary<Takes::floats>("Ceil", [](auto x) { return std::ceil(x); });
constexpr ElementwiseOp kRound = unary<Takes::numbers>("Round", []<class T>(T x) {
  if constexpr (std::is_floating_point_v<T>) x = std::rint(x);
  return x;
});

constexpr ElementwiseOp kTanh = vectorised<&FloatRows::tanh>(
    "Tanh", [](double x) { return std::tanh(x); }, by_term<of_tanh>);
constexpr ElementwiseOp kSigmoid = vectorised<&FloatRows::sigmoid>(
    "Sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }, by_term<of_sigmoid>);
constexpr ElementwiseOp kRelu = unary<Takes::numbers>(
    "Relu", [](auto x) { return x <= 0 ? 0 : x; }, by_term<of_relu>);
constexpr ElementwiseOp kRelu6 = unary<Takes::numbers>(
    "Relu6", [](auto x) { return x <= 0 ? 0 : std::min<decltype(x)>(x, 6); }, by_term<of_relu6>);
constexpr ElementwiseOp kElu = vectorised<&FloatRows::elu>(
    "Elu", [](double x) { return x < 0 ? std::expm1(x) : x; }, by_term<of_elu>);
constexpr ElementwiseOp kSoftplus = vectorised<&FloatRows::softplus>(
    "Softplus", [](double x) { return (x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x))); },
    by_term<of_softplus>);
constexpr ElementwiseOp kSoftsign = unary<Takes::floats>(
    "Softsign",
    []<class T>(T x) { return std::isinf(x) ? std::copysign(T{1}, x) : x / (1 + std::abs(x)); },
    by_term<of_softsign>);

}  // namespace

// The gradient is the first factor, as a power of `y` alone may overflow where the product does
// not.
Value reciprocal_grad(In y, In grad) { return multiply_no_nan(-y, multiply_no_nan(y, grad)); }
Value sqrt_grad(In y, In grad) { return multiply_no_nan(0.5 / y, grad); }
Value rsqrt_grad(In y, In grad) {
  return multiply_no_nan(y, multiply_no_nan(y, multiply_no_nan(-0.5 * y, grad)));
}

OpList function_ops() {
  static const OpDef* const ops[] = {
      &kReciprocal, &kSqrt, &kRsqrt,    &kExp,      &kLog,      &kLog1p,       &kSin,     &kCos,
      &kErf,        &kErfc, &kFloor,    &kCeil,     &kRound,    &kTanh,        &kSigmoid, &kRelu,
      &kRelu6,      &kElu,  &kSoftplus, &kSoftsign, &kTanhGrad, &kSigmoidGrad, &kReluGrad};
  return ops;
}

}  // namespace internal

Value reciprocal(const Operand& x) { return add_op(internal::kReciprocal, {x}); }
Value sqrt(const Operand& x) { return add_op(internal::kSqrt, {x}); }
Value rsqrt(const Operand& x) { return add_op(internal::kRsqrt, {x}); }
Value exp(const Operand& x) { return add_op(internal::kExp, {x}); }
Value log(const Operand& x) { return add_op(internal::kLog, {x}); }
Value log1p(const Operand& x) { return add_op(internal::kLog1p, {x}); }
Value sin(const Operand& x) { return add_op(internal::kSin, {x}); }
Value cos(const Operand& x) { return add_op(internal::kCos, {x}); }
Value erf(const Operand& x) { return add_op(internal::kErf, {x}); }
Value erfc(const Operand& x) { return add_op(internal::kErfc, {x}); }
Value floor(const Operand& x) { return add_op(internal::kFloor, {x}); }
Value ceil(const Operand& x) { return add_op(internal::kCeil, {x}); }
Value round(const Operand& x) { return add_op(internal::kRound, {x}); }
Value tanh(const Operand& x) { return add_op(internal::kTanh, {x}); }
Value sigmoid(const Operand& x) { return add_op(internal::kSigmoid, {x}); }
Value relu(const Operand& x) { return add_op(internal::kRelu, {x}); }
Value relu6(const Operand& x) { return add_op(internal::kRelu6, {x}); }
Value elu(const Operand& x) { return add_op(internal::kElu, {x}); }
Value softplus(const Operand& x) { return add_op(internal::kSoftplus, {x}); }

Value leaky_relu(const Operand& x, double alpha) {
  const Value value = dense_input("leaky_relu", x);
  return where(value > 0, value, value * alpha);
}

Value swish(const Operand& x) {
  const Value value = dense_input("swish", x);
  return multiply_no_nan(value, sigmoid(value));  // It is 0 at minus infinity.
}

}  // namespace runnel
