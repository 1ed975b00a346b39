// `run_all` compares each result with that of the unoptimised graph.
#include <random>

#include "runnel/core/access.h"
#include "runnel/runnel.h"
#include "runnel/runtime/passes/passes.h"
#include "runnel/runtime/program.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

constexpr int64_t kSize = 19;

/// Where the optimised program has nodes of this op: how many loops and conds each is inside.
std::vector<int> depths_of(std::string_view op, const Value& fetch, const Inputs& in) {
  internal::Request request = {.feeds = {}, .fetches = {fetch.output()}, .targets = {}};
  for (const Feed& feed : in.feeds)
    request.feeds.push_back({feed.value.output(), feed.value.output().type()});
  const std::unique_ptr<Graph> program =
      internal::optimize(internal::extract_program(in.graph, request), {.fuse_elementwise = false});
  std::vector<int> depths;
  for (const Node& node : Access::state(*program).nodes) {
    if (node.op->name != op) continue;
    int& depth = depths.emplace_back(0);
    for (const Node* owner = node.block->owner; owner != nullptr; owner = owner->block->owner)
      ++depth;
  }
  return depths;
}

Value repeat(const Operand& count, const Value& first,
             const std::function<Value(const Value&, const Value&)>& step) {
  const auto body = [&](const Value& i, const Value& x) { return std::tuple{i + 1, step(i, x)}; };
  return std::get<1>(while_loop([&](const Value& i, const Value&) { return i < count; }, body,
                                std::tuple{first.graph().constant(0), first}));
}

class TuneMatMuls : public ::testing::Test {
 protected:
  Tensor matrix() { return random_tensor(float64, {kSize, kSize}, ++seed_, -0.3, 0.3); }
  Value fed() { return in_.add(matrix(), {kSize, kSize}); }
  /// Runs `y`, and says where weights are packed.
  std::vector<int> packs(const Value& y) {
    run_all(y, in_.feeds);
    return depths_of("PackRightOperand", y, in_);
  }

  Inputs in_;
  int seed_ = 0;
};

TEST_F(TuneMatMuls, PacksAnInvariantOnceInTheOutermostLoop) {
  const Value w = fed();
  const auto twice = [&](const Value&, const Value& x) { return matmul(matmul(x, w), w); };
  EXPECT_EQ(packs(repeat(3, fed(), twice)), std::vector{1});
  EXPECT_EQ(
      packs(repeat(2, fed(), [&](const Value&, const Value& x) { return repeat(2, x, twice); })),
      std::vector{1});
  EXPECT_EQ(packs(repeat(2, fed(),
                         [&](const Value&, const Value& x) {
                           return matmul(matmul(x, w), w, {.transpose_b = true});
                         })),
            (std::vector{1, 1}));
}

TEST_F(TuneMatMuls, PacksWhatAnOuterLoopChangesInTheInnerOne) {
  const Value y = repeat(3, fed(), [&](const Value&, const Value& w) {
    return repeat(2, w, [&](const Value&, const Value& x) { return matmul(x, w); });
  });
  EXPECT_EQ(packs(y), std::vector{2});
}

TEST_F(TuneMatMuls, PacksNothingAtRunTimeThatIsConstantOrUsedOnce) {
  const Tensor w = matrix();
  EXPECT_TRUE(
      packs(repeat(3, fed(), [&](const Value&, const Value& x) { return matmul(x, w); })).empty());
  EXPECT_TRUE(
      packs(repeat(3, fed(), [&](const Value&, const Value& x) { return matmul(x, x); })).empty());
  EXPECT_TRUE(packs(matmul(fed(), fed())).empty());
}

TEST_F(TuneMatMuls, SeesEveryWriteToAWeight) {
  const Variable w = in_.graph.variable("w", matrix());
  const Value read_only =
      repeat(3, fed(), [&](const Value&, const Value& x) { return matmul(x, w); });
  const Value written = repeat(3, fed(), [&](const Value&, const Value& x) {
    assign(w, w * 0.5);
    return matmul(x, w);
  });
  EXPECT_EQ(packs(read_only), std::vector{1});
  EXPECT_TRUE(packs(written).empty());

  Session session(in_.graph);
  ASSERT_TRUE(session.run({w.initializer()}).ok());
  ASSERT_TRUE(session.run(read_only, in_.feeds).ok());
  ASSERT_TRUE(session.run(assign(w, zeros_like(w))).ok());
  EXPECT_EQ((*session.run(read_only, in_.feeds))[0].tensor(),
            Tensor::zeros(float64, {kSize, kSize}));
}

