// Where a gradient stays IndexedSlices, where it turns dense, and when that warns. The tables are
// what TensorFlow 1.14 does.
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

using Reader = Value (*)(const Value& params, const Value& ids);

Value gathered(const Value& params, const Value& ids) {
  return reduce_sum(tanh(gather(params, ids)));
}

template <class Read>
Value sum_in_loop(const Value& ids, Read read) {
  return std::get<1>(while_loop(
      [&](Value i, Value) { return i < size(ids); },
      [&](Value i, Value total) {
        return std::tuple{i + 1, total * 0.5 + reduce_sum(tanh(read(subscript(ids, {i}))))};
      },
      std::tuple{0, ids.graph().constant(0, float64)}));
}

Value in_loop(const Value& params, const Value& ids) {
  return sum_in_loop(ids, [&](const Value& id) { return gather(params, id); });
}

Value from_array(const Value& params, const Value& ids) {
  const TensorArray rows = TensorArray(ids.graph(), float64, dim(params, 0)).unstack(params);
  return sum_in_loop(ids, [&](const Value& id) { return rows.read(id); });
}

Value in_cond(const Value& params, const Value& ids) {
  return cond(
      gather(ids, 0) > 2, [&] { return gathered(params, ids); },
      [&] { return gathered(params, subscript(ids, {Range{1}})); });
}

enum class Source { known, unknown_rows, variable };

// "sparse", "dense" or "warns", once the gradient is found to be right.
std::string outcome(Source source, const std::function<Value(Value, Value)>& loss_of,
                    const Tensor& ids = {4, 1, 4, 0}) {
  Inputs inputs;
  const Tensor table = random_tensor(float64, {6, 3}, 1);
  const Value x = source == Source::variable
                      ? inputs.graph.variable("x", table)
                      : inputs.add(table, {source == Source::known ? 6 : unknown, 3});
  const Value loss = loss_of(x, inputs.add(ids));
  const WarningCapture capture(inputs.graph);
  const Value grad = gradients(loss, x)[0];
  const size_t warnings = capture.warnings().size();

  EXPECT_EQ(run(grad, inputs.feeds).shape(), table.shape());
  Session session(inputs.graph);
  EXPECT_TRUE(session.run(global_variables_initializer(inputs.graph)).ok());
  // The step suits the one case that passes through float32.
  const GradientCheck check =
      check_gradients(session, loss, x, inputs.feeds, {.step = 1e-3}).value();
  EXPECT_LT(check.error, 1e-3) << check;
  EXPECT_LE(warnings, 1);
  if (warnings > 0) return "warns";
  return grad.is_slices() ? "sparse" : "dense";
}

enum class OnSlices { passes, silent, needs_dense };

struct Between {
  const char* name;
  Value (*apply)(Value);
  OnSlices effect;
};

const Between kBetween[] = {
    {"direct", [](Value x) { return x; }, OnSlices::passes},
    {"identity", [](Value x) { return identity(x); }, OnSlices::passes},
    {"neg", [](Value x) { return -x; }, OnSlices::passes},
    {"cast", [](Value x) { return cast(cast(x, float32), float64); }, OnSlices::passes},
    {"add_n",
     [](Value x) {
       return add_n({x, random_tensor(float64, {6, 3}, 2)});
     },
     OnSlices::passes},
    {"concat rows",
     [](Value x) {
       return concat({x, random_tensor(float64, {2, 3}, 2)}, 0);
     },
     OnSlices::passes},
    {"concat columns",
     [](Value x) {
       return concat({x, random_tensor(float64, {6, 1}, 2)}, 1);
     },
     OnSlices::passes},
    {"reshape",
     [](Value x) {
       return reshape(x, {-1, 3});
     },
     OnSlices::silent},
    {"tile",
     [](Value x) {
       return tile(x, {2, 1});
     },
     OnSlices::silent},
    {"tanh", [](Value x) { return tanh(x); }, OnSlices::needs_dense},
    {"scaled", [](Value x) { return x * 2; }, OnSlices::needs_dense},
    {"matmul",
     [](Value x) {
       return matmul(x, random_tensor(float64, {3, 2}, 2));
     },
     OnSlices::needs_dense},
    {"transpose", [](Value x) { return transpose(transpose(x)); }, OnSlices::needs_dense},
};

