// Ops and gradients of a user's own. Only installed headers are included here.
#include "runnel/core/resources.h"
#include "runnel/ops/autodiff/backward.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/runnel.h"
#include "tests/testing.h"

#include <algorithm>
#include <atomic>
#include <cmath>

namespace runnel::testing {
namespace {

using Arguments = std::vector<Value>;

Types like_input(const Node& node) { return {{node.input(0).dtype, node.input(0).shape}}; }

// Power(x) raises x to the attribute "exponent", in place where it can.
Value power(const Operand& x, int exponent);

Kernel bind_power(const Node& node, Resources& /*resources*/) {
  return [exponent = node.attr<int64_t>("exponent")](KernelContext& context) {
    Tensor x = context.device().own(context.take(0));
    for (double& element : x.mutable_values<double>()) {
      if (element == 0 && exponent < 0) fail("Cannot raise 0 to the power ", exponent, ".");
      element = std::pow(element, exponent);
    }
    context.output() = std::move(x);
  };
}

void power_gradient(Backward& backward) {
  const auto exponent = static_cast<int>(backward.node().attr<int64_t>("exponent"));
  backward.add(0, backward.grad() * exponent * power(backward.input(0), exponent - 1));
}

const OpDef kPower = {
    .name = "Power", .infer = like_input, .bind = bind_power, .gradient = power_gradient};

Value power(const Operand& x, int exponent) {
  return add_op(kPower, {x}, {{"exponent", exponent}});
}

// Three steps of `step`, on the rows of x.
Value recurrence(const Value& x, const std::function<Value(const Value&)>& step) {
  return std::get<1>(while_loop([](Value i, Value) { return i < 3; },
                                [&](Value i, Value h) {
                                  const Value sum = h + gather(x, i);
                                  return std::tuple{i + 1, cond(
                                                               i < 2, [&] { return step(sum); },
                                                               [&] { return tanh(sum); })};
                                },
                                std::tuple{0, zeros_like(gather(x, 0))}));
}

TEST(CustomOp, DifferentiatesTwiceInLoopsAndConds) {
  const auto cube = [](const Value& x) { return power(x, 3); };
  EXPECT_TRUE(gradients_match([&](const Arguments& in) { return recurrence(in[0], cube); },
                              {random_tensor(float64, {3, 2}, 1)}));
}

TEST(CustomOp, NeverWritesItsFeed) {
  Inputs inputs;
  const std::vector<double> numbers = {2, 3};
  const Value x = inputs.add(Tensor::view(numbers.data(), {2}));
  EXPECT_EQ(run(power(x, 2) + power(x, 3), inputs.feeds), Tensor({12.0, 36.0}));
  EXPECT_EQ(numbers, (std::vector<double>{2, 3}));
}

// It reverses a vector, so it does not work row by row, as the library's op of its name does.
const OpDef kNamesake = {
    .name = "Identity",
    .infer = like_input,
    .compute =
        [](KernelContext& context) {
          Tensor x = context.device().own(context.take(0));
          const std::span<double> elements = x.mutable_values<double>();
          std::reverse(elements.begin(), elements.end());
          context.output() = std::move(x);
        },
    .gradient = [](Backward& backward) { backward.add(0, reverse(backward.grad(), {0})); },
};

TEST(CustomOp, IsNotTakenForTheLibrarysOpOfItsName) {
  Inputs inputs;
  const Value x = inputs.add(Tensor({1.0, 2.0, 3.0}));
  const Value ends = gather(add_op(kNamesake, {x}), {0, 0});
  EXPECT_EQ(run(ends, inputs.feeds), Tensor({3.0, 3.0}));
  const Value gradient = gradients(ends, x, {}, {.keep_sparse = true})[0];
  EXPECT_EQ(run(densify(gradient), inputs.feeds), Tensor({0.0, 0.0, 2.0}));
}

TEST(CustomOp, ErrorsNameTheOpAndTheLine) {
  Inputs inputs;
  const Value x = inputs.add(Tensor({0.0}));
  const std::string line = to_string("custom_test.cc:", __LINE__ + 1);
  const Value y = power(x, -1);
  EXPECT_TRUE(run_fails(y, inputs.feeds, {"Cannot raise 0 to the power -1", "Power", line}));
}

TEST(CustomOp, WithNoRuleHasNoGradient) {
  static const OpDef kOpaque = {.name = "Opaque",
                                .infer = like_input,
                                .compute = [](KernelContext& c) { c.output() = c.take(0); }};
  Graph graph;
  const Value x = graph.placeholder("x", float32);
  EXPECT_TRUE(
      throws([&] { gradients(add_op(kOpaque, {x}), x); }, {"No gradient is defined for Opaque"}));
}

TEST(CustomOp, KeepsStateInEachSession) {
  static const OpDef kCount = {.name = "Count",
                               .effect = Effect::writes,
                               .infer = [](const Node&) -> Types {
                                 return {{int32, {}}};
                               },
                               .bind = [](const Node&, Resources& resources) -> Kernel {
                                 auto& count = resources.get<std::atomic<int>>("count");
                                 return [&count](KernelContext& context) {
                                   context.output() = ++count;
                                 };
                               }};
  Graph graph;
  const Values counts = {add_op(graph, kCount, {}), add_op(graph, kCount, {})};
  Session first(graph), second(graph);
  EXPECT_EQ(first.run(counts).value()[1].scalar<int>(), 2);
  EXPECT_EQ(first.run(counts).value()[1].scalar<int>(), 4);
  EXPECT_EQ(second.run(counts).value()[0].scalar<int>(), 1);
}

TEST(CustomGradient, ReplacesTheDerivativeButNotTheValue) {
  Inputs inputs;
  const Value x = inputs.add(Tensor({1000.0, 0.0}));
  const Value unlisted = inputs.add(Tensor(1.0));
  const Value y = custom_gradient(log(unlisted + exp(minimum(x, 1))), {x},
                                  [x](const Value& grad) { return grad * sigmoid(x); });
  const Values grads = gradients(3 * y, {x, unlisted});
  EXPECT_TRUE(is_near(run(y, inputs.feeds), Tensor({std::log1p(M_E), std::log(2.0)})));
  EXPECT_TRUE(is_near(run(grads[0], inputs.feeds), Tensor({3.0, 1.5})));
  EXPECT_FALSE(grads[1]);
}

TEST(CustomGradient, UsesForwardValuesInLoopsAndDifferentiatesTwice) {
  const auto step = [](const Value& x) {
    const Value e = exp(x);
    return custom_gradient(log(1 + e), {x}, [e](const Value& grad) { return grad * e / (1 + e); });
  };
  EXPECT_TRUE(gradients_match([&](const Arguments& in) { return recurrence(in[0], step); },
                              {random_tensor(float64, {3, 2}, 2)}));
}

TEST(CustomGradient, TwoOnOneValueStayApart) {
  Inputs inputs;
  const Value x = inputs.add(Tensor(1.0));
  const auto scaled = [&](double factor) {
    return custom_gradient(x, {x}, [factor](const Value& grad) { return grad * factor; });
  };
  EXPECT_EQ(run(gradients(scaled(2) + scaled(5), x)[0], inputs.feeds), Tensor(7.0));
}

TEST(CustomGradient, GivesSlicesToAVariableAndNoneToAnInput) {
  Graph graph;
  const Variable table = graph.variable("table", Tensor({{1.0}, {2.0}, {3.0}}));
  const Value scale = graph.constant(2.0, float64);
  const Value ids = graph.constant({2});
  const Value y =
      custom_gradient(gather(table, ids) * scale, {table, scale}, [=](const Value& grad) {
        return Values{indexed_slices(ids, -grad, shape(table)), Value()};
      });
  const Values grads = gradients(y, {table, scale});
  ASSERT_TRUE(grads[0].is_slices());
  EXPECT_EQ(run(grads[0]), Tensor({{0.0}, {0.0}, {-1.0}}));
  EXPECT_FALSE(grads[1]);
}

TEST(CustomGradient, RefusesMistakes) {
  Graph graph;
  const Value x = graph.placeholder("x", float32, {2});
  const auto refused = [&](const GradientFunction& function, const std::string& message) {
    return throws([&] { gradients(custom_gradient(x, {x}, function), x); },
                  {message, "custom_gradient", "custom_test.cc"});
  };
  EXPECT_TRUE(refused(nullptr, "function is empty"));
  EXPECT_TRUE(refused([](const Value& g) { return Values{g, g}; }, "1 inputs, but gave 2"));
  EXPECT_TRUE(refused([](const Value& g) { return cast(g, float64); }, "input 0 must be float32"));
  EXPECT_TRUE(refused([](const Value& g) { return reduce_sum(g); }, "of shape (2,)"));
  EXPECT_TRUE(throws([&] { custom_gradient(x > 0, {x}, [](const Value& g) { return g; }); },
                     {"Only floats have gradients"}));
}

}  // namespace
}  // namespace runnel::testing
