#include "runnel/ops/math/trigonometry.h"

#include <cmath>

#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/math/elementwise_op.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"

namespace runnel {
namespace {

using internal::ElementwiseOp;

// These are rare, so each is the standard library's function, one element at a time.
template <class Function, int kArity>
kernels::RowKernel select_scalar(const Node& node) {
  const DType dtype = node.input(0).dtype;
  require_same(dtype, node.input(kArity - 1).dtype);
  return dispatch_float(dtype, [dtype]<class T>() -> kernels::RowKernel {
    if constexpr (kArity == 1) {
      return {kernels::scalar_row<Function, T, T>, dtype};
    } else {
      return {kernels::scalar_row<Function, T, T, T>, dtype};
    }
  });
}

template <class Function, class Derivative>
constexpr ElementwiseOp function_op(std::string_view name, Function, Derivative) {
  return internal::elementwise_op(name, select_scalar<Function, 1>, [](Backward& b) {
    b.add(0, b.grad() * Derivative()(b.input(0)));
  });
}

using In = const Value&;

constexpr ElementwiseOp kTan = function_op(
    "Tan", [](auto x) { return std::tan(x); }, [](In x) { return 1 / square(cos(x)); });
constexpr ElementwiseOp kAsin = function_op(
    "Asin", [](auto x) { return std::asin(x); }, [](In x) { return rsqrt((1 - x) * (1 + x)); });
constexpr ElementwiseOp kAcos = function_op(
    "Acos", [](auto x) { return std::acos(x); }, [](In x) { return -rsqrt((1 - x) * (1 + x)); });
constexpr ElementwiseOp kAtan = function_op(
    "Atan", [](auto x) { return std::atan(x); }, [](In x) { return 1 / (1 + square(x)); });
constexpr ElementwiseOp kSinh = function_op(
    "Sinh", [](auto x) { return std::sinh(x); }, [](In x) { return cosh(x); });
constexpr ElementwiseOp kCosh = function_op(
    "Cosh", [](auto x) { return std::cosh(x); }, [](In x) { return sinh(x); });
constexpr ElementwiseOp kAsinh = function_op(
    "Asinh", [](auto x) { return std::asinh(x); }, [](In x) { return 1 / cosh(asinh(x)); });
constexpr ElementwiseOp kAcosh = function_op(
    "Acosh", [](auto x) { return std::acosh(x); }, [](In x) { return 1 / sinh(acosh(x)); });
constexpr ElementwiseOp kAtanh = function_op(
    "Atanh", [](auto x) { return std::atanh(x); }, [](In x) { return 1 / ((1 - x) * (1 + x)); });
constexpr ElementwiseOp kExpm1 = function_op(
    "Expm1", [](auto x) { return std::expm1(x); }, [](In x) { return exp(x); });

constexpr auto kAngle = [](auto y, auto x) { return std::atan2(y, x); };
constexpr ElementwiseOp kAtan2 =
    internal::elementwise_op("Atan2", select_scalar<decltype(kAngle), 2>, [](Backward& b) {
      const Value y = b.input(0), x = b.input(1);
      const Value scaled = b.grad() / (square(x) + square(y));
      if (b.needs(0)) internal::add_unbroadcast(b, 0, scaled * x);
      if (b.needs(1)) internal::add_unbroadcast(b, 1, -scaled * y);
    });

}  // namespace

Value tan(const Operand& x) { return add_op(kTan, {x}); }
Value asin(const Operand& x) { return add_op(kAsin, {x}); }
Value acos(const Operand& x) { return add_op(kAcos, {x}); }
Value atan(const Operand& x) { return add_op(kAtan, {x}); }
Value atan2(const Operand& y, const Operand& x) { return internal::add_binary(kAtan2, y, x); }
Value sinh(const Operand& x) { return add_op(kSinh, {x}); }
Value cosh(const Operand& x) { return add_op(kCosh, {x}); }
Value asinh(const Operand& x) { return add_op(kAsinh, {x}); }
Value acosh(const Operand& x) { return add_op(kAcosh, {x}); }
Value atanh(const Operand& x) { return add_op(kAtanh, {x}); }
Value expm1(const Operand& x) { return add_op(kExpm1, {x}); }

OpList internal::trigonometry_ops() {
  static const OpDef* const ops[] = {&kTan,  &kAsin,  &kAcos,  &kAtan,  &kAtan2, &kSinh,
                                     &kCosh, &kAsinh, &kAcosh, &kAtanh, &kExpm1};
  return ops;
}

}  // namespace runnel
