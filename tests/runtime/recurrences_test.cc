// The passes that rearrange a recurrence keep the results of the unoptimised graph, and give the
// same bits on any number of threads.
#include <random>

#include "runnel/ops/array/tensor_array_ops.h"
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
    length_ = std::array{1, 4, 23, 23}[pick(4)];
    known_length_ = pick(2) == 0 ? length_ : unknown;
    Value x = source({known_length_, known_batch_, width_});
    const Value first = source({known_batch_, width_});
    square_ = source({width_, width_});
    joint_ = source({2 * width_, 2 * width_});
    bias_ = source({width_});
    memory_ = source({known_batch_, 3, width_});
    lengths_ = inputs.graph.placeholder("lengths", float64, {known_batch_, 1});

    x = pick(2) == 0 ? tanh(x) : reverse(x, {0});
    const TensorArray steps = TensorArray(inputs.graph, float64, dim(x, 0)).unstack(x);
    const auto body = [&](const Value& t, const Value& h, const TensorArray& outputs) {
      const Value row = std::array{steps.read(t), gather(x, t), subscript(x, {t})}[pick(3)];
      Value next = h;
      for (int count = 1 + pick(3); count > 0; --count) next = layer(t, row, next, h);
      return std::tuple{t + 1, ensure_shape(next, h.shape()), outputs.write(t, next)};
    };
    // The second form hides the number of steps.
    const auto goes_on = [&](const Value& t, const Value&, const TensorArray&) {
      return pick(4) > 0 ? t < dim(x, 0) : not_equal(t, dim(x, 0));
    };
    const auto [t, last, outputs] = while_loop(
        goes_on, body, std::tuple{0, first, TensorArray(inputs.graph, float64, dim(x, 0))});
    const Value written = internal::array_stack(outputs, shape(first));
    const Value all = pick(2) == 0 ? written : reverse(written, {0});
    loss = std::array{reduce_sum(all), reduce_sum(square(reduce_sum(all, 0))), reduce_sum(all * x),
                      reduce_sum(last)}[pick(4)];
  }

  /// The first feeds have the sizes that were drawn. Later ones change those that are unknown.
  std::vector<Feed> feeds(int run) {
    const int64_t batch =
        known_batch_ != unknown ? batch_ : std::array<int64_t, 3>{batch_, 0, 13}[run];
    const int64_t length =
        known_length_ != unknown
            ? length_
            : std::array<int64_t, 3>{length_, 9, known_batch_ == unknown ? 6 : 0}[run];
    std::vector<Feed> feeds = {{lengths_, random_tensor(float64, {batch, 1}, run, 0, 30)}};
    for (const Value& value : sources) {
      Shape shape = value.shape();
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (shape[axis] == unknown)
          shape[axis] = &value == &sources[0] && axis == 0 ? length : batch;
      }
      feeds.emplace_back(value, random_tensor(float64, shape, pick(1000), -0.3, 0.3));
    }
    return feeds;
  }

  Inputs inputs;
  Values sources;
  Value loss;

 private:
  int pick(size_t count) { return static_cast<int>(bits_() % count); }

  Value source(const Shape& shape) {
    return sources.emplace_back(inputs.graph.placeholder("source", float64, shape));
  }

  Value layer(const Value& t, const Value& row, const Value& h, const Value& before) {
    switch (pick(15)) {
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
      case 7: {
        const Value centred = h + row - reduce_mean(h + row, 1, {.keepdims = true});
        return centred * rsqrt(reduce_mean(square(centred), 1, {.keepdims = true}) + 0.1);
      }
      case 8: {
        const Value share = softmax(reduce_sum(tanh(memory_ + expand_dims(h, 1)) * bias_, 2));
        return row + squeeze(matmul(expand_dims(share, 1), memory_), {1});
      }
      case 9:
        return cond(
            t % 3 < 1, [&] { return tanh(matmul(h, square_)); }, [&] { return before + row; });
      case 10:
        return log_softmax(h * row) * 0.1 - reduce_max(h, 1, {.keepdims = true});
      case 11: {
        const Value gates = matmul(concat({h, row}, 1), joint_);
        return subscript(gates, {Range{}, Range{0, width_}}) *
               sigmoid(subscript(gates, {Range{}, Range{width_}}));
      }
      case 12:  // An op that has no instruction.
        return tanh(cumsum(h + row, 1));
      case 13:
        return tanh(reduce_sum(transpose(stack({h, row, before}, 1), {1, 0, 2}), 0));
      default:  // Each row depends on all the others.
        return h - reduce_mean(matmul(h, square_), 0);
    }
  }

  std::mt19937 bits_;
  int64_t batch_, known_batch_, length_, known_length_, width_;
  Value square_, joint_, bias_, memory_, lengths_;
};

TEST(Recurrences, KeepTheirResultsAndGradients) {
  int scheduled = 0;
  int split = 0;
  for (int seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    RandomRecurrence program(seed);
    const Graph& graph = program.inputs.graph;
    program.inputs.graph.on_warning(ignore_warning);
    Values fetches = {program.loss};
    for (const Value& grad : gradients(program.loss, program.sources)) {
      if (grad && seed % 4 > 0) fetches.push_back(densify(grad));
    }
    Session executor(graph, {.passes = Passes::none()});
    Session one_thread(graph, {.threads = 1});
    Session three_threads(graph, {.threads = 3});
    for (const int run : {0, 1, 2}) {
      SCOPED_TRACE(run);
      const std::vector<Feed> feeds = program.feeds(run);
      const Results plain = executor.run(fetches, feeds).value();
      const Results alone = one_thread.run(fetches, feeds).value();
      const Results shared = three_threads.run(fetches, feeds).value();
      for (size_t i = 0; i < fetches.size(); ++i) {
        ASSERT_TRUE(is_near(alone[i].tensor(), plain[i].tensor(), 1e-8)) << "fetch " << i;
        ASSERT_TRUE(shared[i].tensor() == alone[i].tensor()) << "fetch " << i;
      }
      if (run > 0) continue;
      scheduled += scheduled_loops(fetches, feeds);
      // Each part of a batch has an arena of its own.
      Session unsplit(graph, {.threads = 1, .passes = {.split_batches = false}});
      split += unsplit.run(fetches, feeds)->allocated_bytes() != alone.allocated_bytes();
    }
  }
  EXPECT_GT(scheduled, 70);
  EXPECT_GT(split, 5);
}

