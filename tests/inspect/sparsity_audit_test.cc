#include <random>

#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

using Phase = SparsityAudit::Phase;

constexpr int64_t kWidth = 8;
constexpr int64_t kRows = 3000;

// A table, and ids among its first rows.
struct Model : Inputs {
  explicit Model(int64_t height) : rows(height) { graph.on_warning(ignore_warning); }

  Variable matrix(const std::string& name, const Shape& shape) {
    return graph.variable(name, shape, random_uniform_initializer(0.1, 1, 1));
  }
  // Marks the op that the audit should name.
  Value suspect(const Value& value, SourceLine line = SourceLine::here()) {
    suspected_line = to_string(line);
    return value;
  }
  Value loss() { return reduce_sum(square(gather(table, ids))); }
  Value gradient() { return gradients(loss(), table)[0]; }
  Value apply(const Value& grad) { return LazyAdamOptimizer().apply_gradients({{grad, table}}); }
  Value train(const Value& read, bool keep_sparse = false) {
    return AdagradOptimizer(0.1).minimize(reduce_sum(square(read)), {.keep_sparse = keep_sparse});
  }
  Value bags() {
    return sparse_tensor(graph.constant({{0, 4}, {0, 9}, {1, 4}}, int64), {1.F, 2.F, 3.F},
                         graph.constant(Shape{2, rows}, int64));
  }

  // The first step takes the variables from what initialised them, so it is not typical.
  std::unique_ptr<Session> warm_session(const Values& step) {
    auto session = std::make_unique<Session>(graph);
    session->run(global_variables_initializer(graph)).value();
    session->run(step, feeds).value();
    return session;
  }

  int64_t rows;
  const Variable table = matrix("table", {rows, kWidth});
  const Value ids = add(std::vector{4, 9, 4, 0});
  std::string suspected_line;
};

struct Mistake {
  const char* op;
  Phase phase;
  const char* fix;
  std::function<Value(Model&, bool fixed)> build;
  bool changes_model = false;
};

void check(const Mistake& mistake) {
  SCOPED_TRACE(mistake.op);
  Model model(kRows);
  const Value step = mistake.build(model, false);
  const SparsityAudit audit = audit_sparsity(*model.warm_session(step), step, model.feeds).value();
  ASSERT_FALSE(audit.tables.empty());
  const std::vector<SparsityAudit::Cost>& costs = audit.tables[0].costs;
  const auto cost = std::find_if(costs.begin(), costs.end(), [&](const SparsityAudit::Cost& c) {
    return c.op->op->name == mistake.op && c.phase == mistake.phase;
  });
  ASSERT_NE(cost, costs.end()) << audit;
  EXPECT_EQ(to_string(cost->op->line), model.suspected_line) << audit;
  EXPECT_GE(cost->bytes, kRows * kWidth);
  EXPECT_GT(cost->seconds, 0);
  EXPECT_TRUE(mentions(cost->fix, {mistake.fix}));
  for (const SparsityAudit::Cost& any : costs) {
    EXPECT_EQ(any.fix_changes_model, mistake.changes_model) << audit;
  }

  std::vector<int64_t> bytes;
  for (const int64_t rows : {kRows, 10 * kRows}) {
    Model fixed(rows);
    const Value sparse_step = mistake.build(fixed, true);
    const std::unique_ptr<Session> session = fixed.warm_session(sparse_step);
    const SparsityAudit after = audit_sparsity(*session, sparse_step, fixed.feeds).value();
    EXPECT_TRUE(after.is_clean() && !after.tables.empty()) << after;
    bytes.push_back(session->run(sparse_step, fixed.feeds).value().allocated_bytes());
  }
  EXPECT_EQ(bytes[0], bytes[1]);
}