TEST(SparseGradients, FollowTheRuleForEveryReaderOpAndSource) {
  for (const Between& between : kBetween) {
    for (const Source source : {Source::known, Source::unknown_rows, Source::variable}) {
      SCOPED_TRACE(to_string(between.name, ", source ", static_cast<int>(source)));
      const auto by = [&](Reader read) {
        return outcome(source, [&](Value x, Value ids) { return read(between.apply(x), ids); });
      };
      const std::string quiet = between.effect == OnSlices::passes ? "sparse" : "dense";
      const bool needs_dense = between.effect == OnSlices::needs_dense;
      EXPECT_EQ(by(gathered), needs_dense && source == Source::unknown_rows ? "warns" : quiet);
      EXPECT_EQ(by(in_loop), needs_dense ? "warns" : quiet);
      EXPECT_EQ(by(from_array), "dense");
    }
  }
}

TEST(SparseGradients, FollowTheRuleInSpecialCases) {
  for (const Source source : {Source::known, Source::unknown_rows}) {
    const Tensor no_ids = Tensor::zeros(int32, {0});
    EXPECT_EQ(
        outcome(source, [](Value x, Value ids) { return gathered(x, ids) + gathered(x, ids + 1); }),
        "sparse");
    EXPECT_EQ(outcome(source,
                      [](Value x, Value ids) { return gathered(x, ids) + reduce_sum(square(x)); }),
              "dense");
    EXPECT_EQ(
        outcome(source, [](Value x, Value ids) { return tanh(gather(x, ids, 1)); }, {2, 0, 2}),
        "dense");
    EXPECT_EQ(outcome(source, gathered, Tensor(std::vector<int64_t>{1, 5, 1, 1}, {2, 2})),
              "sparse");
    EXPECT_EQ(outcome(source, gathered, 3), "sparse");
    EXPECT_EQ(outcome(source, gathered, no_ids), "sparse");
    EXPECT_EQ(outcome(source, in_loop, no_ids), "sparse");
    EXPECT_EQ(outcome(source,
                      [](Value x, Value ids) {
                        return tanh(gather(gather(x, ids), {3, 0, 0}));
                      }),
              "sparse");
    EXPECT_EQ(outcome(source, in_cond), "sparse");
    EXPECT_EQ(outcome(source, in_cond, {0, 5}), "sparse");
    EXPECT_EQ(outcome(source, [](Value x, Value ids) { return in_cond(tanh(x), ids); }), "warns");
    EXPECT_EQ(
        outcome(source, [](Value x, Value ids) { return tanh(gather_nd(x, expand_dims(ids, 1))); }),
        "sparse");
    EXPECT_EQ(outcome(source,
                      [](Value x, Value ids) {
                        return tanh(embedding_lookup(x, ids, {.max_norm = 0.8}));
                      }),
              "sparse");
  }
}

// An RNN over embedded tokens, which reads its first step outside the loop.
TEST(SparseGradients, RecurrenceWarnsOnlyByGatherWithAnUnknownBatch) {
  for (const bool known_batch : {false, true}) {
    std::vector<Tensor> weight_grads;
    for (const bool use_array : {false, true}) {
      Inputs inputs;
      Graph& graph = inputs.graph;
      const Value tokens =
          inputs.add(random_tensor(int32, {2, 5}, 1, 0, 7), {known_batch ? 2 : unknown, 5});
      const Variable table = graph.variable("table", random_tensor(float32, {9, 4}, 2));
      const Variable weight = graph.variable("weight", random_tensor(float32, {8, 4}, 3));
      const Value steps = transpose(embedding_lookup(table, tokens), {1, 0, 2});
      const TensorArray rows = TensorArray(graph, float32, 5).unstack(steps);
      const auto read = [&](const Value& i) {
        return use_array ? rows.read(i) : embedding_lookup(steps, i);
      };
      const auto result =
          while_loop([](Value i, Value, Value, TensorArray) { return i < 5; },
                     [&](Value i, Value x, Value h, TensorArray out) {
                       h = tanh(matmul(concat({x, h}, 1), weight));
                       return std::tuple{i + 1, read(minimum(i + 1, 4)), h, out.write(i, h)};
                     },
                     std::tuple{0, read(graph.constant(0)), graph.zeros({dim(tokens, 0), 4}),
                                TensorArray(graph, float32, 5)});
      const WarningCapture capture(graph);
      const auto grads = gradients(square(std::get<3>(result).stack()), {table, weight});
      EXPECT_EQ(capture.warnings().size(), !use_array && !known_batch ? 1 : 0);
      EXPECT_TRUE(grads[0].is_slices());
      weight_grads.push_back(run(grads[1], inputs.feeds));
    }
    EXPECT_TRUE(is_near(weight_grads[0], weight_grads[1]));
  }
}