Value states_of(const Value& steps, const Value& weight) {
  return scan([&](const Value& h, const Value& row) { return tanh(row + matmul(h, weight)); },
              steps, {.initial = zeros_like(gather(steps, 0))});
}

TEST(Recurrences, ASimpleOneIsScheduledBothWays) {
  Inputs in;
  const Value x = in.add(random_tensor(float32, {200, 32, 64}, 1), {unknown, 32, 64});
  const Value w = in.add(random_tensor(float32, {64, 64}, 2, -0.1, 0.1), {64, 64});
  const Values grads = gradients(reduce_sum(states_of(tanh(x), w)), {x, w});
  const std::string plan = outline(grads, in.feeds, Passes());
  EXPECT_TRUE(mentions(plan, {"StartProductSum While", "EndProductSum"}));
  EXPECT_EQ(scheduled_loops(grads, in.feeds), 2);
  EXPECT_EQ(scheduled_loops(grads, in.feeds, {.fuse_elementwise = false}), 0);
  EXPECT_FALSE(mentions(plan, {"BroadcastTo"}));
  // The inputs' tanh, the states, their gradients and the result, and little else.
  EXPECT_LT(Session(in.graph).run(grads, in.feeds)->peak_bytes(),
            in.feeds[0].data.tensor().byte_size() * 4);
}

TEST(Recurrences, AProfileListsTheOpsAndLinesOfASchedule) {
  Inputs in;
  const Value y = states_of(in.add(random_tensor(float32, {5, 2, 4}, 1)),
                            in.add(random_tensor(float32, {4, 4}, 2)));
  Profiler profiler;
  ASSERT_TRUE(Session(in.graph, {.profiler = &profiler}).run(y, in.feeds).ok());
  const std::vector<OpCost> costs = profiler.by_node();
  const auto fused = std::find_if(costs.begin(), costs.end(),
                                  [](const OpCost& cost) { return cost.op == "Fused"; });
  ASSERT_NE(fused, costs.end());
  EXPECT_TRUE(
      std::any_of(fused->members.begin(), fused->members.end(), [](const OpCost::Member& member) {
        return member.op == "Tanh" && mentions(to_string(member.line), {"recurrences_test.cc"});
      }));
}

TEST(Recurrences, AScheduleKeepsTheErrorsOfArraysAndIndices) {
  Inputs in;
  const Value x = in.add(random_tensor(float32, {4, 3}, 1));
  const auto copied = [&](const std::function<Value(Value)>& goes_on,
                          const std::function<Value(Value)>& read,
                          const std::function<Value(Value)>& target) {
    const auto body = [&](Value i, const TensorArray& all) {
      return std::tuple{i + 1, all.write(target(i), tanh(read(i)))};
    };
    return std::get<1>(while_loop([&](Value i, const TensorArray&) { return goes_on(i); }, body,
                                  std::tuple{0, TensorArray(in.graph, float32, 4)}))
        .stack();
  };
  const auto four = [](Value i) { return i < 4; };
  const auto endless = [](Value i) { return not_equal(i, -1); };
  const auto same = [](Value i) { return i; };
  const auto in_range = [&](Value i) { return gather(x, i % 4); };
  EXPECT_EQ(run(copied(
                    four, [&](Value i) { return subscript(x, {-1 - i}); }, same),
                in.feeds),
            run(tanh(reverse(x, {0})), in.feeds));
  EXPECT_TRUE(run_fails(copied(
                            four, [&](Value i) { return gather(x, i + 1); }, same),
                        in.feeds, {"GatherV2", "4", "recurrences_test.cc"}));
  EXPECT_TRUE(run_fails(copied(
                            four, [&](Value i) { return subscript(x, {i * 2}); }, same),
                        in.feeds, {"Index 4 is out of range", "recurrences_test.cc"}));
  EXPECT_TRUE(run_fails(copied(four, in_range, [](Value i) { return i % 3; }), in.feeds,
                        {"index 0", "already been written", "recurrences_test.cc"}));
  EXPECT_TRUE(run_fails(copied(endless, in_range, same), in.feeds,
                        {"Tried to write to index 4", "recurrences_test.cc"}));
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

TEST(SkipCopies, AnUnwrittenPieceAddsZeros) {
  Inputs in;
  const Tensor piece = random_tensor(float32, {1, 300}, 1);
  const TensorArray pieces =
      TensorArray(in.graph, float32, 2, {.element_shape = piece.shape()}).write(1, in.add(piece));
  const Value ids = in.add(Tensor({3, 99}));
  const Tensor table = run(index_add(in.graph.zeros({100, 300}), ids, pieces.concat()), in.feeds);
  EXPECT_TRUE(is_near(table.row(3), Tensor::zeros(float32, {300}), 0));
  EXPECT_TRUE(is_near(table.row(99), piece.row(0), 0));
}

}  // namespace
}  // namespace runnel::testing