TEST(Audit, FindsMathOnSlices) {
  const auto check_math = [](const char* op, const std::function<Value(Model&, Value)>& math) {
    check({op, Phase::update, "map_slices", [&](Model& m, bool fixed) {
             const auto function = [&](const Value& g) { return math(m, g); };
             return m.apply(fixed ? map_slices(function, m.gradient()) : function(m.gradient()));
           }});
  };
  check_math("RealDiv", [](Model& m, Value g) { return m.suspect(g / 4); });
  check_math("AddV2", [](Model& m, Value g) { return m.suspect(g + g); });
  check_math("Minimum", [](Model& m, Value g) { return m.suspect(clip_by_value(g, -1, 1)); });
  check_math("CheckNumerics", [](Model& m, Value g) { return m.suspect(check_numerics(g, "g")); });
}

TEST(Audit, FindsReadsOfAPartWhoseGradientIsDense) {
  check({"SparseTensorDenseMatMul", Phase::gradient, "keep_sparse", [](Model& m, bool fixed) {
           return m.train(m.suspect(sparse_dense_matmul(m.bags(), m.table)), fixed);
         }});
  check({"GatherV2", Phase::gradient, "axis first", [](Model& m, bool fixed) {
           if (fixed) return m.train(gather(m.table, m.ids));
           return m.train(m.suspect(gather(m.matrix("wide", {kWidth, m.rows}), m.ids, 1)));
         }});
  check({"GatherNd", Phase::gradient, "gather(gather(", [](Model& m, bool fixed) {
           const Value columns = m.ids % kWidth;
           if (fixed) return m.train(gather(gather(m.table, m.ids), columns, 1, 1));
           return m.train(m.suspect(gather_nd(m.table, stack({m.ids, columns}, 1))));
         }});
  check({"StridedSlice", Phase::gradient, "keep_sparse", [](Model& m, bool fixed) {
           return m.train(gather(m.table, m.ids) + m.suspect(subscript(m.table, {0})), fixed);
         }});
}

TEST(Audit, SaysWhenTheFixChangesTheModel) {
  check({"Square", Phase::gradient, "LazyAdamW",
         [](Model& m, bool fixed) {
           if (fixed) return LazyAdamWOptimizer().minimize(m.loss());
           return LazyAdamOptimizer().minimize(m.loss() + reduce_sum(m.suspect(square(m.table))));
         },
         true});
  check({"MatMul", Phase::forward, "sampled_softmax_loss",
         [](Model& m, bool fixed) {
           const Value inputs = gather(m.table, m.ids);
           if (fixed) {
             return m.train(sampled_softmax_loss(m.table, m.matrix("biases", {m.rows}),
                                                 expand_dims(m.ids, 1), inputs, 5, m.rows));
           }
           const Value logits = m.suspect(matmul(inputs, m.table, {.transpose_b = true}));
           return m.train(sparse_softmax_cross_entropy_with_logits(m.ids, logits));
         },
         true});
  check({"ResourceApplyAdam", Phase::update, "LazyAdam",
         [](Model& m, bool fixed) {
           if (fixed) return LazyAdamOptimizer().minimize(m.loss());
           return m.suspect(AdamOptimizer().minimize(m.loss()));
         },
         true});
}

TEST(Audit, FindsWorkOnTheWayToAGather) {
  check({"ConcatV2", Phase::forward, "keep_sparse", [](Model& m, bool fixed) {
           const Value rest = subscript(m.table, {Range{1}});
           const Value padded = m.suspect(concat({m.graph.zeros({1, kWidth}), rest}, 0));
           return m.train(gather(tanh(padded), m.ids), fixed);
         }});
  check({"StridedSlice", Phase::gradient, "keep_sparse", [](Model& m, bool fixed) {
           const Value rest = m.suspect(subscript(m.table, {Range{1}}));
           return m.train(gather(concat({m.graph.zeros({1, kWidth}), rest}, 0), m.ids), fixed);
         }});
  check({"RandomUniform", Phase::forward, "keep_sparse", [](Model& m, bool fixed) {
           return m.train(gather(m.suspect(dropout(m.table, 0.5)), m.ids), fixed);
         }});
}

