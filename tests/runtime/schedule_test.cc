// Loops and chains that run as schedules give what the executor gives, on any number of threads.
#include <algorithm>
#include <random>

#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

enum class Knowledge { sizes, rank, nothing };

// Random arithmetic on values of related shapes. It is built twice from one seed: first with known
// sizes, to learn the shape of each value, and then with less known.
class RandomProgram {
 public:
  RandomProgram(int seed, bool has_loop, std::vector<Shape>& shapes, Knowledge knowledge)
      : bits_(seed), knowledge_(knowledge), shapes_(shapes) {
    const std::vector<Shape> large = {{8209},       {97, 97},       {1031, 9},       {3, 2749},
                                      {21, 21, 21}, {2, 67, 67},    {1, 93, 93},     {5, 3, 601},
                                      {67, 1, 131}, {7, 5, 17, 15}, {10, 10, 10, 10}};
    const std::vector<Shape> small = {{},       {1},      {5},      {3, 3},    {2, 520},
                                      {3, 400}, {33, 33}, {37, 20}, {4, 3, 5}, {9, 9, 9}};
    const Shape full = one_of(has_loop ? small : large);
    for (int i = 0; i < 6; ++i) pool_.push_back(source(i < 2 ? full : related_to(full)));
    if (has_loop) {
      add_loop(full);
    } else {
      grow(3 + pick(8));
      fetches = {pool_.back().value, recent().value};
      if (pick(2) == 0) fetches.pop_back();
    }
    if (pick(3) > 0) return;
    Values terms = {reduce_sum(sin(sources_[0]))};
    for (const Value& fetch : fetches) terms.push_back(reduce_sum(sin(fetch)));
    for (const Value& gradient : gradients(add_n(terms), sources_)) {
      if (gradient.has_value()) fetches.push_back(gradient * 1.0);
    }
  }

  Inputs inputs;
  Values fetches;

 private:
  struct Item {
    Value value;
    Shape shape;
  };

  int pick(int64_t count) { return static_cast<int>(bits_() % count); }
  template <class T>
  T one_of(const std::vector<T>& choices) {
    return choices[pick(std::ssize(choices))];
  }
  Item recent() { return pool_[pool_.size() - 1 - pick(pick(3) == 0 ? std::ssize(pool_) : 2)]; }

  Item item(const Value& value) {
    if (next_shape_ == shapes_.size()) shapes_.push_back(value.shape());
    return {value, shapes_[next_shape_++]};
  }

  Value fed(const Shape& shape) {
    const Shape declared = knowledge_ == Knowledge::sizes  ? shape
                           : knowledge_ == Knowledge::rank ? Shape::of_rank(shape.rank())
                                                           : Shape::any();
    return sources_.emplace_back(inputs.add(random_tensor(float64, shape, pick(1000)), declared));
  }

  // What a kernel has made may be overwritten, unlike a feed.
  Item source(const Shape& shape) {
    const Value value = fed(shape);
    return {shape.rank() > 0 && pick(2) == 0 ? reverse(value, {0}) : value, shape};
  }