TEST_F(TuneMatMuls, AbsorbsOnlyAdditionsThatCannotFail) {
  const Value a = fed();
  const Value b = fed();
  const auto additions = [&](const Value& y) {
    run_all(y, in_.feeds);
    return depths_of("AddV2", y, in_).size();
  };
  EXPECT_EQ(additions(a + matmul(a, b)), 0);
  EXPECT_EQ(additions(matmul(a, b) + matrix().row(0)), 0);
  EXPECT_EQ(additions(matmul(a, b) + matmul(b, a)), 0);
  EXPECT_EQ(additions(matmul(a, b) + matrix().rows(0, 1)), 1);
  EXPECT_EQ(additions(matmul(a, b) + in_.add(matrix())), 1);
  const Value shared = matmul(a, b);
  EXPECT_EQ(additions((shared + a) * shared), 1);
}

TEST_F(TuneMatMuls, AWeightGradientAccumulatesInPlace) {
  constexpr int kSteps = 100;
  const Value w = in_.add(random_tensor(float32, {64, 64}, 1, -0.1, 0.1), {64, 64});
  const Value y = repeat(kSteps, in_.add(random_tensor(float32, {1, 64}, 2), {unknown, 64}),
                         [&](const Value&, const Value& x) { return tanh(matmul(x, w)); });
  const Value gradient = gradients(y, w)[0];
  run_all(gradient, in_.feeds);
  const int64_t weight_bytes = 64 * 64 * sizeof(float);
  EXPECT_LT(Session(in_.graph).run(gradient, in_.feeds)->allocated_bytes(),
            kSteps * weight_bytes / 3);
}

TEST_F(TuneMatMuls, KeepsErrorsAndAddsNone) {
  const Value wrong = in_.add(Tensor::zeros(float64, {3, kSize}));
  const Value first = fed();
  const auto product = [&](const Value&, const Value& x) { return first + matmul(x, wrong); };
  const Value y = in_.add(matrix());
  const Value never = repeat(0, y, product);
  const Value once = repeat(1, y, product);
  EXPECT_EQ(run(never, in_.feeds), run(y, in_.feeds));
  EXPECT_TRUE(run_fails(once, in_.feeds, {"MatMul", "has 3 rows", "tune_matmuls_test.cc"}));
}

TEST_F(TuneMatMuls, RandomProgramsKeepTheirResultsAndGradients) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Inputs in;
    const std::vector<Value> sources = {in.add(matrix(), {kSize, kSize}), in.add(matrix()),
                                        in.graph.variable("w", matrix())};
    const std::function<Value(std::vector<Value>, int)> build = [&](std::vector<Value> pool,
                                                                    int depth) {
      const auto pick = [&] { return pool[random() % pool.size()]; };
      for (int step = 0; step < 4; ++step) {
        const Value x = pool.back();
        const Value other = pick();
        Value product = matmul(x, pick(), {random() % 2 == 0, random() % 2 == 0});
        const auto inner = [&](const Value& last) {
          std::vector<Value> visible = pool;
          visible.push_back(last);
          return ensure_shape(build(visible, depth + 1), {kSize, kSize});
        };
        const size_t choice = random() % (depth < 2 ? 5 : 3);
        if (choice == 0) pool.push_back(other + product);
        if (choice == 1) pool.push_back(tanh(product + matrix().row(0)));
        if (choice == 2) pool.push_back(matmul(other, matrix()) - product);
        if (choice == 3)
          pool.push_back(cond(
              reduce_sum(x) > 0, [&] { return inner(product); }, [&] { return product; }));
        if (choice == 4)
          pool.push_back(repeat(random() % 3, product,
                                [&](const Value&, const Value& h) { return inner(h); }));
      }
      return tanh(pool.back());
    };
    const Value y = build(sources, 0);
    Values fetches = gradients(y, sources);
    fetches.push_back(y);
    run_all(fetches, in.feeds);
  }
}

}  // namespace
}  // namespace runnel::testing