TEST(Audit, CountsEachShardsRows) {
  for (const bool sinks : {false, true}) {
    Model m(kRows);
    const Value whole = concat({m.table, m.matrix("second", {kRows, kWidth})}, 0);
    const Value step = m.train(gather(whole, m.add(std::vector<int64_t>{1, 2, 2, kRows + 7})));
    Session session(m.graph, {.passes = {.sink_gathers = sinks}});
    session.run(global_variables_initializer(m.graph)).value();
    const SparsityAudit audit = audit_sparsity(session, step, m.feeds).value();
    EXPECT_EQ(audit.is_clean(), sinks) << audit;
    EXPECT_TRUE(mentions(to_string(audit), {"table: 2 of 3000", "second: 1 of 3000"}));
    EXPECT_TRUE(sinks || mentions(to_string(audit), {"forward   ConcatV2"}));
  }
}

TEST(Audit, FindsAHiddenCopy) {
  check(
      {"ResourceSparseApplyAdagrad", Phase::update, "before the update", [](Model& m, bool fixed) {
         const Value snapshot = m.table.read_value();
         const Value early = gather(snapshot, m.ids);
         const Value step = m.suspect(AdagradOptimizer(0.1).minimize(m.loss()));
         return group(m.graph, {step, fixed ? early : gather(snapshot, m.ids + 1)});
       }});
}

TEST(Audit, LeavesTheVariablesAsTheyWere) {
  Model m(kRows);
  const Value step = AdamOptimizer().minimize(m.loss());
  const std::unique_ptr<Session> session = m.warm_session(step);
  const std::vector<Variable> variables = m.graph.variables();
  const Results before = session->run(variables).value();
  const SparsityAudit audit = audit_sparsity(*session, step, m.feeds).value();
  const Results after = session->run(variables).value();
  for (size_t i = 0; i < variables.size(); ++i) EXPECT_EQ(before[i].tensor(), after[i].tensor());
  EXPECT_EQ(audit.tables.size(), 1);
  EXPECT_TRUE(mentions(to_string(audit), {"table: 3 of 3000 rows touched."}));

  EXPECT_TRUE(mentions(audit_sparsity(*session, step).status().ToString(), {"Placeholder"}));
  Session fresh(m.graph);
  EXPECT_EQ(audit_sparsity(fresh, step, m.feeds).status().code(),
            absl::StatusCode::kFailedPrecondition);
}

TEST(Audit, DoesNotTakeABatchForATableOfAsManyRows) {
  Model m(kRows);
  const Value step = m.train(tanh(gather(m.table, m.add(std::vector<int>(kRows, 5)))));
  const SparsityAudit audit = audit_sparsity(*m.warm_session(step), step, m.feeds).value();
  EXPECT_TRUE(audit.is_clean()) << audit;
}

// A step of parts chosen by the seed. Its first value is the loss.
Values random_step(Model& m, int seed) {
  std::mt19937 random(seed);
  const auto one_in = [&](int n) { return random() % n == 0; };
  Value table = m.table;
  if (one_in(4)) table = tanh(table);
  if (one_in(6)) table = concat({m.graph.zeros({1, kWidth}), subscript(table, {Range{1}})}, 0);
  if (one_in(6)) table = dropout(table, 0.25, 1);
  if (one_in(6)) table = matmul(table, m.matrix("w", {kWidth, kWidth}));
  if (one_in(12)) table = softmax(transpose(transpose(table)));
  Value loss = reduce_sum(square(gather(table, m.ids)));
  if (one_in(6)) loss = loss + reduce_sum(sparse_dense_matmul(m.bags(), table));
  if (one_in(6)) loss = loss + reduce_sum(subscript(m.table, {Range{2, 4}}));
  if (one_in(12)) loss = loss + reduce_sum(gather_nd(m.table, stack({m.ids, m.ids % 2}, 1)));
  if (one_in(12)) loss = loss + reduce_sum(square(m.table));
  if (one_in(12)) loss = loss + reduce_mean(stop_gradient(m.table));
  if (one_in(5)) {
    const auto body = [&](Value i, Value sum) {
      return std::tuple{i + 1, sum + reduce_sum(gather(m.table, gather(m.ids, i)))};
    };
    loss = std::get<1>(while_loop([](Value i, Value) { return i < 3; }, body, std::tuple{0, loss}));
  }
  Value grad = gradients(loss, m.table, {}, {.keep_sparse = !one_in(3)})[0];
  if (one_in(10)) grad = grad / 2;
  if (one_in(4)) grad = map_slices([](const Value& g) { return tanh(g); }, grad);
  if (one_in(4)) grad = clip_by_global_norm(grad, 1).values[0];
  if (one_in(10)) return {loss, AdamOptimizer().apply_gradients({{grad, m.table}})};
  if (one_in(2)) return {loss, FtrlOptimizer(0.1).apply_gradients({{grad, m.table}})};
  return {loss, m.apply(grad)};
}

