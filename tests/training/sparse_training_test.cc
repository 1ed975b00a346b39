#include <cmath>
#include <set>

#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

class SparseTraining : public ::testing::Test, public Inputs {
 protected:
  Value slices(const std::vector<int>& ids, const std::vector<float>& values) {
    return indexed_slices(graph.constant(ids), graph.constant(values), graph.constant({4}));
  }
};

TEST_F(SparseTraining, MapSlicesSumsRepeatedRowsFirst) {
  const auto squared = [](const Value& x) { return square(x); };
  const Value mapped = map_slices(squared, slices({2, 0, 2}, {1, 5, 2}));
  EXPECT_TRUE(mapped.is_slices());
  EXPECT_TRUE(is_near(run(mapped), std::vector{25.F, 0.F, 9.F, 0.F}));
  EXPECT_TRUE(is_near(run(map_slices(squared, graph.constant(3.0))), 9.F));
  EXPECT_TRUE(throws([&] { map_slices([](const Value& x) { return reduce_sum(x); }, mapped); },
                     {"must keep the shape"}));
}

TEST_F(SparseTraining, ShardsHoldOneTable) {
  const Tensor table = random_tensor(float64, {7, 2}, 1);
  const Tensor ids(std::vector{6, 0, 3, 3, 2, 5, 1, 4}, {2, 4});
  using Rows = std::vector<std::vector<int>>;
  for (const auto& way : {std::pair(PartitionStrategy::mod, Rows{{0, 3, 6}, {1, 4}, {2, 5}}),
                          {PartitionStrategy::div, Rows{{0, 1, 2}, {3, 4}, {5, 6}}}}) {
    const auto shards_of = [&](const Value& whole) {
      Values shards;
      for (const std::vector<int>& rows : way.second) {
        shards.push_back(gather(ensure_shape(whole, {7, 2}), rows));
      }
      return shards;
    };
    const Values shards = shards_of(graph.constant(table));
    const Value found = embedding_lookup(shards, add(ids), way.first);
    EXPECT_EQ(run(found, feeds), run(gather(graph.constant(table), ids)));
    EXPECT_TRUE(gradients(found, shards)[1].is_slices());
    EXPECT_TRUE(gradients_match(
        [&](const std::vector<Value>& in) {
          return embedding_lookup(shards_of(in[0]), ids, way.first);
        },
        {table}));
    EXPECT_TRUE(run_fails(embedding_lookup(shards, add(7), way.first), feeds, {"7", "[0, 7)"}));
    EXPECT_TRUE(throws(
        [&] {
          embedding_lookup({shards[1], shards[0]}, ids, way.first);
        },
        {"shard 0 of 2"}));
  }
}

TEST_F(SparseTraining, SamplersDrawAsOftenAsTheyExpect) {
  constexpr int kDraws = 40'000;
  const Value labels = graph.constant({{0, 1, 2, 3}});
  const SamplerOptions repeating = {.unique = false};
  const double log5 = std::log(5);
  const std::pair<Candidates, std::vector<double>> cases[] = {
      {uniform_candidate_sampler(labels, kDraws, 4, repeating), {0.25, 0.25, 0.25, 0.25}},
      {log_uniform_candidate_sampler(labels, kDraws, 4, repeating),
       {std::log(2) / log5, std::log(1.5) / log5, std::log(4 / 3.0) / log5, std::log(1.25) / log5}},
      {fixed_unigram_candidate_sampler(labels, kDraws, {1, 0, 9, 16}, 0.5, repeating),
       {0.125, 0, 0.375, 0.5}}};
  for (const auto& [drawn, chances] : cases) {
    const Results results = run_all(
        {drawn.sampled_candidates, drawn.true_expected_count, drawn.sampled_expected_count});
    const std::vector<int64_t> classes = results[0].tensor().to_vector<int64_t>();
    for (int c = 0; c < 4; ++c) {
      EXPECT_NEAR(std::count(classes.begin(), classes.end(), c), kDraws * chances[c], 400);
      EXPECT_NEAR(results[1].values<float>()[c], kDraws * chances[c], 0.01);
    }
    EXPECT_EQ(results[2].values<float>()[0], results[1].values<float>()[classes[0]]);
  }
}

TEST_F(SparseTraining, SamplersKeepClassesDistinctOrSayWhyNot) {
  const Value labels = add(Tensor(std::vector{5}, {1, 1}), {unknown, 1});
  const Tensor drawn = run(log_uniform_candidate_sampler(labels, 6, 6).sampled_candidates, feeds);
  EXPECT_EQ(std::set(drawn.values<int64_t>().begin(), drawn.values<int64_t>().end()),
            (std::set<int64_t>{0, 1, 2, 3, 4, 5}));
  EXPECT_TRUE(throws([&] { uniform_candidate_sampler(labels, 7, 6); }, {"7 distinct classes"}));
  EXPECT_TRUE(throws([&] { uniform_candidate_sampler(graph.constant({1}), 1, 6); }, {"num_true"}));
  EXPECT_TRUE(throws([&] { fixed_unigram_candidate_sampler(labels, 1, {1, -1}); }, {"Unigram 1"}));
  EXPECT_TRUE(
      run_fails(uniform_candidate_sampler(labels, 1, 5).sampled_candidates, feeds, {"[0, 5)"}));
}