  Shape related_to(const Shape& full) {
    Shape shape = full.slice(pick(full.rank() + 1));
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (pick(4) == 0) shape[axis] = 1;
    }
    return shape;
  }

  static bool broadcasts_to(const Shape& from, const Shape& to) {
    if (from.rank() > to.rank()) return false;
    for (int back = 1; back <= from.rank(); ++back) {
      if (from.dim(-back) != 1 && from.dim(-back) != to.dim(-back)) return false;
    }
    return true;
  }

  template <class Test>
  Item find(Test suits, const Item& otherwise) {
    std::vector<Item> found;
    std::copy_if(pool_.begin(), pool_.end(), std::back_inserter(found), suits);
    return found.empty() ? otherwise : one_of(found);
  }
  Value partner(const Item& x) {
    const auto suits = [&](const Item& y) {
      return broadcasts_to(y.shape, x.shape) || broadcasts_to(x.shape, y.shape);
    };
    return find(suits, x).value;
  }
  Value alike(const Item& x) {
    return find([&](const Item& y) { return y.shape == x.shape; }, x).value;
  }
  static Tensor sizes(const Shape& shape) {
    Tensor listed = Tensor::zeros(int64, {shape.rank()});
    for (int axis = 0; axis < shape.rank(); ++axis)
      listed.mutable_data<int64_t>()[axis] = shape[axis];
    return listed;
  }

  // A value of the shape of `x`, which is often some other value itself.
  Value replacement(const Item& x) {
    const Item y = recent();
    if (pick(3) == 0) return alike(x);
    if (y.shape == x.shape) return y.value;
    if (broadcasts_to(y.shape, x.shape)) return broadcast_to(y.value, sizes(x.shape));
    return alike(x) * cos(reduce_mean(y.value));
  }

  void grow(int count) {
    while (count-- > 0) {
      const Item x = recent();
      const bool rearranges = x.shape.rank() > 0 && pick(2) == 0;
      const bool uses_steps = step_.has_value() && pick(5) == 0;
      pool_.push_back(item(uses_steps ? by_step(x) : rearranges ? along_axis(x) : elementwise(x)));
    }
  }

  Value elementwise(const Item& x) {
    const Value y = partner(x);
    switch (pick(8)) {
      case 0:
        return tanh(x.value);
      case 1:
        return where(y < 0.123, x.value, y);
      case 2:
        return add_n({x.value, alike(x), x.value});
      case 3:
        return x.value + cast(cast(y > 0.123, pick(2) == 0 ? uint8 : int64), float64);
      case 4:
        return sin(x.value - y);
      case 5:
        return x.value + y;
      default:
        return x.value * sin(y);
    }
  }

  Value along_axis(const Item& x) {
    const int rank = x.shape.rank();
    const int axis = pick(2) == 0 ? rank - 1 : pick(rank);
    const ReduceOptions options = {.keepdims = pick(2) == 0};
    const bool may_grow = x.shape.num_elements() < 20000 && rank < 5;
    const int64_t size = x.shape[axis];
    switch (pick(15)) {
      case 0:
      case 1:
        return sin(reduce_sum(x.value, axis, options));
      case 2:
        return axis > 0 ? reduce_mean(x.value, {pick(axis), axis}, options) : reduce_mean(x.value);
      case 3:
        return reduce_max(x.value, axis, options);
      case 4:
        return pick(2) == 0 ? softmax(x.value) : log_softmax(x.value);
      case 5:
        return may_grow ? concat({alike(x), x.value}, axis) : -x.value;
      case 6: {
        if (size == 1) return squeeze(x.value, {axis});
        const int64_t first = 1 + pick(size - 1);
        const std::vector<Value> parts = split(x.value, {first, size - first}, axis);
        return pick(2) == 0 ? one_of(parts) : concat({parts[1], parts[0]}, axis);
      }
      case 7:
        return may_grow ? expand_dims(x.value, axis + pick(2)) : -x.value;
      case 8:
        return reshape(x.value, {pick(2) == 0 ? x.shape[0] : size, int64_t{-1}});
      case 9: {
        Shape order = x.shape;
        for (int i = 0; i < rank; ++i) order[i] = i;
        std::swap(order[axis], order[pick(rank)]);
        return transpose(x.value, sizes(order));
      }
      case 10:
        if (rank == 1) return subscript(x.value, {Range{size - 1, {}, -1}});
        return pick(2) == 0 ? subscript(x.value, {Range{}, Range{{}, {}, pick(2) == 0 ? -1 : 2}})
                            : subscript(x.value, {Range{}, 0});
      case 11:
        return may_grow ? stack({x.value, alike(x)}, axis + pick(2)) : -x.value;
      case 12:
        if (rank < 2 || x.shape.dim(-2) > 40) return -x.value;
        return sin(matmul(matmul(x.value, alike(x), {.transpose_b = true}), x.value));
      case 13:
        return broadcast_to(reduce_mean(x.value, axis, {.keepdims = true}), shape(x.value));
      default:  // It has no instruction.
        return pick(3) == 0 ? sin(cumsum(x.value, axis)) : reduce_mean(x.value, axis, options);
    }
  }

  Value by_step(const Item& x) {
    switch (pick(depth_ < 2 ? 8 : 4)) {
      case 0:
        return gather(stop_gradient(sequence_), step_) * reduce_mean(x.value);
      case 1:
        return subscript(sequence_, {-1 - step_});
      case 2:
        return elements_.read(step_) + elements_.read(step_ % 2);
      case 3:
        return x.value * cos(cast(step_, float64));
      case 4: {
        const auto body = [&](const Value& i, const Value& y) {
          return std::tuple{i + 1, nested(x, y)};
        };
        const auto goes_on = [&](const Value& i, const Value&) { return i < step_ % 4; };
        return std::get<1>(while_loop(goes_on, body, std::tuple{0, x.value}));
      }
      default: {
        const auto branch = [&] { return nested(x, x.value); };
        const Value is_first = pick(4) > 0 ? step_ % 3 < 1 : reduce_mean(x.value) < 0.0123;
        return cond(is_first, branch, branch);
      }
    }
  }

  // The content of a branch or of an inner loop: from `start` to a value like `x`.
  Value nested(const Item& x, const Value& start) {
    const std::vector<Item> outside = pool_;
    pool_.push_back({start, x.shape});
    ++depth_;
    grow(pick(3));
    --depth_;
    const Value result = ensure_shape(replacement(x), x.value.shape());
    pool_ = outside;
    return result;
  }

  void add_loop(const Shape& full) {
    const int steps = one_of<int>({2, 5, full.num_elements() > 700 ? 34 : 19});
    sequence_ = fed(Shape{steps} + full);
    elements_ = TensorArray(inputs.graph, float64, steps).unstack(sequence_);
    const Item a = pool_[0];
    const Item b = one_of(pool_);
    const Item c = one_of(pool_);
    const bool counts_down = pick(4) == 0;
    const bool hides_count = pick(4) == 0;
    const auto goes_on = [&](const Value& t, const auto&...) {
      if (hides_count) return not_equal(t, counts_down ? -1 : steps);
      return counts_down ? t > -1 : t < steps;
    };
    const auto body = [&](const Value& t, const Value& x, const Value& y, const Value& z,
                          const TensorArray& outputs) {
      step_ = t;
      pool_.insert(pool_.end(), {{z, c.shape}, {y, b.shape}, {x, a.shape}});
      grow(2 + pick(8));
      const auto next = [&](const Item& like) {
        const Value value = replacement(like);
        return ensure_shape(pick(2) == 0 ? tanh(value) : value, like.value.shape());
      };
      return std::tuple{counts_down ? t - 1 : t + 1, next(a), next(b), next(c),
                        outputs.write(t, recent().value)};
    };
    const auto [t, x, y, z, outputs] =
        while_loop(goes_on, body,
                   std::tuple{counts_down ? steps - 1 : 0, a.value, b.value, c.value,
                              TensorArray(inputs.graph, float64, steps)});
    fetches = {x, y, z};
    if (pick(3) > 0) fetches.push_back(outputs.stack());
  }

  std::mt19937 bits_;
  Knowledge knowledge_;
  std::vector<Shape>& shapes_;
  size_t next_shape_ = 0;
  std::vector<Item> pool_;
  Values sources_;
  Value step_, sequence_;
  TensorArray elements_;
  int depth_ = 0;
};

