#include <bit>
#include <cmath>
#include <limits>

#include "runnel/ops/support/add_op.h"
#include "runnel/ops/support/registry.h"
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

using Unary = Value (*)(const Operand&);
using Binary = Value (*)(const Operand&, const Operand&);

// Only loaded graphs have this op.
Value softsign(const Operand& x) {
  return add_op(**std::ranges::find(internal::function_ops(), "Softsign", &OpDef::name), {x});
}

struct Reference {
  const char* name;
  Unary op;
  double (*plain)(double);
};

const Reference kFunctions[] = {
    {"negative", negative, [](double x) { return -x; }},
    {"abs", abs, std::fabs},
    {"square", square, [](double x) { return x * x; }},
    {"reciprocal", reciprocal, [](double x) { return 1 / x; }},
    {"sqrt", sqrt, std::sqrt},
    {"rsqrt", rsqrt, [](double x) { return 1 / std::sqrt(x); }},
    {"exp", exp, std::exp},
    {"log", log, std::log},
    {"log1p", log1p, std::log1p},
    {"sin", sin, std::sin},
    {"cos", cos, std::cos},
    {"erf", erf, std::erf},
    {"erfc", erfc, std::erfc},
    {"tanh", tanh, std::tanh},
    {"sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
    {"relu", relu, [](double x) { return x < 0 ? 0 : x; }},
    {"relu6", relu6, [](double x) { return x < 0 ? 0 : std::min(x, 6.0); }},
    {"elu", elu, [](double x) { return x < 0 ? std::expm1(x) : x; }},
    {"softplus", softplus, [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }},
    {"softsign", softsign, [](double x) { return 1 / (std::copysign(1, x) + 1 / x); }},
    {"swish", swish, [](double x) { return x < -1000 ? 0 : x / (1 + std::exp(-x)); }},
};

TEST(Elementwise, SigmoidKeepsItsRelativePrecision) {
  Inputs in;
  const Tensor x = random_tensor(float32, {20001}, 1, -87, 30);
  const Tensor y = run(sigmoid(in.add(x)), in.feeds);
  double worst = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    const double ratio = y.values<float>()[i] * (1 + std::exp(-double{x.values<float>()[i]}));
    worst = std::max(worst, std::abs(ratio - 1));
  }
  EXPECT_LT(worst, 7e-7);
  EXPECT_EQ(run(sigmoid(in.add({-kInf, -200.F, 0.F, 200.F, kInf})), in.feeds),
            Tensor({0.F, 0.F, 0.5F, 1.F, 1.F}));
}

TEST(Elementwise, FunctionsMatchPlainOnes) {
  std::vector<float> points = random_tensor(float32, {101}, 1, -9, 9).to_vector<float>();
  points.insert(points.end(), {-kInf, -100, -20, -1e-8F, 0, 1e-8F, 20, 100, kInf, kNan});
  for (const Reference& function : kFunctions) {
    std::vector<float> expected;
    expected.reserve(points.size());
    for (const float x : points) expected.push_back(static_cast<float>(function.plain(x)));
    Inputs inputs;
    EXPECT_TRUE(is_near(run(function.op(inputs.add(points)), inputs.feeds), expected))
        << function.name;
  }
}

// Within a few roundings, or as near as a run gets, which flushes denormals to 0.
bool is_precise(float actual, double exact) {
  if (std::isnan(exact)) return std::isnan(actual);
  if (std::abs(exact) > std::numeric_limits<float>::max())
    return actual == (exact > 0 ? kInf : -kInf);
  return std::abs(actual - exact) <= std::max(7e-7 * std::abs(exact), 3e-38);
}

// Floats of every sign and exponent, the infinities and NaN among them.
std::vector<float> all_kinds_of_float() {
  std::vector<float> points = {0.F, -0.F, 1.F, -1.F, kInf, -kInf, kNan};
  for (uint64_t bits = 0; bits >> 32 == 0; bits += 400'009) {
    const auto x = std::bit_cast<float>(static_cast<uint32_t>(bits));
    if (std::isnormal(x)) points.push_back(x);
  }
  return points;
}

