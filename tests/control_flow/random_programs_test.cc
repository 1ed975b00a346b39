// First and second derivatives of random programs of nested loops, conds, gathers and TensorArrays
// match finite differences, with keep_sparse and without.
#include <random>

#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

constexpr int kRows = 4;
constexpr int kWidth = 2;

// Builds smooth functions: only integers decide the course of loops and conds.
class Generator {
 public:
  Generator(int seed, const Value& table, const Value& weights, const Value& bias, const Value& ids)
      : bits_(seed), weights_(weights), ids_(ids), scope_{{table}, {bias}, {gather(ids, 0)}} {}

  // A value of shape (kWidth,).
  Value row(int depth) {
    switch (choose(depth == 0 ? 2 : 9)) {
      case 0:
        return pick(scope_.rows);
      case 1:
        return gather_row(depth);
      case 2:
        return reduce_mean(sin(gather(table(depth), reshape(ids_, {2, -1}))), {0, 1});
      case 3: {
        const Value first = row(depth - 1);
        return first * row(depth - 1);
      }
      case 4:
        return branch([&] { return row(depth - 1); });
      case 5: {
        const TensorArray array = TensorArray(graph(), float64, kRows).unstack(table(depth - 1));
        return array.read(index());
      }
      case 6:
        return gather(collecting_loop(depth - 1), 1);
      default:
        return loop(&Scope::rows, [&] {
          const Value read = gather_row(depth - 1);
          return tanh(read + row(depth - 1));
        });
    }
  }

 private:
  // The values that may be used here.
  struct Scope {
    std::vector<Value> tables, rows, integers;
  };

  Graph& graph() const { return ids_.graph(); }
  int choose(size_t count) { return static_cast<int>(bits_() % count); }
  Value pick(const std::vector<Value>& values) { return values[choose(values.size())]; }
  Value index() {
    const Value integer = pick(scope_.integers);
    return (integer + choose(kRows)) % kRows;
  }
  Value gather_row(int depth) {
    const Value whole = table(depth);
    return gather(whole, index());
  }

  // A value of shape (kRows, kWidth), which later code may use again.
  Value table(int depth) {
    if (depth == 0) return pick(scope_.tables);
    Value made = derived(table(depth - 1), depth - 1);
    scope_.tables.push_back(made);
    return made;
  }

  Value derived(const Value& x, int depth) {
    switch (choose(12)) {
      case 0:
        return tanh(x);
      case 1:
        return matmul(x, weights_);
      case 2:
        return x + row(depth);
      case 3:
        return x * table(depth);
      case 4:
        return softmax(x);
      case 5:
        return x * reduce_sum(x, 1, {.keepdims = true});
      case 6:
        return reshape(transpose(expand_dims(x, 1), {0, 2, 1}), {-1, kWidth});
      case 7:
        return cumsum(x, 0) * 0.5;
      case 8:
        return branch([&] { return derived(x, depth); });
      case 9:
        return loop(&Scope::tables, [&] {
          const Value carried = scope_.tables.back();
          return ensure_shape(sin(carried + x) * gather_row(depth), carried.shape());
        });
      case 10:
        return collecting_loop(depth);
      default:
        return pick(scope_.tables);
    }
  }

  // What `build` makes is out of sight afterwards.
  template <class Build>
  Value inside(const Build& build) {
    const Scope outer = scope_;
    Value result = build();
    scope_ = outer;
    return result;
  }

  Value branch(const std::function<Value()>& build) {
    const auto side = [&] { return inside(build); };
    return cond(index() < 2, side, side);
  }

  // Up to three steps, and sometimes none. The variable starts as one of `kind`, and joins them.
  Value loop(std::vector<Value> Scope::*kind, const std::function<Value()>& next) {
    const Value steps = index();
    const Value first = pick(scope_.*kind);
    const auto body = [&](const Value& i, const Value& carried) {
      return std::tuple{i + 1, inside([&] {
                          scope_.integers.push_back(i);
                          (scope_.*kind).push_back(carried);
                          return ensure_shape(next() + carried * 0.5, first.shape());
                        })};
    };
    const auto goes_on = [&](const Value& i, const Value&) { return i < steps; };
    return std::get<1>(while_loop(goes_on, body, std::tuple{0, first}));
  }