absl::StatusOr<Results> run_with(const Inputs& inputs, const Values& fetches, const Passes& passes,
                                 int threads = 1) {
  return Session(inputs.graph, {.threads = threads, .passes = passes}).run(fetches, inputs.feeds);
}

void check_random_program(int seed, bool has_loop) {
  SCOPED_TRACE(seed);
  std::vector<Shape> shapes;
  const RandomProgram first(seed, has_loop, shapes, Knowledge::sizes);
  const RandomProgram program(seed, has_loop, shapes, static_cast<Knowledge>(seed % 3));
  const auto plain = run_with(program.inputs, program.fetches, Passes::none());
  const auto alone = run_with(program.inputs, program.fetches, {});
  const auto shared = run_with(program.inputs, program.fetches, {}, 2);
  ASSERT_TRUE(plain.ok()) << plain.status();
  ASSERT_TRUE(alone.ok()) << alone.status();
  ASSERT_TRUE(shared.ok()) << shared.status();
  for (size_t i = 0; i < plain->size(); ++i) {
    ASSERT_TRUE(is_near((*alone)[i].tensor(), (*plain)[i].tensor(), 1e-7)) << "fetch " << i;
    ASSERT_TRUE(is_near((*shared)[i].tensor(), (*alone)[i].tensor(), 0)) << "fetch " << i;
  }
}