TEST(SampledLosses, FollowTheirFormulas) {
  const Tensor weights = random_tensor(float64, {5, 1}, 1), biases = random_tensor(float64, {5}, 2);
  const Tensor inputs(std::vector{0.7}, {1, 1});
  const auto logit = [&](int c, double count) {
    return 0.7 * weights.values<double>()[c] + biases.values<double>()[c] - std::log(count);
  };
  const double own = logit(3, 0.5), other = logit(1, 0.25);
  const auto softplus = [](double x) { return std::log1p(std::exp(x)); };
  // The label, 3, is also drawn, which only the softmax leaves out.
  const std::pair<decltype(&nce_loss), double> cases[] = {
      {nce_loss, softplus(-own) + softplus(other) + softplus(own)},
      {sampled_softmax_loss, softplus(other - own)}};
  for (const auto& one : cases) {
    const auto loss = [&](const std::vector<Value>& in) {
      Graph& graph = in[0].graph();
      const Candidates drawn = {graph.constant({1, 3}), graph.constant(0.5),
                                graph.constant({0.25, 0.5})};
      return one.first(in[0], in[1], Tensor(std::vector{3}, {1, 1}), ensure_shape(in[2], {1, 1}), 2,
                       5, {.sampled_values = drawn});
    };
    Inputs in;
    const std::vector<Value> values = {in.add(weights), in.add(biases), in.add(inputs)};
    EXPECT_TRUE(is_near(run(loss(values), in.feeds), std::vector{one.second}));
    const std::vector<Value> grads = gradients(loss(values), values);
    EXPECT_TRUE(grads[0].is_slices() && grads[1].is_slices());
    EXPECT_TRUE(gradients_match(loss, {weights, biases, inputs}, 1));
  }
}

TEST_F(SparseTraining, AnAccumulatorGivesTheMeanAndEmpties) {
  const Variable v = graph.variable("v", std::vector{1.F, 2.F, 3.F, 4.F});
  const Value ids = graph.placeholder("ids", int32, {unknown});
  const Value grad = gradients(reduce_sum(square(gather(v, ids))), v)[0];
  const GradientAccumulator sparse("sparse", grad), dense("dense", densify(grad));
  Session session(graph);
  session.run(global_variables_initializer(graph)).value();
  for (int round = 0; round < 2; ++round) {
    for (const std::vector<int>& batch : {std::vector{3, 3}, {0, 3}}) {
      session.run({sparse.accumulate(), dense.accumulate()}, {{ids, batch}}).value();
    }
    const Results means = session.run({sparse.take_mean(), dense.take_mean()}).value();
    EXPECT_EQ(means[0].slices().indices(), Tensor(std::vector<int64_t>{3, 0}));
    EXPECT_TRUE(is_near(means[0].slices().values(), std::vector{12.F, 1.F}));
    EXPECT_TRUE(is_near(means[1].tensor(), std::vector{1.F, 0.F, 0.F, 12.F}));
  }
  EXPECT_EQ(session.run(sparse.take_mean()).value()[0].slices().indices().size(), 0);
}

TEST_F(SparseTraining, RatesDecay) {
  const Value steps = graph.constant({0, 15, 20, 40});
  EXPECT_TRUE(is_near(run(exponential_decay(2.0, steps, 10, 0.25)),
                      std::vector{2.F, 0.25F, 0.125F, 0.0078125F}));
  EXPECT_TRUE(is_near(run(exponential_decay(2.0, steps, 10, 0.25, /*staircase=*/true)),
                      std::vector{2.F, 0.5F, 0.125F, 0.0078125F}));
  EXPECT_TRUE(is_near(run(cosine_decay(2.0, steps, 30, 0.2)), std::vector{2.F, 1.2F, 0.8F, 0.4F}));
  EXPECT_TRUE(throws([&] { cosine_decay(1.0, steps, 0); }, {"decay_steps"}));
}

TEST(Minimize, ClipsSummedRows) {
  // The gradients are (0, 3, 4) as three slices, and 12.
  const std::pair<MinimizeOptions, std::vector<float>> cases[] = {
      {{.clip_value = 3.5}, {0, -3, -3.5, -3.5}},
      {{.clip_norm = 10}, {0, -3, -4, -10}},
      {{.clip_norm = 1}, {0, -0.6, -0.8, -1}},
      {{.global_clip_norm = 6.5}, {0, -1.5, -2, -6}}};
  for (const auto& [options, expected] : cases) {
    Graph graph;
    const Variable v = graph.variable("v", {3}, zeros_initializer());
    const Variable w = graph.variable("w", {1}, zeros_initializer());
    const Value loss = reduce_sum(gather(v, {2, 1, 2}) * std::vector{2.F, 3.F, 2.F}) + w * 12;
    const Value step = GradientDescentOptimizer(1).minimize(loss, options);
    EXPECT_TRUE(is_near(run_all({step, concat({v, w}, 0)})[1].tensor(), expected));
    EXPECT_TRUE(throws([&] { AdamOptimizer().minimize(loss, {.clip_norm = 0}); }, {"positive"}));
  }
}

}  // namespace
}  // namespace runnel::testing