  // A table that is written row by row.
  Value collecting_loop(int depth) {
    const auto body = [&](const Value& i, const TensorArray& rows) {
      return std::tuple{i + 1, rows.write(i, inside([&] {
                                            scope_.integers.push_back(i);
                                            return row(depth);
                                          }))};
    };
    const auto goes_on = [](const Value& i, const TensorArray&) { return i < kRows; };
    const TensorArray empty(graph(), float64, kRows);
    return std::get<1>(while_loop(goes_on, body, std::tuple{0, empty})).stack();
  }

  std::mt19937 bits_;
  Value weights_;
  Value ids_;
  Scope scope_;
};

// The first feeds are those of `xs`. Returns a weighted sum of the gradients that it checked.
Value check(Session& session, const Value& y, const Values& xs, const std::vector<Feed>& feeds,
            GradientOptions options, int& sparse_count) {
  constexpr double kStep = 1e-5;
  const std::vector<Value> grads = gradients(y, xs, {}, options);
  Value sum = y * 0;
  Values dense;
  for (size_t k = 0; k < xs.size(); ++k) {
    sparse_count += grads[k].is_slices();
    dense.push_back(grads[k] ? densify(grads[k]) : zeros_like(xs[k]));
    const Shape shape = feeds[k].data.tensor().shape();
    sum = sum + reduce_sum(dense[k] * random_tensor(float64, shape, static_cast<int>(k)));
  }
  const Results computed = session.run(dense, feeds).value();
  for (size_t k = 0; k < xs.size(); ++k) {
    const Tensor& point = feeds[k].data.tensor();
    Tensor numeric = Tensor::zeros(float64, point.shape());
    for (int64_t i = 0; i < point.size(); ++i) {
      const auto moved_by = [&](double step) {
        Tensor moved = point.clone();
        moved.mutable_values<double>()[i] += step;
        std::vector<Feed> changed = feeds;
        changed[k].data = moved;
        return session.run(y, changed).value()[0].scalar<double>();
      };
      numeric.mutable_values<double>()[i] = (moved_by(kStep) - moved_by(-kStep)) / (2 * kStep);
    }
    EXPECT_TRUE(is_near(computed[k].tensor(), numeric, 1e-5)) << "by " << xs[k];
  }
  return sum;
}

TEST(RandomPrograms, DerivativesMatchFiniteDifferences) {
  int sparse_counts[2] = {0, 0};
  for (int seed = 0; seed < 150; ++seed) {
    for (const bool keep_sparse : {false, true}) {
      SCOPED_TRACE(to_string("seed ", seed, keep_sparse ? " with" : " without", " keep_sparse"));
      Inputs in;
      in.graph.on_warning(ignore_warning);
      const Values xs = {
          in.add(random_tensor(float64, {kRows, kWidth}, seed),
                 {seed % 2 ? unknown : kRows, kWidth}),
          in.add(random_tensor(float64, {kWidth, kWidth}, seed + 1), {kWidth, kWidth}),
          in.add(random_tensor(float64, {kWidth}, seed + 2), {kWidth})};
      const Value ids = in.add(std::vector{seed % kRows, 3, 1, 3});
      Generator generator(seed, xs[0], xs[1], xs[2], ids);
      const Value first = generator.row(3);
      Value y = reduce_sum(sin(first + generator.row(2)));
      Session session(in.graph, {.threads = 1, .passes = seed % 3 ? Passes() : Passes::none()});
      for (const int order : {1, 2}) {
        SCOPED_TRACE(to_string("order ", order));
        y = check(session, y, xs, in.feeds, {.keep_sparse = keep_sparse},
                  sparse_counts[keep_sparse]);
      }
    }
  }
  // The programs do reach the option.
  EXPECT_GT(sparse_counts[1], sparse_counts[0] + 10);
}

}  // namespace
}  // namespace runnel::testing