// What a step allocates, plus the table's bytes if it reads the last row, which no id names. That
// shows when a NaN there reaches the loss.
int64_t measured_bytes(int64_t rows, int seed) {
  Model m(rows);
  const Values step = random_step(m, seed);
  const Value poison =
      scatter_update(m.table, std::vector{rows - 1}, fill({1, kWidth}, m.add(NAN)));
  const std::unique_ptr<Session> session = m.warm_session(step);
  session->run(group(m.graph, {poison}), m.feeds).value();
  const Results results = session->run(step, m.feeds).value();
  return results.allocated_bytes() + (std::isnan(results[0].scalar<float>()) ? rows * kWidth : 0);
}

TEST(Audit, IsCleanExactlyWhenBytesDoNotGrowWithTheTable) {
  constexpr int kSeeds = 60;
  int clean = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Model m(1000);
    const Values step = random_step(m, seed);
    const SparsityAudit audit = audit_sparsity(*m.warm_session(step), step, m.feeds).value();
    const int64_t growth = measured_bytes(10'000, seed) - measured_bytes(1000, seed);
    EXPECT_EQ(audit.is_clean(), growth == 0) << "seed " << seed << " grows " << growth << '\n'
                                             << audit;
    clean += audit.is_clean() ? 1 : 0;
  }
  EXPECT_GT(clean, kSeeds / 5);
  EXPECT_LT(clean, kSeeds * 4 / 5);
}

TEST(Audit, NamesALoopWhoseStepCostsTheWholeSequence) {
  constexpr int kSteps = 50;
  for (const bool between_arrays : {true, false}) {
    Inputs in;
    const Value x = in.add(random_tensor(float32, {kSteps, 4}, 1));
    const TensorArray a = TensorArray(in.graph, float32, kSteps).unstack(x);
    const TensorArray b = TensorArray(in.graph, float32, kSteps).unstack(tanh(x));
    const auto body = [&](Value i, Value sum) {
      const Value even = equal(i % 2, 0);
      const Value row =
          between_arrays ? cond(
                               even, [&] { return TensorArray(a); }, [&] { return TensorArray(b); })
                               .read(i)
                         : cond(
                               even, [&] { return a.read(i); }, [&] { return b.read(i); });
      return std::tuple{i + 1, sum + reduce_sum(row)};
    };
    const Value y = std::get<1>(while_loop([](Value i, Value) { return i < kSteps; }, body,
                                           std::tuple{0, in.graph.constant(0.0)}));
    const Value grad = gradients(y, x)[0];
    Session session(in.graph);
    const SparsityAudit audit = audit_sparsity(session, grad, in.feeds).value();
    ASSERT_EQ(audit.loops.size(), between_arrays ? 1 : 0) << audit;
    EXPECT_TRUE(!between_arrays || mentions(to_string(audit), {"While", __FILE__, "a.read(i)"}));
  }
}

}  // namespace
}  // namespace runnel::testing