TEST(Schedules, KeepTheResultsOfRandomChains) {
  for (int seed = 0; seed < 80; ++seed) check_random_program(seed, false);
}

TEST(Schedules, KeepTheResultsOfRandomLoops) {
  for (int seed = 0; seed < 60; ++seed) check_random_program(seed, true);
}

TEST(Schedules, ATileDoesNotOverwriteWhatOtherTilesRead) {
  Inputs inputs;
  const Value vector = cumsum(inputs.add(random_tensor(float64, {200}, 1)));
  const Value matrix = inputs.add(random_tensor(float64, {200, 200}, 2));
  const Values product = {reduce_sum(matrix * vector, 1)};
  EXPECT_TRUE(is_near(run_with(inputs, product, {}).value()[0].tensor(),
                      run_with(inputs, product, Passes::none()).value()[0].tensor()));
}

TEST(Schedules, AValueAndItsBroadcastHaveLogsOfTheirOwn) {
  Inputs inputs;
  const Value first = inputs.add(random_tensor(float32, {2, 2000}, 1));
  const Value rates = inputs.add(random_tensor(float32, {2000}, 2));
  const auto body = [&](const Value& t, const Value& h, const TensorArray& wide,
                        const TensorArray& narrow) {
    const Value row = sin(rates * cast(t, float32));
    return std::tuple{t + 1, tanh(h + row), wide.write(t, broadcast_to(row, {2, 2000})),
                      narrow.write(t, row)};
  };
  const auto [t, last, wide, narrow] =
      while_loop([](const Value& t, const auto&...) { return t < 50; }, body,
                 std::tuple{0, first, TensorArray(inputs.graph, float32, 50),
                            TensorArray(inputs.graph, float32, 50)});
  EXPECT_EQ(run_all({last, wide.stack(), narrow.stack()}, inputs.feeds)[2].tensor().shape(),
            Shape({50, 2000}));
}

// Each part of a shared batch has its own sum for the weight, so the bits show how it was shared.
TEST(Schedules, AGathersGradientSharesItsBatchAsASubscriptsDoes) {
  Inputs inputs;
  const Value x = inputs.add(random_tensor(float32, {40, 33, 48}, 1), {unknown, 33, 48});
  const Value w = inputs.add(random_tensor(float32, {48, 48}, 2), {48, 48}) / 8;
  const auto gradients_with = [&](const auto& read) {
    const auto [t, last] = while_loop([](const Value& t, const Value&) { return t < 40; },
                                      [&](const Value& t, const Value& h) {
                                        return std::tuple{t + 1, tanh(read(t) + matmul(h, w))};
                                      },
                                      std::tuple{0, inputs.graph.zeros({33, 48})});
    const std::vector<Value> grads = gradients(last, {x, w});
    const WarningCapture capture(inputs.graph);
    return Values{grads[0] * 1, grads[1]};
  };
  const Values gathered = gradients_with([&](const Value& t) { return gather(x, t); });
  const Values sliced = gradients_with([&](const Value& t) { return subscript(x, {t}); });
  const Results plain = run_with(inputs, gathered, Passes::none()).value();
  const Results shared = run_with(inputs, gathered, {}, 2).value();
  for (const int i : {0, 1}) EXPECT_TRUE(is_near(shared[i].tensor(), plain[i].tensor(), 1e-4));
  EXPECT_TRUE(is_near(shared[1].tensor(), run_with(inputs, sliced, {}).value()[1].tensor(), 0));
}

