// Each pass does its job, and keeps the results of the unoptimised graph on random programs.
#include <random>
#include <set>

#include "runnel/runnel.h"
#include "runnel/runtime/verifier.h"
#include "tests/runtime/outline.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

// Builds random programs on matrices of one shape, which may have an unknown number of rows.
class RandomProgram {
 public:
  explicit RandomProgram(int seed) : bits_(seed) {
    const int64_t rows = std::array{1, 3, 70}[pick(3)];
    width_ = std::array{2, 6, 40}[pick(3)];
    const auto input = [&](const Shape& shape, const Shape& partial) {
      const Tensor content = random_tensor(float64, shape, pick(1000));
      return sources.emplace_back(inputs.add(content, seed % 2 == 0 ? shape : partial));
    };
    pool_ = {input({rows, width_}, {unknown, width_}), input({rows, width_}, {unknown, width_})};
    // With unknown sizes, the last of these makes a fused chain fall back on its members.
    small_ = {input({width_}, {width_}), input({rows, 1}, {unknown, 1}), input({}, {}),
              input({1, width_}, {unknown, width_})};
    steps_ = input({3, rows, width_}, {3, unknown, width_});
    weight_ =
        inputs.graph.variable("weight", random_tensor(float64, {width_, width_}, seed, -0.3, 0.3));
    sources.push_back(weight_);
    index_ = inputs.add(1);
    table_ = inputs.add(random_tensor(float64, {2100, width_}, seed), {2100, width_});
  }

  Value build(int depth = 0) {
    const size_t outer = pool_.size();
    for (int count = 2 + pick(6); count > 0; --count) pool_.push_back(next(depth));
    Value result = tanh(pool_.back() + any());
    pool_.resize(outer);
    return result;
  }

  Inputs inputs;
  Values sources;

 private:
  int pick(size_t count) { return static_cast<int>(bits_() % count); }
  Value any() { return pool_[pool_.size() - 1 - pick(std::min<size_t>(pool_.size(), 5))]; }

  Value next(int depth) {
    const Value a = any();
    const Value b = pool_[pick(pool_.size())];
    const Value small = small_[pick(small_.size())];
    switch (pick(depth < 2 ? 16 : 13) - 3) {
      case -3:
        return a + reduce_sum(relu(matmul(steps_, weight_)), 0);
      case -2:
        return a + gather(tanh(table_), index_);
      case -1:
        return a * broadcast_to(inputs.graph.constant(2, float64), shape(a));
      case 0:
        return sigmoid(a) * b;
      case 1:
        return a * small + 0.5;
      case 2:
        return where(small > 0, a, b);
      case 3:
        return matmul(a, weight_) + small;
      case 4: {
        const std::vector<Value> halves = split(a, 2, 1);
        return concat({tanh(halves[1]), halves[0] * halves[1]}, -1);
      }
      case 5:
        if (pick(2) == 0) return a + gather(steps_, index_);
        return matmul(concat({gather(steps_, index_), a}, 1), concat({weight_, -weight_}, 0));
      case 6:
        return tanh(a) - tanh(a) * exp(inputs.graph.constant(0.5, float64));
      case 7:
        return a - reduce_mean(b, 1, {.keepdims = true});
      case 8:
        return matmul(b, tanh(weight_), {.transpose_b = true}) + a;
      case 9:
        return relu(add_n({a, b})) * sin(small * 2);
      case 10:
        return cond(
            index_ > pick(2), [&] { return build(depth + 1); },
            [&] { return pick(2) == 0 ? b : build(depth + 1); });
      default:
        return loop(a, b, depth);
    }
  }

  Value loop(const Value& a, const Value& b, int depth) {
    const int count = pick(4);
    const auto [i, x, y] =
        while_loop([&](Value i, Value, Value) { return i < count; },
                   [&](Value i, Value x, Value y) {
                     const internal::Override index(index_, i);
                     pool_.insert(pool_.end(), {y, x});
                     const Value next = build(depth + 1);
                     pool_.resize(pool_.size() - 2);
                     return std::tuple{i + 1, next, std::array{x, y, next}[pick(3)]};
                   },
                   std::tuple{0, a, b});
    return pick(2) == 0 ? x : y;
  }