TEST(DenseWarning, NamesBothOpsTheirLinesAndTheFix) {
  Graph graph;
  const Value x = graph.placeholder("x", float32, {unknown, 2});
  const int line = __LINE__ + 1;
  const Value squashed = tanh(x);
  const Value row = gather(squashed, {0});
  const WarningCapture capture(graph);
  gradients(row, x);
  ASSERT_EQ(capture.warnings().size(), 1);
  EXPECT_EQ(capture.warnings()[0].line.number, line + 1);
  EXPECT_TRUE(mentions(capture.warnings()[0].message,
                       {"Converting sparse IndexedSlices to a dense Tensor of unknown shape. This "
                        "may consume a large amount of memory.",
                        to_string("Tanh \"Tanh\", built at ", __FILE__, ":", line),
                        to_string("GatherV2 \"GatherV2\", built at ", __FILE__, ":", line + 1),
                        "Fix: gather straight"}));
}

TEST(DenseWarning, ReportsOnlyTheGatherAtFault) {
  Graph graph;
  const Variable v = graph.variable("v", {3, 2}, ones_initializer());
  const Value x = graph.placeholder("x", float32, {unknown, 3});
  const Value fine = gather(v, 0);
  const Value at_fault = gather(matmul(x, v), 0);
  const WarningCapture capture(graph);
  gradients(fine + at_fault, {v, x});
  ASSERT_EQ(capture.warnings().size(), 1);
  EXPECT_TRUE(mentions(capture.warnings()[0].message, {at_fault.output().node->label(), "MatMul"}));
}

TEST(DenseWarning, InALoopPointsToTensorArrayEvenWithAVariableIndex) {
  Graph graph;
  const Value x = graph.placeholder("x", float64, {6, 3});
  const Variable index = graph.variable("index", 0, {.trainable = false});
  const Value squashed = tanh(x);
  const Value loss = sum_in_loop(graph.constant({0, 1}),
                                 [&](Value) { return gather(squashed, assign_add(index, 1)); });
  const WarningCapture capture(graph);
  gradients(loss, x);
  ASSERT_EQ(capture.warnings().size(), 1);
  EXPECT_TRUE(mentions(capture.warnings()[0].message, {"leave While", "TensorArray"}));
}

