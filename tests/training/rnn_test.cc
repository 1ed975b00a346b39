#include <cmath>
#include <map>

#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

// Plain arithmetic on one item of a batch, for the cells' references.
using Row = std::vector<double>;
using Rows = std::vector<Row>;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

Row joined(Row a, const Row& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// The variables of one scope.
struct Weights {
  Weights in(const std::string& inner) const { return {all, scope + inner + '/'}; }
  Row operator[](const std::string& name) const { return all.at(scope + name).to_vector<double>(); }

  Row times(const Row& x, const std::string& kernel, const std::string& bias = "") const {
    const Row matrix = (*this)[kernel];
    Row y = bias.empty() ? Row(matrix.size() / x.size()) : (*this)[bias];
    for (size_t i = 0; i < matrix.size(); ++i) y[i % y.size()] += x.at(i / y.size()) * matrix[i];
    return y;
  }
  Row linear(const Row& x, const Row& h) const { return times(joined(x, h), "kernel", "bias"); }

  const std::map<std::string, Tensor>& all;
  std::string scope;
};

// Gives the output, and updates the state.
using Reference = std::function<Row(const Weights&, const Row& x, std::span<Row> state)>;

Row basic_step(const Weights& w, const Row& x, std::span<Row> state) {
  state[0] = w.in("basic_rnn_cell").linear(x, state[0]);
  for (double& h : state[0]) h = std::tanh(h);
  return state[0];
}

Row gru_step(const Weights& w, const Row& x, std::span<Row> state) {
  Row &h = state[0], reset = h;
  const Row gates = w.in("gru_cell/gates").linear(x, h);
  for (size_t i = 0; i < h.size(); ++i) reset[i] *= logistic(gates[i]);
  const Row candidate = w.in("gru_cell/candidate").linear(x, reset);
  for (size_t i = 0; i < h.size(); ++i) {
    h[i] = std::lerp(std::tanh(candidate[i]), h[i], logistic(gates[h.size() + i]));
  }
  return h;
}

Reference lstm_step(const LSTMOptions& options = {}) {
  return [=](const Weights& outer, const Row& x, std::span<Row> state) {
    const Weights w = outer.in("lstm_cell");
    const Row z = w.linear(x, state[1]);
    const size_t n = state[0].size();
    const double limit = options.cell_clip.value_or(INFINITY);
    Row h(n);
    for (size_t i = 0; i < n; ++i) {
      double& c = state[0][i];
      const auto peep = [&](const char* name) {
        return options.use_peepholes ? w[name][i] * c : 0;
      };
      c = std::clamp(logistic(z[2 * n + i] + options.forget_bias + peep("w_f_diag")) * c +
                         logistic(z[i] + peep("w_i_diag")) * std::tanh(z[n + i]),
                     -limit, limit);
      h[i] = logistic(z[3 * n + i] + peep("w_o_diag")) * std::tanh(c);
    }
    if (options.num_proj) {
      h = w.times(h, "projection/kernel");
      for (double& y : h) y = std::clamp(y, -*options.proj_clip, *options.proj_clip);
    }
    return state[1] = h;
  };
}

// Its output and its state differ, and both use one weight.
class SwishCell : public RNNCell {
 public:
  explicit SwishCell(int64_t units = 4) : units_(units) {}
  std::vector<int64_t> state_size() const override { return {units_}; }
  int64_t output_size() const override { return units_; }

  int builds = 0;

 protected:
  void build(const Shape& input_shape) override {
    ++builds;
    weight_ = add_variable("weight", {input_shape[1], units_}, glorot_normal());
    bias_ = add_variable("bias", {units_});
  }
  Step call(const Value& x, const State& state) override {
    return {tanh(matmul(x + state[0], weight_) + bias_),
            {swish(matmul(state[0], weight_) + bias_)}};
  }

 private:
  int64_t units_;
  Variable weight_, bias_;
};

Row swish_step(const Weights& w, const Row& x, std::span<Row> state) {
  Row sum = x;
  for (size_t i = 0; i < x.size(); ++i) sum[i] += state[0][i];
  Row y = w.in("cell").times(sum, "weight", "bias");
  for (double& h : y) h = std::tanh(h);
  state[0] = w.in("cell").times(state[0], "weight", "bias");
  for (double& s : state[0]) s *= logistic(s);
  return y;
}

// Three sequences of five steps, of four features.
class Rnn : public ::testing::Test {
 protected:
  static constexpr int kBatch = 3, kTime = 5;

  Value lengths(const std::vector<int>& given) {
    lengths_ = given;
    return in.add(given);
  }

  // Checks a batch-major result against the reference, and its gradients by finite differences.
  void check(const RNNResult& result, const std::string& scope, const Reference& reference,
             bool backwards = false) {
    for (const SessionOptions options : {SessionOptions{.passes = Passes::none()}, {}}) {
      Session session(in.graph, options);
      std::map<std::string, Tensor> all;
      for (const Variable& v : in.graph.variables()) {
        const Tensor value = random_tensor(float64, v.shape(), std::ssize(all), -0.6, 0.6);
        all[v.name()] = session.run(assign(v, value)).value()[0].tensor();
      }
      Values fetches = result.state;
      fetches.push_back(result.outputs);
      const Results got = session.run(fetches, in.feeds).value();
      for (int item = 0; item < kBatch; ++item)
        check_item(got, item, {all, scope}, reference, backwards);

      Values sources = in.graph.variables();
      sources.push_back(x);
      const Value y = concat({reshape(result.outputs, {kBatch, -1}), concat(result.state, 1)}, 1);
      const GradientCheck gradient = check_gradients(session, y, sources, in.feeds).value();
      EXPECT_LT(gradient.error, 1e-6) << gradient;
    }
    EXPECT_TRUE(warnings_.warnings().empty());
  }

  Inputs in;
  const Tensor data = random_tensor(float64, {kBatch, kTime, 4}, 100);
  const Value x = in.add(data, {unknown, unknown, 4});

 private:
  void check_item(const Results& got, int item, const Weights& weights, const Reference& reference,
                  bool backwards) const {
    const Tensor outputs = got[got.size() - 1].tensor().row(item);
    Rows state, expected(kTime, Row(outputs.dim(1)));
    for (size_t i = 0; i + 1 < got.size(); ++i) state.emplace_back(got[i].tensor().dim(1));
    const int length = std::clamp(lengths_[item], 0, kTime);
    for (int step = 0; step < length; ++step) {
      const int t = backwards ? length - 1 - step : step;
      expected[t] = reference(weights, data.row(item).row(t).to_vector<double>(), state);
    }
    ASSERT_EQ(outputs.dim(0), kTime);
    for (int t = 0; t < kTime; ++t) EXPECT_TRUE(is_near(outputs.row(t), expected[t], 1e-12));
    for (size_t i = 0; i < state.size(); ++i) {
      EXPECT_TRUE(is_near(got[i].tensor().row(item), state[i], 1e-12));
    }
  }

  std::vector<int> lengths_ = {kTime, kTime, kTime};
  WarningCapture warnings_{in.graph};
};

TEST_F(Rnn, Basic) {
  BasicRNNCell cell(6);
  check(dynamic_rnn(cell, x), "rnn/", basic_step);
}

TEST_F(Rnn, GruKeepsItsStatePastEachLength) {
  GRUCell cell(5);
  check(dynamic_rnn(cell, x, {.sequence_length = lengths({5, 2, 0})}), "rnn/", gru_step);
}

TEST_F(Rnn, EveryItemMayEndEarly) {
  BasicRNNCell cell(2);
  check(dynamic_rnn(cell, x, {.sequence_length = lengths({2, 3, 1})}), "rnn/", basic_step);
}

TEST_F(Rnn, EveryItemMayBeEmpty) {
  BasicRNNCell cell(2);
  check(dynamic_rnn(cell, x, {.sequence_length = lengths({0, 0, 0})}), "rnn/", basic_step);
}

TEST_F(Rnn, LstmTimeMajor) {
  LSTMCell cell(4);
  RNNResult result =
      dynamic_rnn(cell, transpose(x, {1, 0, 2}),
                  {.sequence_length = lengths({9, 2, 0}), .time_major = true, .scope = "a"});
  result.outputs = transpose(result.outputs, {1, 0, 2});
  check(result, "a/", lstm_step());
}

TEST_F(Rnn, LstmWithPeepholesClippingAndAProjection) {
  const LSTMOptions options = {
      .forget_bias = 0.5, .use_peepholes = true, .cell_clip = 0.4, .num_proj = 3, .proj_clip = 0.2};
  LSTMCell cell(5, options);
  check(dynamic_rnn(cell, x, {.sequence_length = lengths({5, 2, 0})}), "rnn/", lstm_step(options));
}

TEST_F(Rnn, StackedAndWrapped) {
  MultiRNNCell cell({std::make_shared<DropoutWrapper>(std::make_shared<LSTMCell>(3),
                                                      DropoutOptions{.output_rate = 0}),
                     std::make_shared<ResidualWrapper>(std::make_shared<GRUCell>(3))});
  check(dynamic_rnn(cell, x, {.sequence_length = lengths({5, 2, 0})}), "rnn/multi_rnn_cell/",
        [](const Weights& w, const Row& input, std::span<Row> state) {
          const Row below = lstm_step()(w.in("cell_0"), input, state.first(2));
          Row y = gru_step(w.in("cell_1"), below, state.last(1));
          for (size_t i = 0; i < y.size(); ++i) y[i] += below[i];
          return y;
        });
}

TEST_F(Rnn, TheBackwardPassStartsAtEachItemsOwnEnd) {
  LSTMCell fw(3), bw(2);
  const auto [forward, backward] = bidirectional_dynamic_rnn(
      fw, bw, x, {.sequence_length = lengths({5, 1, 3}), .swap_memory = true});
  check(forward, "bidirectional_rnn/fw/", lstm_step());
  check(backward, "bidirectional_rnn/bw/", lstm_step(), true);
  EXPECT_FALSE(gradients(forward.outputs, in.graph.variables().back())[0]);
}

TEST_F(Rnn, AUsersCellInBothDirections) {
  SwishCell fw, bw;
  const auto [forward, backward] = bidirectional_dynamic_rnn(fw, bw, x);
  check(forward, "bidirectional_rnn/fw/", swish_step);
  check(backward, "bidirectional_rnn/bw/", swish_step, true);
}

TEST_F(Rnn, AStateCarriesOnWhereAnotherRunStopped) {
  LSTMCell cell(3);
  const RNNResult whole = dynamic_rnn(cell, x);
  const RNNResult head = dynamic_rnn(cell, subscript(x, {Range{}, Range{0, 2}}));
  const RNNResult tail =
      dynamic_rnn(cell, subscript(x, {Range{}, Range{2}}), {.initial_state = head.state});
  const RNNCell::Step first =
      cell(subscript(x, {Range{}, 0}), cell.zero_state(in.graph, kBatch, float64));
  EXPECT_EQ(in.graph.variables().size(), 2);
  const Results got = run_all({whole.outputs, concat({head.outputs, tail.outputs}, 1),
                               subscript(whole.outputs, {Range{}, 0}), first.output},
                              in.feeds);
  EXPECT_TRUE(is_near(got[0].tensor(), got[1].tensor(), 1e-12));
  EXPECT_TRUE(is_near(got[2].tensor(), got[3].tensor(), 1e-12));
}

TEST_F(Rnn, NoStepsOrNoItems) {
  GRUCell cell(2);
  for (const Shape& shape : {Shape{3, 0, 4}, Shape{0, 5, 4}}) {
    const RNNResult result = dynamic_rnn(cell, x);
    const Results got = run_all({result.outputs, result.state[0], gradients(result.outputs, x)[0]},
                                {{x, Tensor::zeros(float64, shape)}});
    EXPECT_EQ(got[0].tensor().shape(), (Shape{shape[0], shape[1], 2}));
    EXPECT_EQ(got[1].tensor(), Tensor::zeros(float64, {shape[0], 2}));
    EXPECT_EQ(got[2].tensor().shape(), shape);
  }
}

TEST_F(Rnn, BiasesStartAsInTensorFlow) {
  MultiRNNCell cell({std::make_shared<GRUCell>(1), std::make_shared<LSTMCell>(1)});
  dynamic_rnn(cell, x);
  const Results got = run_all(in.graph.variables());
  EXPECT_EQ(got[1].tensor(), Tensor({1.0, 1.0}));
  EXPECT_EQ(got[3].tensor(), Tensor::zeros(float64, {1}));
  EXPECT_EQ(got[5].tensor(), Tensor::zeros(float64, {4}));
}

TEST_F(Rnn, MistakesAreNamed) {
  LSTMCell cell(2), twin(2);
  EXPECT_TRUE(throws(
      [&] {
        dynamic_rnn(cell, in.graph.zeros({2, 4}));
      },
      {"rank 3", "(2, 4)", "rnn_test.cc"}));
  EXPECT_TRUE(
      throws([&] { dynamic_rnn(cell, in.add(data)); }, {"number of features", "lstm_cell"}));
  EXPECT_TRUE(throws([&] { dynamic_rnn(cell, x, {.sequence_length = x}); }, {"sequence_length"}));
  const Value wide = in.graph.zeros({3, 7}, float64);
  EXPECT_TRUE(
      throws([&] { dynamic_rnn(cell, x, {.initial_state = {wide}}); }, {"has 2 parts", "has 1"}));
  EXPECT_TRUE(throws(
      [&] {
        dynamic_rnn(cell, x, {.initial_state = {wide, wide}});
      },
      {"(None, 2)", "(3, 7)"}));
  const Value too_few = lengths({2});
  const Value one_length = dynamic_rnn(cell, x, {.sequence_length = too_few}).outputs;
  EXPECT_TRUE(run_fails(one_length, in.feeds, {"sequence_length", "rnn_test.cc"}));
  EXPECT_TRUE(throws([&] { dynamic_rnn(twin, x); }, {"rnn/lstm_cell/kernel already exists"}));
  Graph other;
  EXPECT_TRUE(throws([&] { dynamic_rnn(cell, other.zeros({1, 1, 4})); }, {"another Graph"}));
  EXPECT_TRUE(throws([] { GRUCell(0); }, {"positive"}));
  EXPECT_TRUE(throws([] { MultiRNNCell({nullptr}); }, {"null"}));
}

TEST(CustomCell, AVariableFromAValueInsideTheLoopIsRefused) {
  struct Trapped : SwishCell {
    void build(const Shape& /*input_shape*/) override {
      graph().variable("weight", random_normal(graph(), {4, 4}));
    }
  } cell;
  Graph graph;
  EXPECT_TRUE(throws(
      [&] {
        dynamic_rnn(cell, graph.zeros({3, 20, 4}));
      },
      {"Initializer for variable rnn/cell/weight is from inside a control-flow "
       "construct, such as a loop or conditional. When creating a variable inside a "
       "loop or conditional, use a lambda as the initializer.",
       "rnn_test.cc"}));
  SwishCell fixed;
  EXPECT_EQ(run(dynamic_rnn(fixed, graph.zeros({3, 20, 4})).outputs).shape(), (Shape{3, 20, 4}));
}

TEST(CustomCell, RandomInitializersAreLiftedAndRunOnce) {
  Graph graph;
  const VariableScope scope(graph, "encoder");
  SwishCell fw(100), bw(100);
  const auto [forward, backward] =
      bidirectional_dynamic_rnn(fw, bw, graph.constant(random_tensor(float32, {3, 20, 100}, 1)));
  const Value outputs = concat({forward.outputs, backward.outputs}, 2);
  EXPECT_EQ(outputs.shape(), (Shape{3, 20, 200}));
  EXPECT_EQ(fw.builds, 1);
  ASSERT_EQ(graph.variables().size(), 4);
  EXPECT_EQ(graph.variables()[2].name(), "encoder/bidirectional_rnn/bw/cell/weight");

  Session session(graph);
  session.run(global_variables_initializer(graph)).value();
  EXPECT_TRUE(session.run(outputs).value()[0].tensor() == session.run(outputs).value()[0].tensor());
}

TEST(Functional, FoldsAndScansGoInOrder) {
  Inputs in;
  const Value digits = in.add({1, 2, 3}), nine = in.graph.constant(9);
  const Value none = in.add(Tensor::zeros(int32, {0}));
  const auto append = [](const Value& number, const Value& digit) { return number * 10 + digit; };
  EXPECT_EQ(run(foldl(append, digits), in.feeds), Tensor(123));
  EXPECT_EQ(run(foldr(append, digits, nine), in.feeds), Tensor(9321));
  EXPECT_EQ(run(scan(append, digits, {.initial = nine}), in.feeds), Tensor({91, 912, 9123}));
  EXPECT_EQ(run(scan(append, digits, {.reverse = true}), in.feeds), Tensor({321, 32, 3}));
  EXPECT_EQ(run(map_fn([](const Value& x) { return x > 1; }, digits, boolean), in.feeds),
            Tensor({false, true, true}));

  EXPECT_EQ(run(foldl(append, none, nine), in.feeds), Tensor(9));
  EXPECT_EQ(run(scan(append, none, {.initial = nine}), in.feeds).shape(), Shape{0});
  EXPECT_EQ(run(map_fn(
                    [](const Value& x) {
                      return stack({x, x});
                    },
                    none),
                in.feeds)
                .shape(),
            (Shape{0, 2}));
  EXPECT_TRUE(run_fails(foldl(append, none), in.feeds, {"rnn_test.cc"}));
  EXPECT_TRUE(throws([&] { scan(append, nine); }, {"scan", "rank 1"}));
  EXPECT_EQ(scan(append, in.graph.zeros({4, 2})).shape(), (Shape{4, 2}));
}

TEST(Functional, Gradients) {
  using Arguments = std::vector<Value>;
  const auto step = [](const Value& a, const Value& x) { return tanh(a * x + 1); };
  const std::vector<Tensor> inputs = {random_tensor(float64, {4, 2}, 1),
                                      random_tensor(float64, {2}, 2)};
  EXPECT_TRUE(
      gradients_match([&](const Arguments& x) { return foldl(step, x[0]) * x[1]; }, inputs));
  EXPECT_TRUE(gradients_match([&](const Arguments& x) { return foldr(step, x[0], x[1]); }, inputs));
  EXPECT_TRUE(gradients_match(
      [&](const Arguments& x) { return scan(step, x[0], {.reverse = true}) * x[1]; }, inputs));
  EXPECT_TRUE(gradients_match(
      [](const Arguments& x) {
        return map_fn([&](const Value& row) { return row * reduce_sum(row * x[1]); }, x[0]);
      },
      inputs));
}

}  // namespace
}  // namespace runnel::testing
