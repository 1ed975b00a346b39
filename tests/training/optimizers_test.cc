#include <cmath>
#include <set>

#include "runnel/ops/state/updates.h"
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

// One element of a variable, with its slots.
struct Element {
  double x, first = 0, second = 0, third = 0;
};

// An optimizer, and its textbook step `t` for one element.
struct Method {
  std::string name;
  std::function<std::unique_ptr<Optimizer>()> make;
  std::function<void(Element&, double grad, int t)> step;
  bool moves_every_row = false;
};

template <class Kind, class... Options>
std::function<std::unique_ptr<Optimizer>()> maker(Options... options) {
  return [=] { return std::make_unique<Kind>(0.05, options...); };
}

void adam_step(Element& e, double g, int t) {
  e.first = 0.9 * e.first + 0.1 * g;
  e.second = 0.999 * e.second + 0.001 * g * g;
  const double rate = 0.05 * std::sqrt(1 - std::pow(0.999, t)) / (1 - std::pow(0.9, t));
  e.x -= rate * e.first / (std::sqrt(e.second) + 1e-8);
}

// The mean square starts at 1, so `first` holds it less 1.
void rms_step(Element& e, double g, bool centered) {
  e.first = 0.8 * (e.first + 1) + 0.2 * g * g - 1;
  if (centered) e.third = 0.8 * e.third + 0.2 * g;
  e.second = 0.5 * e.second + 0.05 * g / std::sqrt(e.first + 1 - e.third * e.third + 0.01);
  e.x -= e.second;
}

void adamw_step(Element& e, double g, int t) {
  e.x *= 1 - 0.05 * 0.3;
  adam_step(e, g, t);
}

void ftrl_step(Element& e, double g, const FtrlOptions& options) {
  const auto [power, initial, l1, l2, shrinkage] = options;
  const double before = std::pow(initial + e.first, -power) / 0.05;
  const double after = std::pow(initial + (e.first += g * g), -power) / 0.05;
  e.second += g + 2 * shrinkage * e.x - (after - before) * e.x;
  e.x = (std::clamp(e.second, -l1, l1) - e.second) / (after + 2 * l2);
}

std::vector<Method> methods() {
  static constexpr FtrlOptions kShrinking = {-0.7, 0.2, 0.5, 0.3, 0.1};
  return {
      {"descent", maker<GradientDescentOptimizer>(),
       [](Element& e, double g, int) { e.x -= 0.05 * g; }},
      {"momentum", maker<MomentumOptimizer>(MomentumOptions{0.8}),
       [](Element& e, double g, int) { e.x -= 0.05 * (e.first = 0.8 * e.first + g); }},
      {"nesterov", maker<MomentumOptimizer>(MomentumOptions{0.8, true}),
       [](Element& e, double g, int) { e.x -= 0.05 * (g + 0.8 * (e.first = 0.8 * e.first + g)); }},
      {"adagrad", maker<AdagradOptimizer>(),
       [](Element& e, double g, int) { e.x -= 0.05 * g / std::sqrt(0.1 + (e.first += g * g)); }},
      {"rms_prop", maker<RMSPropOptimizer>(RMSPropOptions{0.8, 0.5, 0.01}),
       [](Element& e, double g, int) { rms_step(e, g, false); }},
      {"centered", maker<RMSPropOptimizer>(RMSPropOptions{0.8, 0.5, 0.01, true}),
       [](Element& e, double g, int) { rms_step(e, g, true); }},
      {"lazy_adam", maker<LazyAdamOptimizer>(), adam_step},
      {"adam", maker<AdamOptimizer>(), adam_step, true},
      {"lazy_adamw", maker<LazyAdamWOptimizer>(0.3), adamw_step},
      {"adamw", maker<AdamWOptimizer>(0.3), adamw_step, true},
      {"ftrl", maker<FtrlOptimizer>(), [](Element& e, double g, int) { ftrl_step(e, g, {}); }},
      {"shrinking_ftrl", maker<FtrlOptimizer>(kShrinking),
       [](Element& e, double g, int) { ftrl_step(e, g, kShrinking); }},
  };
}