TEST(Elementwise, FunctionsKeepTheirRelativePrecisionEverywhere) {
  std::vector<float> points = all_kinds_of_float();
  for (int i = -1100; i < 1100; ++i) points.push_back(static_cast<float>(i) / 101);
  for (const Reference& function : kFunctions) {
    if (function.op == Unary(swish)) continue;  // Its sigmoid underflows before the product does.
    Inputs inputs;
    const auto results = run(function.op(inputs.add(points)), inputs.feeds).to_vector<float>();
    for (size_t i = 0; i < points.size(); ++i) {
      ASSERT_TRUE(is_precise(results[i], function.plain(points[i])))
          << function.name << "(" << points[i] << ") is " << results[i];
    }
  }
}

TEST(Elementwise, TanhStaysWithinOne) {
  Inputs in;
  const Value x = in.add(random_tensor(float32, {100'000}, 1, 7, 9));
  EXPECT_EQ(run(reduce_max(tanh(x)), in.feeds), Tensor(1.F));
}

TEST(Elementwise, PowersKeepTheirRelativePrecision) {
  const std::vector<float> bases = all_kinds_of_float();
  const std::vector<float> exponents = {2, 3, 0, -1, 0.5, kInf};
  Inputs inputs;
  const Value powers = pow(inputs.add(bases), expand_dims(inputs.add(exponents), 1));
  const auto results = run(powers, inputs.feeds).to_vector<float>();
  for (size_t i = 0; i < results.size(); ++i) {
    const double x = bases[i % bases.size()];
    const double y = exponents[i / bases.size()];
    ASSERT_TRUE(is_precise(results[i], std::pow(x, y))) << x << " ^ " << y << " is " << results[i];
  }
}

TEST(Elementwise, BitsDependOnNeitherPositionNorCount) {
  const Tensor all = random_tensor(float32, {70}, 1, 0.1, 4);
  Graph graph;
  const Value x = graph.placeholder("x", float32, {unknown});
  std::vector<Value> results = {pow(x, where(x > 1, 3, x)), maximum(x, 2), round(x)};
  for (const Reference& function : kFunctions) results.push_back(function.op(x));
  Session session(graph);
  const Results whole = session.run(results, {{x, all}}).value();
  for (int count = 1; count <= 67; ++count) {
    const Results part = session.run(results, {{x, all.rows(3, 3 + count)}}).value();
    for (size_t i = 0; i < results.size(); ++i) {
      ASSERT_EQ(part[i].tensor(), whole[i].tensor().rows(3, 3 + count)) << i << " of " << count;
    }
  }
}

TEST(Elementwise, GradientsAvoidCancellationAndOverflow) {
  Inputs in;
  const auto slope = [&](Unary function, float at, float incoming) {
    const Value x = in.add(at);
    return run(gradients(function(x) * incoming, x)[0], in.feeds).scalar<float>();
  };
  EXPECT_TRUE(is_precise(slope(elu, -30, 1), std::exp(-30.0)));
  EXPECT_TRUE(is_precise(slope(softsign, 99999, 1), 1e-10));
  EXPECT_TRUE(is_precise(slope(erfc, 8, 1), -M_2_SQRTPI * std::exp(-64.0)));
  EXPECT_TRUE(is_precise(slope(rsqrt, 1e30F, 1e15F), -0.5e-30));
  EXPECT_TRUE(is_precise(slope(rsqrt, 1e-30F, 1e-15F), -0.5e30));
  EXPECT_TRUE(is_precise(slope(reciprocal, 1e-25F, 1e-20F), -1e30));
  EXPECT_TRUE(is_precise(slope(log, 2e38F, 1e10F), 0.5e-28));
  for (const Unary root : {Unary(sqrt), Unary(rsqrt), Unary(reciprocal)}) {
    EXPECT_EQ(slope(root, 0, 0), 0);
  }
}

TEST(Elementwise, PowersOfZeroHaveGradients) {
  Inputs in;
  const Value x = in.add({0.F, 0.F, 0.F, 0.F, kInf});
  const Value y = in.add({0.F, 1.F, 2.F, -1.F, -1.F});
  const std::vector<Value> grads = gradients(pow(x, y), {x, y});
  const auto gives = [&](const Value& grad, const Tensor& expected) {
    return is_near(run(grad, in.feeds), expected);
  };
  EXPECT_TRUE(gives(grads[0], {0.F, 1.F, 0.F, -kInf, 0.F}));
  EXPECT_TRUE(gives(grads[1], Tensor::zeros(float32, {5})));
  EXPECT_TRUE(gives(gradients(grads[0], x)[0], {0.F, 0.F, 2.F, kInf, 0.F}));
  EXPECT_TRUE(gives(gradients(where(x > 0, pow(x, 0.5), x), x)[0], {1.F, 1.F, 1.F, 1.F, 0.F}));
}

TEST(Elementwise, AddsStringsAndRoundsIntegers) {
  Inputs in;
  const Value words = in.add({"a", "bc"});
  const Value word = in.add("a");
  const Value integers = in.add({-3, 16777217});
  EXPECT_EQ(run(words + "!", in.feeds), Tensor({"a!", "bc!"}));
  EXPECT_EQ(run(word + "b" + "c", in.feeds), Tensor("abc"));
  EXPECT_EQ(run(round(integers), in.feeds), Tensor({-3, 16777217}));
}

TEST(Elementwise, ExpOverflowsOnlyWhereFloat32Does) {
  Inputs inputs;
  EXPECT_TRUE(is_near(run(exp(inputs.add({88.5F, 88.72F, 88.73F})), inputs.feeds),
                      Tensor({std::exp(88.5F), std::exp(88.72F), kInf})));
}

TEST(Elementwise, FunctionsHaveTheirDerivatives) {
  for (const Reference& function : kFunctions) {
    EXPECT_TRUE(gradients_match([&](const auto& x) { return function.op(x[0]); },
                                {random_tensor(float64, {2, 2}, 2, 0.5, 2)}))
        << function.name;
  }
  EXPECT_TRUE(gradients_match(
      [](const auto& x) {
        return relu(x[0]) + elu(x[0]) * leaky_relu(x[0]) + abs(x[0]) + relu6(x[0]);
      },
      {Tensor({-2.0, -0.3, 7.0})}));
}

TEST(Elementwise, OperatorsHaveTheirDerivativesUnderBroadcasting) {
  const Binary ops[] = {
      add,     subtract, multiply,           divide,          pow,          floormod,
      maximum, minimum,  squared_difference, multiply_no_nan, divide_no_nan};
  for (const Binary op : ops) {
    for (const Shape& other : {Shape{2, 1, 3}, Shape{2, 1}, Shape()}) {
      EXPECT_TRUE(gradients_match(
          [op](const auto& x) { return op(x[0], x[1]); },
          {random_tensor(float64, {2, 1, 3}, 3, 0.8, 2), random_tensor(float64, other, 4, 0.8, 2)}))
          << "op " << std::find(std::begin(ops), std::end(ops), op) - ops << " with " << other;
    }
  }
  EXPECT_TRUE(gradients_match(
      [](const auto& x) {
        return where(x[0], x[1], add_n({x[2], x[2]}));
      },
      {Tensor({true, false}).reshaped({2, 1}), Tensor({1.0, 2.0, 3.0}), 0.5}));
}

TEST(Elementwise, BroadcastsAcrossTilesAndThreads) {
  const Tensor a = random_tensor(int32, {7, 1, 9, 1}, 5, -99, 99);
  const Tensor b = random_tensor(int32, {33, 1, 41}, 6, -99, 99);
  Inputs inputs;
  const Tensor difference = run(inputs.add(a) - inputs.add(b), inputs.feeds);
  ASSERT_EQ(difference.shape(), (Shape{7, 33, 9, 41}));
  for (int64_t i = 0; i < difference.size(); ++i) {
    const int32_t x = a.values<int32_t>()[i / (33 * 9 * 41) * 9 + i / 41 % 9];
    const int32_t y = b.values<int32_t>()[i / (9 * 41) % 33 * 41 + i % 41];
    ASSERT_EQ(difference.values<int32_t>()[i], x - y) << i;
  }
}

TEST(Elementwise, IntegersFloorWrapAndRefuseZero) {
  constexpr int32_t lowest = std::numeric_limits<int32_t>::min();
  Inputs inputs;
  const Value x = inputs.add({7, -7, 7, lowest});
  const Value y = inputs.add({2, 2, -2, -1});
  EXPECT_EQ(run(floor_div(x, y), inputs.feeds), Tensor({3, -4, -4, lowest}));
  EXPECT_EQ(run(x % y, inputs.feeds), Tensor({1, 1, -1, 0}));
  EXPECT_EQ(run(x * y, inputs.feeds), Tensor({14, -14, -14, lowest}));
  EXPECT_EQ(run(pow(y, 3), inputs.feeds), Tensor({8, 8, -8, -1}));
  EXPECT_TRUE(
      run_fails(x % 0, inputs.feeds, {"division by zero", "FloorMod", "elementwise_test.cc"}));
  EXPECT_TRUE(run_fails(pow(x, y), inputs.feeds, {"negative integer powers"}));
  EXPECT_TRUE(throws([&] { x / y; }, {"floor_div", "elementwise_test.cc"}));
}

TEST(Elementwise, NanSpreadsAndCastsAreDefined) {
  Inputs inputs;
  const Value x = inputs.add({kNan, -2.9F, 2.5F, 1e20F});
  EXPECT_TRUE(is_near(run(maximum(0, x), inputs.feeds), {kNan, 0.F, 2.5F, 1e20F}));
  EXPECT_TRUE(is_near(run(minimum(x, 0), inputs.feeds), {kNan, -2.9F, 0.F, 0.F}));
  EXPECT_TRUE(is_near(run(sign(x), inputs.feeds), {kNan, -1.F, 1.F, 1.F}));
  EXPECT_TRUE(is_near(run(round(x), inputs.feeds), {kNan, -3.F, 2.F, 1e20F}));
  constexpr int32_t lowest = std::numeric_limits<int32_t>::min();
  EXPECT_EQ(run(cast(x, int32), inputs.feeds), Tensor({lowest, -2, 2, lowest}));
  EXPECT_EQ(run(is_nan(x) | ~(x < 3), inputs.feeds), Tensor({true, false, false, true}));
}

TEST(Elementwise, ComparesAndChoosesStrings) {
  Inputs inputs;
  const Value words = inputs.add({"a", "", "b"});
  EXPECT_EQ(run(where(equal(words, ""), "-", words), inputs.feeds), Tensor({"a", "-", "b"}));
}

TEST(Elementwise, MistakesNameTheOpTheLineAndTheValues) {
  Inputs inputs;
  const Value known = inputs.graph.zeros({2, 3});
  const std::string line = to_string("elementwise_test.cc:", __LINE__ + 1);
  EXPECT_TRUE(throws([&] { known + Tensor({1.F, 2.F}); }, {"(2, 3)", "(2,)", "AddV2", line}));
  EXPECT_TRUE(throws([&] { known* cast(known, float64); }, {"float32", "float64", "Mul", "cast"}));
  EXPECT_TRUE(throws([&] { cast(known, int32) + 0.5; }, {"0.5", "int32"}));
  const Value sum = known + inputs.add({1.F, 2.F});
  EXPECT_TRUE(
      run_fails(tanh(sum) * 2, inputs.feeds, {"(2, 3)", "(2,)", "AddV2", "elementwise_test.cc"}));
}

}  // namespace
}  // namespace runnel::testing