TEST(DenseWarning, CountsTheElementsOfAHugeKnownShape) {
  for (const int64_t rows : {999'999, 1'000'000}) {
    Graph graph;
    const Value x = graph.placeholder("x", float32, {rows, 100});
    const WarningCapture capture(graph);
    gradients(gather(tanh(x), 0), x);
    ASSERT_EQ(capture.warnings().size(), rows / 1'000'000);
    for (const Warning& warning : capture.warnings()) {
      EXPECT_TRUE(mentions(warning.message, {"to a dense Tensor with 100000000 elements"}));
    }
  }
}

TEST(DenseWarning, IsLoggedIgnoredThrownOrHandled) {
  Graph graph;
  const Value x = graph.placeholder("x", float32, {unknown, 2});
  const Value y = gather(tanh(x), 0);
  const auto logged = [&] {
    ::testing::internal::CaptureStderr();
    gradients(y, x);
    return ::testing::internal::GetCapturedStderr();
  };
  EXPECT_TRUE(mentions(logged(), {"Warning: Converting sparse IndexedSlices"}));
  graph.on_warning(Warning::Kind::dense_gradient_of_unknown_shape, ignore_warning);
  EXPECT_EQ(logged(), "");
  graph.on_warning(throw_warning);
  EXPECT_TRUE(throws([&] { gradients(y, x); }, {"unknown shape"}));
  int handled = 0;
  graph.on_warning([&](const Warning&) { ++handled; });
  EXPECT_EQ(logged(), "");
  EXPECT_EQ(handled, 1);
}

TEST(Slices, AreFetchedAsTheyAreAndAddToDenseTerms) {
  Graph graph;
  const Variable v = graph.variable("v", {3, 1}, ones_initializer());
  const IndexedSlices grad = run_all(gradients(reduce_sum(gather(v, {1, 1})), v))[0].slices();
  EXPECT_EQ(grad, IndexedSlices({1, 1}, Tensor({1.F, 1.F}).reshaped({2, 1}), {3, 1}));
  const Value mixed = gradients(reduce_sum(square(gather(v, {1}))) + reduce_sum(square(v)), v)[0];
  EXPECT_TRUE(mixed.is_dense());
  EXPECT_EQ(run(mixed), Tensor({2.F, 4.F, 2.F}).reshaped({3, 1}));
}

TEST(Slices, StaySparseWhenAveragedAndDeduplicated) {
  Graph graph;
  const Value a = indexed_slices(graph.constant({0}), {2.0}, {3});
  const Value b = graph.slices_placeholder("b", float32, {3});
  const std::vector<Feed> feeds = {{b, IndexedSlices({0, 2}, {4.F, 6.F}, {3})}};
  const Value mean = deduplicate(scalar_mul(0.5, add_n({a, b})));
  EXPECT_EQ(run_all(mean, feeds)[0].slices().values(), Tensor({3.F, 3.F}));
  EXPECT_EQ(run(densify(mean), feeds), Tensor({3.F, 0.F, 3.F}));
  EXPECT_EQ(run(add_n({a, graph.ones({3})})), Tensor({3.F, 1.F, 1.F}));
  EXPECT_TRUE(run_fails(mean, {{b, IndexedSlices({0}, {4.F}, {5})}}, {"[5]", "(3,)"}));
}

TEST(Slices, FromALoopHoldOnlyGatheredRows) {
  for (const Tensor& ids : {Tensor({4, 2}), Tensor::zeros(int32, {0})}) {
    Inputs inputs;
    const Value x = inputs.add(random_tensor(float64, {6, 3}, 1));
    const Value grad = gradients(in_loop(x, inputs.add(ids)), x)[0];
    const IndexedSlices slices = run_all(grad, inputs.feeds)[0].slices();
    EXPECT_EQ(slices.indices(), ids.size() == 0 ? ids : Tensor({2, 4}));
    EXPECT_EQ(slices.dense_shape(), Tensor({6, 3}));
  }
}

TEST(Slices, ALoopOverRowsMovesOnlyThoseRows) {
  Graph graph;
  const Variable x = graph.variable("x", Tensor({{1.F}, {2.F}}));
  const Value ids = graph.placeholder("ids", int32, {unknown});
  const TensorArray rows = TensorArray(graph, float32, 2).unstack(x);
  const auto sum_of_squares = [&](bool by_gather) {
    const auto add_row = [&](const Value& i, const Value& sum) {
      const Value id = gather(ids, i);
      return std::tuple{i + 1, sum + reduce_sum(square(by_gather ? gather(x, id) : rows.read(id)))};
    };
    return std::get<1>(while_loop([&](const Value& i, const Value&) { return i < size(ids); },
                                  add_row, std::tuple{0, graph.constant(0.F)}));
  };
  for (const bool by_gather : {true, false}) {
    const Value grad = gradients(sum_of_squares(by_gather), x)[0];
    EXPECT_EQ(run(grad, {{ids, {0, 1}}}), Tensor({{2.F}, {4.F}}));
    EXPECT_EQ(run(grad, {{ids, Tensor::zeros(int32, {0})}}), Tensor::zeros(float32, {2, 1}));
  }

  // Row 0 has momentum in the second step, but is not gathered.
  const Value step = MomentumOptimizer(0.25).minimize(sum_of_squares(true));
  Session session(graph);
  ASSERT_TRUE(session.run(global_variables_initializer(graph)).ok());
  for (const int id : {0, 1}) ASSERT_TRUE(session.run(step, {{ids, std::vector<int>(1, id)}}).ok());
  EXPECT_EQ(session.run(x).value()[0].tensor(), Tensor({{0.5F}, {1.F}}));
}

TEST(Gradients, AreNoneWhereNothingFlowsAndRefuseMistakes) {
  Graph graph;
  const Value x = graph.constant({1.0, 2.0});
  const Value unused = graph.constant(1.0);
  const auto grads = gradients({x * x, stop_gradient(unused), floor(unused)}, {x, unused},
                               {graph.constant({1.0, 10.0}), Value(), Value()});
  EXPECT_EQ(run(grads[0]), Tensor({2.F, 40.F}));
  EXPECT_FALSE(grads[1]);
  EXPECT_TRUE(throws([&] { gradients(x, x, graph.constant({1.0})); }, {"grad_y", "(1,)", "(2,)"}));
  Graph other;
  EXPECT_TRUE(throws([&] { gradients(x, other.constant(1.0)); }, {"another Graph"}));
}

}  // namespace
}  // namespace runnel::testing