// Half the squares of some rows of a table: each listing of a row adds that row to its gradient.
struct Problem {
  Problem(const Method& method, const Tensor& start, bool sparse)
      : table(graph.variable("table", start)), ids(graph.placeholder("ids", int32, {unknown})) {
    const std::unique_ptr<Optimizer> optimizer = method.make();
    std::vector<GradientAndVariable> grads =
        optimizer->compute_gradients(reduce_sum(square(gather(table, ids))) / 2);
    EXPECT_TRUE(grads[0].gradient.is_slices());
    if (!sparse) grads[0].gradient = densify(grads[0].gradient);
    step = optimizer->apply_gradients(grads);
  }

  Tensor train(const std::vector<std::vector<int>>& batches, SessionOptions options = {}) {
    Session session(graph, options);
    session.run(global_variables_initializer(graph)).value();
    for (const std::vector<int>& batch : batches) {
      bytes_of_a_step = session.run(step, {{ids, batch}}).value().allocated_bytes();
    }
    return session.run(table).value()[0].tensor();
  }

  Graph graph;
  Variable table;
  Value ids, step;
  int64_t bytes_of_a_step = 0;
};

std::vector<double> as_doubles(const Tensor& x) {
  if (x.dtype() == float64) return x.to_vector<double>();
  return {x.values<float>().begin(), x.values<float>().end()};
}

TEST(Optimizers, FollowTheirTextbookSteps) {
  constexpr int kWidth = 19;
  const std::vector<std::vector<int>> batches = {{4, 1, 4, 0, 4}, {2, 2}, {}, {1, 4}};
  for (const Method& method : methods()) {
    for (const auto& [dtype, sparse] :
         {std::pair(float32, true), {float32, false}, {float64, true}, {float64, false}}) {
      SCOPED_TRACE(to_string(method.name, ' ', dtype, sparse ? " sparse" : " dense"));
      const Tensor start = random_tensor(dtype, {6, kWidth}, 1);
      std::vector<double> expected = as_doubles(start);
      for (size_t i = 0; i < expected.size(); ++i) {
        Element element = {expected[i]};
        for (int t = 0; t < std::ssize(batches); ++t) {
          const int64_t uses = std::count(batches[t].begin(), batches[t].end(), i / kWidth);
          if (uses > 0 || !sparse || method.moves_every_row) {
            method.step(element, element.x * uses, t + 1);
          }
        }
        expected[i] = element.x;
      }
      EXPECT_TRUE(is_near(as_doubles(Problem(method, start, sparse).train(batches)), expected,
                          dtype == float32 ? 2e-5 : 1e-12));
    }
  }
}

TEST(Optimizers, GiveTheSameBitsWithAnyThreads) {
  std::vector<int> ids(3000);
  for (int i = 0; i < 3000; ++i) ids[i] = i * i % 1999;
  for (const Method& method : methods()) {
    for (const bool sparse : {false, true}) {
      Problem problem(method, random_tensor(float32, {2000, 67}, 2), sparse);
      EXPECT_TRUE(problem.train({ids, ids}, {.threads = 1}) ==
                  problem.train({ids, ids}, {.threads = 3}))
          << method.name;
    }
  }
}