  std::mt19937 bits_;
  int64_t width_;
  std::vector<Value> pool_, small_;
  Value steps_, index_, table_;
  Variable weight_;
};

TEST(Passes, KeepTheResultsOfRandomPrograms) {
  const std::span<const internal::Pass> all = internal::all_passes();
  std::set<std::string_view> fired;
  for (int seed = 0; seed < 64; ++seed) {
    RandomProgram program(seed);
    Graph& graph = program.inputs.graph;
    graph.on_warning(ignore_warning);
    Values fetches = {program.build(), program.build()};
    for (const Value& grad : gradients(fetches, program.sources)) {
      if (grad) fetches.push_back(densify(grad));
    }
    const Value initializer = global_variables_initializer(graph);
    const auto run_with = [&](const Passes& passes) {
      Session session(graph, {.passes = passes});
      EXPECT_TRUE(session.run(initializer).ok());
      EXPECT_TRUE(session.run(fetches, program.inputs.feeds).ok());
      return session.run(fetches, program.inputs.feeds).value();
    };
    const Results plain = run_with(Passes::none());
    Passes one = Passes::none();
    one.*all[seed / 2 % all.size()].is_chosen = true;
    for (const std::string_view name : fired_passes(fetches, program.inputs.feeds))
      fired.insert(name);
    for (const Passes& passes : {one, Passes()}) {
      const Results tuned = run_with(passes);
      for (size_t i = 0; i < fetches.size(); ++i) {
        ASSERT_TRUE(is_near(tuned[i].tensor(), plain[i].tensor(), 1e-10))
            << "seed " << seed << ", fetch " << i;
      }
    }
  }
  for (const internal::Pass& pass : all) {
    EXPECT_TRUE(pass.run == nullptr || fired.contains(pass.name)) << pass.name << " never fired";
  }
}

TEST(Verifier, NamesTheRuleThatAPassBroke) {
  const auto breaks = [](const std::function<void(Block & top, Block & body)>& damage,
                         const std::string& rule) {
    Graph graph;
    const Value x = graph.placeholder("x", float32, {2});
    const Value scale = exp(x);
    const Value y = while_loop([](Value) { return true; }, [&](Value h) { return tanh(h) * scale; },
                               x, {.maximum_iterations = 2});
    const auto program =
        internal::extract_program(graph, {{{x.output(), x.output().type()}}, {y.output()}, {}});
    internal::verify(*program, "nothing");
    Block& top = *Access::state(*program).root;
    damage(top, *top.nodes.back()->blocks[1]);
    return throws([&] { internal::verify(*program, "a_pass"); }, {"After a_pass", rule});
  };
  EXPECT_TRUE(
      breaks([](Block&, Block& body) { std::reverse(body.nodes.begin(), body.nodes.end()); },
             "before it is computed"));
  EXPECT_TRUE(breaks([](Block& top, Block& body) { top.results[0] = body.results[0]; },
                     "outside its scope"));
  EXPECT_TRUE(
      breaks([](Block& top, Block&) { top.nodes.back()->inputs.resize(1); }, "does not capture"));
  EXPECT_TRUE(
      breaks([](Block&, Block& body) { body.nodes.back()->outputs[0].shape = {3}; }, "has types"));
  EXPECT_TRUE(breaks([](Block&, Block& body) { body.nodes.back()->effect = Effect::writes; },
                     "less effect"));
  EXPECT_TRUE(breaks(
      [](Block&, Block& body) { body.nodes.back()->timing = internal::Timing::first_iteration; },
      "an input of it changes"));
}

