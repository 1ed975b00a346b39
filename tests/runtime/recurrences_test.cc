// The passes that rearrange a recurrence keep the results of the unoptimised graph, and give the
// same bits on any number of threads.
#include <random>

#include "runnel/runnel.h"
#include "tests/runtime/outline.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

// A random cell, run over steps that it reads in a random way, with a random loss.
class RandomRecurrence {
 public:
  explicit RandomRecurrence(int seed) : bits_(seed) {
    batch_ = std::array{1, 7, 9, 26, 50}[pick(5)];
    width_ = std::array{5, 32, 40}[pick(3)];
    known_batch_ = pick(2) == 0 ? batch_ : unknown;
    const int64_t length = std::array{1, 4, 23}[pick(3)];
    Value x =
        source({length, batch_, width_}, {pick(2) == 0 ? length : unknown, known_batch_, width_});
    const Value first = source({batch_, width_}, {known_batch_, width_});
    square_ = source({width_, width_}, {width_, width_});
    joint_ = source({2 * width_, 2 * width_}, {2 * width_, 2 * width_});
    bias_ = source({width_}, {width_});
    lengths_ = inputs.add(random_tensor(float64, {batch_, 1}, seed, 0, 30), {known_batch_, 1});

    x = pick(2) == 0 ? tanh(x) : reverse(x, {0});
    const TensorArray steps = TensorArray(inputs.graph, float64, dim(x, 0)).unstack(x);
    const auto body = [&](const Value& t, const Value& h, const TensorArray& outputs) {
      const Value row = pick(2) == 0 ? steps.read(t) : gather(x, t);
      Value next = h;
      for (int count = 1 + pick(3); count > 0; --count) next = layer(t, row, next, h);
      return std::tuple{t + 1, ensure_shape(next, h.shape()), outputs.write(t, next)};
    };
    const auto [t, last, outputs] =
        while_loop([&](const Value& t, const Value&, const TensorArray&) { return t < dim(x, 0); },
                   body, std::tuple{0, first, TensorArray(inputs.graph, float64, dim(x, 0))});
    const Value all = pick(2) == 0 ? outputs.stack() : reverse(outputs.stack(), {0});
    loss = std::array{reduce_sum(all), reduce_sum(square(reduce_mean(all, 0))), reduce_sum(all * x),
                      reduce_sum(last)}[pick(4)];
  }

  Inputs inputs;
  Values sources;
  Value loss;

 private:
  int pick(size_t count) { return static_cast<int>(bits_() % count); }

  Value source(const Shape& shape, const Shape& known) {
    const Tensor content = random_tensor(float64, shape, pick(1000), -0.3, 0.3);
    return sources.emplace_back(inputs.add(content, known));
  }

  Value layer(const Value& t, const Value& row, const Value& h, const Value& before) {
    switch (pick(8)) {
      case 0:
        return tanh(row + matmul(h, square_));
      case 1:
        return tanh(matmul(row, square_) + matmul(h, square_, {.transpose_b = true}) + bias_);
      case 2:
      case 3: {
        const std::vector<Value> gates = split(matmul(concat({row, h}, 1), joint_), 2, 1);
        return sigmoid(gates[0] + bias_) * tanh(gates[1]) + before * 0.5;
      }
      case 4:
        return where(cast(t, float64) < lengths_, matmul(h, square_), before);
      case 5:
        return add_n({h, row, sin(matmul(before, square_))});
      case 6:  // Rows of another height.
        return reshape(tanh(reshape(matmul(h, square_), {-1, 1})), shape(before));
      default:  // Each row depends on all the others.
        return h - reduce_mean(matmul(h, square_), 0);
    }
  }

  std::mt19937 bits_;
  int64_t batch_, known_batch_, width_;
  Value square_, joint_, bias_, lengths_;
};

TEST(Recurrences, KeepTheirResultsAndGradients) {
  int taped = 0;
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    RandomRecurrence program(seed);
    const Graph& graph = program.inputs.graph;
    const std::vector<Feed>& feeds = program.inputs.feeds;
    program.inputs.graph.on_warning(ignore_warning);
    Values fetches = {program.loss};
    for (const Value& grad : gradients(program.loss, program.sources)) {
      if (grad) fetches.push_back(densify(grad));
    }
    const Results plain = Session(graph, {.passes = Passes::none()}).run(fetches, feeds).value();
    const Results alone = Session(graph, {.threads = 1}).run(fetches, feeds).value();
    Session shared(graph, {.threads = 3});
    ASSERT_TRUE(shared.run(fetches, feeds).ok());
    const Results again = shared.run(fetches, feeds).value();
    for (size_t i = 0; i < fetches.size(); ++i) {
      ASSERT_TRUE(is_near(alone[i].tensor(), plain[i].tensor(), 1e-9)) << "fetch " << i;
      ASSERT_TRUE(again[i].tensor() == alone[i].tensor()) << "fetch " << i;
    }
    taped += mentions(outline(fetches, feeds, Passes()), {"PlayRowTape"}) ? 1 : 0;
  }
  EXPECT_GT(taped, 15);
}

Value states_of(const Value& steps, const Value& weight) {
  return scan([&](const Value& h, const Value& row) { return tanh(row + matmul(h, weight)); },
              steps, {.initial = zeros_like(gather(steps, 0))});
}

