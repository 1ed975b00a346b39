#include "runnel/ops/array/debug.h"

#include <algorithm>
#include <cmath>
#include <iostream>

#include "runnel/core/dispatch.h"
#include "runnel/ops/array/basic_ops.h"
#include "runnel/ops/array/debug_ops.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"
#include "runnel/platform/printable.h"

namespace runnel {
namespace {

// The inputs from `first` on, with spaces between them. A lone string stands without quotes.
std::string format_inputs(const KernelContext& context, int first) {
  std::string text;
  for (int i = first; i < context.input_count(); ++i) {
    const Tensor& item = context.input(i);
    if (i > first) text += ' ';
    text += item.dtype() == string && item.rank() == 0 ? item.scalar<std::string>()
                                                       : format_values(item);
  }
  return text;
}

const OpDef kPrint = {.name = "Print",
                      .effect = Effect::writes,
                      .infer = internal::no_outputs,
                      .compute = [](KernelContext& context) {
                        std::cerr << internal::printable_lines(format_inputs(context, 0)) + '\n';
                      }};

void require_condition(DType dtype, const Shape& shape) {
  if (dtype != boolean || !shape.compatible_with({})) {
    fail("The condition must be a bool scalar, but is ", dtype, " of shape ", shape, ".");
  }
}

Types infer_assert(const Node& node) {
  require_condition(node.input(0).dtype, node.input(0).shape);
  return {};
}

void compute_assert(KernelContext& context) {
  const Tensor& condition = context.input(0);
  require_condition(condition.dtype(), condition.shape());
  if (!*condition.data<bool>()) fail("assertion failed: ", format_inputs(context, 1));
}

const OpDef kAssert = {
    .name = "Assert", .effect = Effect::writes, .infer = infer_assert, .compute = compute_assert};

Types infer_check_numerics(const Node& node) {
  require_float(node.input(0).dtype);
  return {node.input(0).without_content()};
}

Kernel bind_check_numerics(const Node& node, Resources& /*resources*/) {
  return [&message = node.attr<std::string>("message")](KernelContext& context) {
    const Tensor& x = context.input(0);
    dispatch_float(x.dtype(), [&]<class T>() {
      const std::span<const T> all = x.values<T>();
      const auto bad = std::find_if(all.begin(), all.end(), [](T v) { return !std::isfinite(v); });
      if (bad == all.end()) return;
      fail(message, " : Tensor had ", std::isnan(*bad) ? "NaN" : "Inf", " values, the first at ",
           "element ", bad - all.begin(), ".");
    });
    context.output() = context.take(0);
  };
}

void check_numerics_gradient(Backward& backward);

const OpDef kCheckNumerics = {.name = "CheckNumerics",
                              .infer = infer_check_numerics,
                              .bind = bind_check_numerics,
                              .gradient = check_numerics_gradient};

void check_numerics_gradient(Backward& backward) {
  const auto& message = backward.node().attr<std::string>("message");
  backward.add(0, check_numerics(backward.grad(), "The gradient of " + message));
}

}  // namespace

const OpDef& internal::print_op() { return kPrint; }
const OpDef& internal::assert_op() { return kAssert; }

OpList internal::debug_ops() {
  static const OpDef* const ops[] = {&kAssert, &kCheckNumerics};
  return ops;
}

Value print(const Operands& items) { return add_op(kPrint, items); }

Value assert_that(const Operand& condition, const Operands& items) {
  Operands inputs = {condition};
  inputs.insert(inputs.end(), items.begin(), items.end());
  return add_op(kAssert, inputs);
}

Value check_numerics(const Operand& x, const std::string& message) {
  return add_op(kCheckNumerics, {x}, {{"message", message}});
}

}  // namespace runnel