TEST(Optimizers, ASparseUpdateNeverCopiesItsTable) {
  const Tensor start = random_tensor(float32, {20'000, 16}, 3);
  for (const Method& method : methods()) {
    Problem problem(method, start, true);
    // The first step takes the table from the constant that initialised it.
    problem.train({{1}, {7, 19'999, 7}});
    // Adam changes every row, for which it makes the gradient dense, and AdamW its decay too.
    const int dense_terms = method.name == "adamw" ? 2 : method.moves_every_row ? 1 : 0;
    const int64_t dense_gradient = dense_terms * start.byte_size() * 5 / 4;
    EXPECT_LT(problem.bytes_of_a_step, dense_gradient + 20'000) << method.name;
  }
}

TEST(Optimizers, RepeatedIdsAreSummedBeforeANonLinearUpdate) {
  Graph graph;
  const Variable v = graph.variable("v", {3, 1}, zeros_initializer());
  AdagradOptimizer optimizer(1, {.initial_accumulator_value = 5});
  const Value step = optimizer.minimize(reduce_sum(gather(v, {1, 1})));
  const Results results = run_all({step, v, optimizer.slot(v, "accumulator")});
  EXPECT_TRUE(is_near(results[1].tensor(), {{0.F}, {-2.F / 3}, {0.F}}));
  EXPECT_EQ(results[2].tensor(), Tensor({{5.F}, {9.F}, {5.F}}));
}

TEST(Optimizers, TheSparseOpItselfAppliesRepeatsInOrder) {
  constexpr int kCount = 4000;
  Graph graph;
  const Variable x = graph.variable("x", {50, 16}, zeros_initializer(), {.dtype = float64});
  const Variable velocity = graph.variable("u", {50, 16}, zeros_initializer(), {.dtype = float64});
  const Tensor rows = random_tensor(float64, {kCount, 16}, 4);
  std::vector<int> ids;
  std::vector<double> expected(50 * 16), speeds(50 * 16);
  for (int i = 0; i < kCount * 16; ++i) {
    if (i % 16 == 0) ids.push_back(i / 16 * 7 % 50);
    const int at = ids.back() * 16 + i % 16;
    expected[at] -= speeds[at] = speeds[at] / 2 + rows.values<double>()[i];
  }
  const auto update = [&](const std::vector<int>& listed, const Value& slot) {
    return internal::add_update(kernels::UpdateRule::momentum, {x, slot}, {1, 0.5},
                                indexed_slices(listed, graph.constant(rows), {50, 16}));
  };
  EXPECT_TRUE(
      is_near(run_all({update(ids, velocity), x})[1].tensor(), Tensor(expected, {50, 16}), 1e-12));
  EXPECT_TRUE(run_fails(update(ids, x), {}, {"x is given twice"}));
  ids[9] = 50;
  EXPECT_TRUE(run_fails(update(ids, velocity), {}, {"indices[9] = 50", "[0, 50)"}));
}

TEST(Optimizers, FlagsThatOnlyImportedGraphsSet) {
  Graph graph;
  const Variable x = graph.variable("x", 0.0), m = graph.variable("m", 4.0),
                 v = graph.variable("v", 4.0);
  const Value grad = graph.constant(2.0);
  const Results frozen = run_all({internal::add_update(kernels::UpdateRule::adagrad, {x, m}, {3},
                                                       grad, {{"update_slots", false}}),
                                  x, m});
  EXPECT_EQ(frozen[1].scalar<float>(), -3);
  EXPECT_EQ(frozen[2].scalar<float>(), 4);
  // The mean becomes 3, and looking ahead takes it half way to the gradient again.
  const Value step = internal::add_update(kernels::UpdateRule::adam, {x, m, v},
                                          {0, 0, 1, 0.5, 0.5, 0}, grad, {{"use_nesterov", true}});
  EXPECT_EQ(run_all({step, x})[1].scalar<float>(), -2.5 / 2);
}

TEST(Optimizers, TheRateMayDependOnTheGlobalStep) {
  Graph graph;
  const Variable x = graph.variable("x", 0.0), other = graph.variable("other", 0.0);
  const Variable count = graph.variable("step", Tensor(int64_t{0}));
  const Value loss = x + other;
  const Value step = GradientDescentOptimizer(pow(0.5, cast(count, float64)))
                         .minimize(loss, {.global_step = count, .variables = {x}});
  Session session(graph);
  session.run(global_variables_initializer(graph)).value();
  for (const float before : {0.F, -1.F, -1.5F}) {
    EXPECT_EQ(session.run({step, loss}).value()[1].scalar<float>(), before);
  }
  const Results results = session.run({x, other, count}).value();
  EXPECT_EQ(results[0].scalar<float>(), -1.75);
  EXPECT_EQ(results[1].scalar<float>(), 0);
  EXPECT_EQ(results[2].scalar<int64_t>(), 3);
}

TEST(Optimizers, StepsCanRunInsideALoop) {
  Graph graph;
  const Variable x = graph.variable("x", 8.0);
  const Value steps = while_loop([](const Value& i) { return i < 3; },
                                 [&](const Value& i) {
                                   MomentumOptimizer(0.25, {.momentum = 0}).minimize(square(x));
                                   return i + 1;
                                 },
                                 graph.constant(0));
  EXPECT_EQ(run_all({steps, x})[1].scalar<float>(), 1);
}

TEST(Optimizers, SlotsHaveTensorFlowsNamesAndAreMadeOnce) {
  Graph graph;
  const Variable w = graph.variable("model/w", {2}, ones_initializer());
  graph.variable("unused", 1.0);
  const VariableScope scope(graph, "training", Reuse::yes);
  AdamOptimizer adam;
  adam.minimize(reduce_sum(w));
  adam.minimize(reduce_sum(w * w));
  AdamOptimizer().minimize(reduce_sum(w));
  std::set<std::string> names;
  for (const Variable& variable : graph.variables()) names.insert(variable.name());
  EXPECT_EQ(names, (std::set<std::string>{"model/w", "unused", "beta1_power", "beta2_power",
                                          "model/w/Adam", "model/w/Adam_1", "beta1_power_1",
                                          "beta2_power_1", "model/w/Adam_2", "model/w/Adam_3"}));
  EXPECT_EQ(adam.slot(w, "v").name(), "model/w/Adam_1");
  EXPECT_FALSE(adam.slot(w, "momentum"));
  EXPECT_EQ(graph.trainable_variables().size(), 2);
}

TEST(Optimizers, MistakesAreNamed) {
  Inputs in;
  AdamOptimizer adam;
  const Value fed = in.add({1.F, 2.F, 3.F});
  EXPECT_TRUE(throws([&] { adam.minimize(fed); }, {"No variables", "optimizers_test.cc"}));
  const Variable w = in.graph.variable("w", {2}, ones_initializer());
  EXPECT_TRUE(throws([&] { adam.minimize(floor(w)); }, {"No gradients", "depend on w"}));
  EXPECT_TRUE(throws([&] { AdamOptimizer({0.1, 0.2}).minimize(w); }, {"learning rate", "(2,)"}));
  EXPECT_TRUE(throws([&] { AdagradOptimizer(1, {0}).minimize(w); }, {"must be positive"}));
  EXPECT_TRUE(
      run_fails(adam.apply_gradients({{fed, w}}), in.feeds,
                {"ResourceApplyAdam", "the gradient", "(2,)", "(3,)", "optimizers_test.cc"}));

  Session session(in.graph);
  session.run(w.initializer()).value();
  const absl::Status status = session.run(AdagradOptimizer(1).minimize(w)).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kFailedPrecondition);
  EXPECT_TRUE(mentions(status.ToString(), {"w/Adagrad"}));
}

TEST(Clipping, SlicesStaySlicesAndCountAsListed) {
  Graph graph;
  const Variable v = graph.variable("v", {3, 1}, ones_initializer());
  const auto [clipped, norm] =
      clip_by_global_norm({gradients(reduce_sum(gather(v, {1, 1})), v)[0], Value()}, 1);
  ASSERT_TRUE(clipped[0].is_slices());
  EXPECT_FALSE(clipped[1]);
  EXPECT_TRUE(is_near(run(norm), std::sqrt(2.F)));
  EXPECT_TRUE(is_near(run(densify(clipped[0])), {{0.F}, {std::sqrt(2.F)}, {0.F}}));
  EXPECT_TRUE(clip_by_norm(clipped[0], 1).is_slices());
}

TEST(Clipping, ScalesOnlyWhatIsTooLarge) {
  Graph graph;
  const Value a = graph.constant({3.0, 0.0}), b = graph.constant(4.0);
  EXPECT_TRUE(is_near(run(clip_by_global_norm({a, b}, 2.5).values[0]), {1.5F, 0.F}));
  EXPECT_EQ(run(clip_by_global_norm({a, b}, 7).values[1]), Tensor(4.F));
  EXPECT_TRUE(is_near(run(clip_by_norm(a, 1)), {1.F, 0.F}));
  EXPECT_EQ(run(clip_by_norm(a * 0, 1)), Tensor({0.F, 0.F}));
  EXPECT_TRUE(std::isnan(run(clip_by_global_norm({b, b / 0}, 1).values[0]).scalar<float>()));
  EXPECT_TRUE(throws([] { global_norm(Value()); }, {"None"}));
  EXPECT_TRUE(gradients_match(
      [](const std::vector<Value>& x) { return clip_by_global_norm(x, 0.5).values[0]; },
      {random_tensor(float64, {3, 2}, 5), random_tensor(float64, {2}, 6)}));
}

}  // namespace
}  // namespace runnel::testing