TEST(Passes, PlansShareAPackedConstant) {
  Graph graph;
  const Value x = graph.placeholder("x", float32, {1, 256});
  const Value weight = graph.constant(random_tensor(float32, {256, 256}, 1));
  Resources resources = Access::resources(ignore_warning);
  const auto packed_in_plan_of = [&](const Value& y) {
    const auto program = internal::optimize(
        internal::extract_program(graph, {{{x.output(), x.output().type()}}, {y.output()}, {}}),
        Passes(), {.resources = &resources});
    return Access::state(*program).root->results[0].node->input(2).value;
  };
  const Tensor first = packed_in_plan_of(matmul(x, weight));
  const Tensor second = packed_in_plan_of(matmul(-x, weight));
  ASSERT_EQ(first.size(), 256 * 256);
  EXPECT_EQ(first.data(), second.data());
}

TEST(Passes, PackingNeverBreaksALimitThatThePlainRunMeets) {
  Graph graph;
  const Variable weight = graph.variable("w", random_tensor(float32, {512, 512}, 1, -0.05, 0.05));
  const Value y = while_loop([](Value) { return true; }, [&](Value h) { return matmul(h, weight); },
                             graph.ones({1, 512}), {.maximum_iterations = 3});
  Session session(graph);
  ASSERT_TRUE(session.run(weight.initializer()).ok());
  EXPECT_EQ(session.run(y, {}, {.max_bytes = 100'000}).value()[0].tensor(),
            session.run(y).value()[0].tensor());
}

TEST(Passes, AnEndlessLoopDoesNotHideItsNeighboursError) {
  Inputs in;
  const Value endless =
      while_loop([](Value v) { return v < 1; }, [](Value v) { return v * 1; }, in.add(0));
  const Value failing =
      while_loop([](Value v) { return v >= 0; }, [](Value v) { return v - 1 + 0 % v; }, in.add(3));
  const absl::Status status =
      Session(in.graph, {.threads = 2})
          .run({endless, failing}, in.feeds, {.timeout = std::chrono::seconds(60)})
          .status();
  EXPECT_TRUE(mentions(status.ToString(), {"division by zero"}));
}

std::string outline(const Value& fetch, const Value& fed, bool Passes::*pass) {
  Passes passes = Passes::none();
  passes.*pass = true;
  const internal::Request request = {{{fed.output(), fed.output().type()}}, {fetch.output()}, {}};
  return testing::outline(fetch.graph(), request, passes);
}

TEST(Passes, EachDoesItsJob) {
  Graph graph;
  const Value x = graph.placeholder("x", float32, {unknown, 4});
  const auto twice = [](const Value& start, const std::function<Value(Value)>& step) {
    return while_loop([](Value) { return true; }, step, start, {.maximum_iterations = 2});
  };
  EXPECT_EQ(outline(identity(x) * exp(cast(dim(x, 1), float32)), x, &Passes::fold_constants),
            "Mul ");
  EXPECT_EQ(outline((x + 1) * (x + 1), x, &Passes::merge_duplicates), "AddV2 Mul ");
  EXPECT_EQ(outline(twice(x,
                          [&](Value h) {
                            const Value t = tanh(h);
                            return t + exp(x);
                          }),
                    x, &Passes::hoist_invariants),
            "While [Exp | Tanh AddV2 ] ");
  const Value first = exp(twice(x, [](Value h) { return -h; }));
  EXPECT_EQ(
      outline(first + twice(abs(x), [](Value h) { return tanh(h); }), x, &Passes::overlap_loops),
      "Abs While [Neg ] & While [Tanh ] Exp AddV2 ");
  const std::vector<Value> gates = split(x + Tensor({1.F, 2.F, 3.F, 4.F}), 2, 1);
  EXPECT_EQ(outline(reduce_sum(sigmoid(gates[0]) * gates[1], 0), x, &Passes::fuse_elementwise),
            "AddV2 + Split + Sigmoid + Mul Sum ");
}

TEST(Passes, BatchedProductsCoverOnlyStepsThatExist) {
  for (const int batch : {1, 7, 100}) {
    Inputs inputs;
    Graph& graph = inputs.graph;
    const Value x = inputs.add(random_tensor(float32, {110, batch, 3}, 1));
    const Value weight = graph.constant(random_tensor(float32, {5, 2}, 2, -0.5, 0.5));
    const TensorArray rows = TensorArray(graph, float32, 120, {.infer_shape = false})
                                 .unstack(x)
                                 .write(110, graph.ones({4}));
    const auto last_state = [&](int steps) {
      const auto step = [&](Value i, Value h) {
        return std::tuple{i + 1, tanh(matmul(concat({rows.read(i), h}, 1), weight))};
      };
      return std::get<1>(while_loop([&](Value i, Value) { return i < steps; }, step,
                                    std::tuple{3, graph.zeros({batch, 2})}));
    };
    EXPECT_TRUE(mentions(outline(last_state(110), x, &Passes::batch_matmuls), {"StepsAhead | "}));
    EXPECT_EQ(run(last_state(110), inputs.feeds).shape(), (Shape{batch, 2}));
    EXPECT_TRUE(run_fails(last_state(111), inputs.feeds, {"(4,)", "passes_test.cc"}));
  }
}

TEST(Passes, ScalarLoopsKeepResultsAndErrors) {
  for (int seed = 0; seed < 20; ++seed) {
    Inputs inputs;
    const Value n = inputs.add(int64_t{seed});
    const auto [i, a, b, x] =
        while_loop([&](Value i, Value, Value, Value) { return i < n; },
                   [&](Value i, Value a, Value b, Value x) {
                     const Value halved = while_loop([](Value v) { return v > 3; },
                                                     [](Value v) { return v / 2; }, x);
                     const auto [c, y] = cond(
                         a % 3 < 1,
                         [&] {
                           return std::tuple{a, x * 5};
                         },
                         [&] {
                           return std::tuple{a + b, halved + cast(i, float32)};
                         });
                     return std::tuple{i + 1, b, c, y};
                   },
                   std::tuple{n * 0, seed, 1, 0.5}, {.maximum_iterations = 15});
    EXPECT_EQ(run_all({i, a, b, x}, inputs.feeds)[0].scalar<int64_t>(), std::min(seed, 15));
  }
  Inputs inputs;
  const Value failing = while_loop([](Value v) { return v >= 0; },
                                   [](Value v) { return v - 1 + 0 % v; }, inputs.add(3));
  EXPECT_TRUE(run_fails(failing, inputs.feeds, {"division by zero", "while/FloorMod"}));
  const Value halved =
      while_loop([](Value v) { return v > 3; }, [](Value v) { return v / 2; }, inputs.add(100.F));
  EXPECT_EQ(scheduled_loops(halved, inputs.feeds), 1);
  EXPECT_EQ(scheduled_loops(halved, inputs.feeds, {.scalar_loops = false}), 0);
}

// Random nests of scalar loops and conds, whose results pass straight through, swap or repeat.
Value random_scalar(std::mt19937& bits, std::vector<Value> pool, int depth) {
  const auto any = [&] { return pool[bits() % pool.size()]; };
  for (unsigned count = bits() % 4; count > 0; --count) {
    const Value a = any();
    const Value b = any();
    const auto inner = [&](const std::vector<Value>& more) {
      std::vector<Value> all = more;
      all.insert(all.end(), {a, b});
      Value first = random_scalar(bits, all, depth + 1);
      return std::vector{first, random_scalar(bits, all, depth + 1)};
    };
    const unsigned choice = bits() % (depth < 2 ? 4 : 2);
    std::vector<Value> made = {choice == 0 ? a + b : a * 3 - b};
    if (choice == 2)
      made = cond(
          a % 2 < 1, [&] { return inner({}); }, [&] { return inner({}); });
    if (choice == 3) {
      made = while_loop([](const std::vector<Value>& v) { return not_equal(v[0] % 5, 0); }, inner,
                        std::vector{a, b}, {.maximum_iterations = 3});
    }
    pool.insert(pool.end(), made.begin(), made.end());
  }
  return bits() % 2 == 0 ? pool.back() : any();
}

TEST(Passes, KeepTheResultsOfRandomScalarPrograms) {
  std::mt19937 bits(1);
  for (int program = 0; program < 300; ++program) {
    Inputs inputs;
    const auto body = [&](const std::vector<Value>& v) {
      const Value x = random_scalar(bits, v, 0);
      return std::vector{v[0] + 1, x, random_scalar(bits, v, 0)};
    };
    const std::vector<Value> last =
        while_loop([](const std::vector<Value>& v) { return v[0] < 4; }, body,
                   std::vector{inputs.add(0), inputs.add(7), inputs.add(-4)});
    ASSERT_EQ(run_all(last, inputs.feeds)[0].scalar<int32_t>(), 4);
  }
}

TEST(Passes, AFusedChainStoresOnlyItsResult) {
  Inputs inputs;
  const Value x = inputs.add(random_tensor(float32, {4096, 64}, 1));
  const Value y = tanh(x) * sigmoid(x) + exp(x) * inputs.add(random_tensor(float32, {64}, 2));
  const Results fused = Session(inputs.graph).run(y, inputs.feeds).value();
  const Results plain =
      Session(inputs.graph, {.passes = Passes::none()}).run(y, inputs.feeds).value();
  EXPECT_EQ(fused[0].tensor(), plain[0].tensor());
  EXPECT_LT(fused.peak_bytes(), plain.peak_bytes() * 0.6);
}

TEST(Passes, AFusedChainOverwritesOnlyWhatNothingElseNeeds) {
  Inputs inputs;
  const Tensor content = random_tensor(float32, {4096, 64}, 1);
  const Value x = inputs.add(content.clone());
  const Value copy = reverse(x, {1});
  const Value y = tanh(copy * 2) + 1;
  EXPECT_LT(Session(inputs.graph).run(y, inputs.feeds)->peak_bytes(), content.byte_size() * 1.2);
  const std::vector<Value> halves = split(copy, 2, 1);
  run_all({y, copy}, inputs.feeds);
  run_all({y, y * copy, sigmoid(x * 2)}, inputs.feeds);
  run_all({y, concat({halves[1], halves[0]}, 1) * y}, inputs.feeds);
  EXPECT_EQ(inputs.feeds[0].data.tensor(), content);
}

TEST(Passes, HoistAroundControlDependenciesAndOutOfConditions) {
  Inputs inputs;
  const Value x = inputs.add(random_tensor(float32, {3, 2}, 1));
  const auto [count, product] = while_loop(
      [&](Value i, Value) { return i < dim(x, 0); },
      [&](Value i, Value h) {
        const ControlDependencies after(inputs.graph, {assert_that(i < 3)});
        return std::tuple{i + 1, matmul(h, {{0.0, 1.0}, {1.0, 0.0}}) + Tensor({1.F, 1.F})};
      },
      std::tuple{0, x});
  EXPECT_EQ(run_all({count, product}, inputs.feeds)[0].scalar<int32_t>(), 3);
  EXPECT_TRUE(outline(count, x, &Passes::hoist_invariants).starts_with("Shape StridedSlice While"));
}

TEST(Passes, KeepEffectsAndAddNoErrors) {
  Inputs inputs;
  Graph& graph = inputs.graph;
  const Variable v = graph.variable("v", 1);
  const Value before = v + 0;
  const Value folded = size(assign_add(v, 1));
  EXPECT_EQ(run(before + folded + (v + 0) * 10), Tensor(22));
  const Value never = cond(
      inputs.add(false), [&] { return floor_div(graph.constant(1), 0); }, [] { return 5; });
  EXPECT_EQ(run(never, inputs.feeds), Tensor(5));
  const Value index = inputs.add(5);
  const auto guarded = [&](Value) {
    assert_that(index < 2, {"too far"});
    return gather(Tensor({1, 2}), index);
  };
  EXPECT_TRUE(run_fails(while_loop([](Value i) { return i < 1; }, guarded, graph.constant(0)),
                        inputs.feeds, {"too far"}));
  EXPECT_NE(run(random_uniform(graph, {}) - random_uniform(graph, {})), Tensor(0.F));
}

}  // namespace
}  // namespace runnel::testing