TEST(Recurrences, ASimpleOneIsSplitByRowsBothWays) {
  Inputs in;
  const Value x = in.add(random_tensor(float32, {200, 32, 64}, 1), {unknown, 32, 64});
  const Value w = in.add(random_tensor(float32, {64, 64}, 2, -0.1, 0.1), {64, 64});
  const Values grads = gradients(reduce_sum(states_of(tanh(x), w)), {x, w});
  const std::string plan = outline(grads, in.feeds, Passes());
  EXPECT_TRUE(mentions(plan, {"StartProductSum StartRowTape While", "PlayRowTape EndProductSum"}));
  EXPECT_FALSE(mentions(plan, {"BroadcastTo"}));
  // The inputs' tanh, the states, their gradients and the result, and little else.
  EXPECT_LT(Session(in.graph).run(grads, in.feeds)->peak_bytes(),
            in.feeds[0].data.tensor().byte_size() * 4);
}

TEST(Recurrences, OnePlanServesEveryBatchSize) {
  Graph graph;
  const Value x = graph.placeholder("x", float64, {unknown, unknown, 32});
  const Value w = graph.constant(random_tensor(float64, {32, 32}, 1, -0.2, 0.2));
  const Value grad = gradients(reduce_sum(square(states_of(x, w))), w)[0];
  Session session(graph);
  for (const int batch : {64, 3, 0, 17, 64, 200}) {
    const std::vector<Feed> feeds = {{x, random_tensor(float64, {5, batch, 32}, batch)}};
    const Results plain = Session(graph, {.passes = Passes::none()}).run(grad, feeds).value();
    EXPECT_TRUE(is_near(session.run(grad, feeds).value()[0].tensor(), plain[0].tensor(), 1e-10));
  }
}

TEST(Recurrences, ABatchMayGrowAndAStepMayFail) {
  Inputs in;
  const Value rows = in.add(random_tensor(float64, {40, 64}, 1), {40, 64});
  const Value w = in.add(random_tensor(float64, {64, 64}, 2, -0.2, 0.2), {64, 64});
  const auto products = [&](int count) {
    const auto body = [&](const Value& t, const TensorArray& all) {
      return std::tuple{t + 1,
                        all.write(t, tanh(matmul(gather(rows, range(floor_div(t, 2) * 8)), w)))};
    };
    const TensorArray empty(in.graph, float64, count, {.infer_shape = false});
    return std::get<1>(while_loop([&](const Value& t, const TensorArray&) { return t < count; },
                                  body, std::tuple{0, empty}))
        .concat();
  };
  EXPECT_EQ(run(products(12), in.feeds).shape(), (Shape{240, 64}));
  EXPECT_TRUE(run_fails(products(13), in.feeds, {"GatherV2", "recurrences_test.cc"}));
}

TEST(Recurrences, ASumOfProductsStartsAfreshInEachRunOfItsLoop) {
  Inputs in;
  const Value x = in.add(random_tensor(float64, {70, 3, 4}, 1), {70, unknown, 4});
  const auto repeat = [&](int count, const std::function<Value(Value, Value)>& step) {
    return std::get<1>(while_loop([&](Value i, Value) { return i < count; },
                                  [&](Value i, Value sum) {
                                    return std::tuple{i + 1, step(i, sum)};
                                  },
                                  std::tuple{0, in.graph.ones({4, 4}, float64)}));
  };
  const auto gram = [&](Value i, Value sum) {
    return sum + matmul(gather(x, i), gather(x, i), {.transpose_a = true});
  };
  const Value nested = repeat(3, [&](Value, Value sum) { return sum * 0.5 + repeat(70, gram); });
  EXPECT_TRUE(mentions(outline(nested, in.feeds, Passes()), {"StartProductSum"}));
  const Value rows = reshape(x, {-1, 4});
  const Value whole = matmul(rows, rows, {.transpose_a = true}) + 1;
  EXPECT_TRUE(is_near(run(nested, in.feeds), run(whole * 1.75 + 0.125, in.feeds), 1e-10));
  EXPECT_EQ(run(repeat(0, gram), in.feeds), run(in.graph.ones({4, 4}, float64)));
}

TEST(SkipCopies, LeavesOutWhatIsOnlyTakenApartOrWaitedFor) {
  Inputs in;
  const Value x = in.add(random_tensor(float32, {6, 300}, 1), {6, 300});
  const auto plan = [&](const Values& fetches) {
    run_all(fetches, in.feeds);
    Passes passes = Passes::none();
    passes.skip_copies = true;
    return outline(fetches, in.feeds, passes);
  };
  EXPECT_EQ(plan(broadcast_to(in.graph.constant(1.F), {6, 300}) * x), "Identity ");
  EXPECT_EQ(plan(x - tile(in.graph.constant(Tensor({{2.F}})), {6, 300})), "Sub ");
  EXPECT_EQ(plan(group(in.graph, {exp(x)})), "NoOp NoOp ");
  EXPECT_TRUE(run_fails(group(in.graph, {x + in.add(Tensor({1.F, 2.F}))}), in.feeds, {"AddV2"}));

  const TensorArray twice =
      TensorArray(in.graph, float32, 6).scatter({0, 1, 2, 3, 4, 4}, reverse(x, {0}));
  EXPECT_TRUE(run_fails(twice.read(0), in.feeds, {"index 4", "already been written"}));

  in.graph.on_warning(ignore_warning);
  const Value squashed = tanh(x);
  const Value sum =
      std::get<1>(while_loop([](Value i, Value) { return i < 8; },
                             [&](Value i, Value total) {
                               return std::tuple{i + 1, total + square(gather(squashed, i % 5))};
                             },
                             std::tuple{0, in.graph.zeros({300})}));
  const std::string densifying = plan(gradients(sum, x));
  EXPECT_TRUE(mentions(densifying, {"TensorArrayConcat", "TensorScatterAdd"}));
  // Only the indices are joined.
  EXPECT_EQ(densifying.find("TensorArrayConcat"), densifying.rfind("TensorArrayConcat"));
}

}  // namespace
}  // namespace runnel::testing