TEST(Schedules, AShortLoopOfUnknownLengthTakesLittleMemory) {
  Inputs inputs;
  const Value first = inputs.add(random_tensor(float32, {60000}, 1));
  const auto [t, last, outputs] =
      while_loop([](const Value& t, const auto&...) { return not_equal(t, 2); },
                 [](const Value& t, const Value& h, const TensorArray& outputs) {
                   return std::tuple{t + 1, sin(h), outputs.write(t, h)};
                 },
                 std::tuple{0, first, TensorArray(inputs.graph, float32, 2)});
  const auto results =
      Session(inputs.graph).run({outputs.stack()}, inputs.feeds, {.max_bytes = 2'000'000});
  EXPECT_TRUE(results.ok()) << results.status();
}

// The gradient of two elements that are read in turn, a thousand times.
Value gradient_of_repeated_reads(Inputs& inputs) {
  const Value x = inputs.add(random_tensor(float32, {2, 1000}, 1));
  const TensorArray elements = TensorArray(inputs.graph, float32, 2).unstack(x);
  const auto [t, sum] =
      while_loop([](const Value& t, const Value&) { return t < 1000; },
                 [&](const Value& t, const Value& sum) {
                   return std::tuple{t + 1, sum * 0.99 + reduce_sum(elements.read(t % 2))};
                 },
                 std::tuple{0, reduce_sum(x)});
  return gradients(sum, x)[0];
}

TEST(Schedules, RepeatedReadsKeepNoTermForEachStep) {
  Inputs inputs;
  const Value gradient = gradient_of_repeated_reads(inputs);
  EXPECT_LT(run_with(inputs, {gradient}, {}).value().peak_bytes(), 1'000'000);
}

// A loop may run on the executor or as a schedule, depending on earlier runs.
TEST(Schedules, RepeatedReadsAreSummedInTheExecutorsOrder) {
  Inputs inputs;
  const Value gradient = gradient_of_repeated_reads(inputs);
  const Passes unscheduled = {.scalar_loops = false, .fuse_elementwise = false};
  EXPECT_TRUE(is_near(run_with(inputs, {gradient}, {}).value()[0].tensor(),
                      run_with(inputs, {gradient}, unscheduled).value()[0].tensor(), 0));
}

TEST(Schedules, ASecondWriteEndsAnEndlessLoop) {
  Inputs inputs;
  const auto [t, outputs] =
      while_loop([](const Value& t, const TensorArray&) { return t >= 0; },
                 [](const Value& t, const TensorArray& outputs) {
                   return std::tuple{t * 2, outputs.write(t, 1.0F)};
                 },
                 std::tuple{inputs.add(Tensor(0)),
                            TensorArray(inputs.graph, float32, 0, {.dynamic_size = true})});
  const auto results =
      Session(inputs.graph).run({outputs.stack()}, inputs.feeds, {.max_bytes = 1'000'000});
  EXPECT_TRUE(mentions(results.status().ToString(), {"already been written to"}));
}

TEST(Schedules, AShapeThatChangesWithTheStepIsChecked) {
  Inputs inputs;
  const auto [t, last] =
      while_loop([](const Value& t, const Value&) { return t < 5; },
                 [](const Value& t, const Value& h) {
                   return std::tuple{t + 1, h + reduce_sum(reshape(h, stack({4 + t})))};
                 },
                 std::tuple{0, inputs.add(random_tensor(float32, {4}, 1))});
  EXPECT_TRUE(mentions(run_with(inputs, {last}, {}).status().ToString(), {"Cannot reshape"}));
}

}  // namespace
}  // namespace runnel::testing
