// With RUNNEL_KEEP_MODELS=FOLDER, each round trip also leaves its model, inputs and results there,
// for tests/tensorflow/saved_model_check.py to run in TensorFlow.
#include "runnel/io/save_model.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "runnel/io/checkpoint.h"
#include "runnel/io/features.h"
#include "runnel/io/files.h"
#include "runnel/io/saver.h"
#include "runnel/ops/support/add_op.h"
#include "runnel/runnel.h"
#include "tests/io/racing.h"
#include "tests/scratch.h"

namespace runnel::testing {
namespace {

using absl::StatusCode;
using internal::or_throw;
using NamedData = std::map<std::string, Data>;

// In the order of TensorFlow's components.
std::vector<Tensor> parts_of(const Data& data) {
  if (data.is<SparseTensor>()) {
    return {data.sparse().indices(), data.sparse().values(), data.sparse().dense_shape()};
  }
  if (data.is<IndexedSlices>()) {
    return {data.slices().values(), data.slices().indices(), data.slices().dense_shape()};
  }
  if (!data.is<RaggedTensor>()) return std::vector<Tensor>(1, data.tensor());
  std::vector<Tensor> parts = data.ragged().row_splits();
  parts.insert(parts.begin(), data.ragged().values());
  return parts;
}

NamedData call(Session& session, const Signature& signature, const NamedData& data) {
  Values fetches;
  for (const auto& [key, output] : signature.outputs) fetches.push_back(output);
  const Results results = or_throw(session.run(fetches, or_throw(signature.feeds(data))));
  NamedData named;
  for (const auto& [key, output] : signature.outputs) {
    const Data& result = results[named.size()];
    named[key] = result.has_value() ? result : Data(Tensor(true));
  }
  return named;
}

struct Loaded {
  explicit Loaded(const std::string& folder)
      : model(or_throw(Model::load(folder))), session(model.graph()) {
    or_throw(model.initialize(session));
  }
  NamedData operator()(const NamedData& data, const std::string& name = "serving_default") {
    return call(session, or_throw(model.signature(name)), data);
  }

  Model model;
  Session session;
};

void expect_same(const NamedData& actual, const NamedData& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [key, data] : expected) {
    ASSERT_EQ(actual.at(key).kind_name(), data.kind_name()) << key;
    const std::vector<Tensor> parts = parts_of(data);
    for (size_t i = 0; i < parts.size(); ++i) {
      EXPECT_TRUE(is_near(parts_of(actual.at(key))[i], parts[i])) << key;
    }
  }
}

class Saving : public WithScratch {
 protected:
  Saving() { graph.on_warning(ignore_warning); }

  Value input(const Value& placeholder, const Data& content) {
    const std::string key = to_string("input_", data.size());
    data[key] = content;
    return signature.inputs[key] = placeholder;
  }
  Value input(const Tensor& content) {
    return input(graph.placeholder("x", content.dtype(), Shape::of_rank(content.rank())), content);
  }
  Value floats(const Shape& shape) {
    return input(random_tensor(float32, shape, static_cast<int>(data.size())));
  }
  Value sparse_matrix() {
    return input(graph.sparse_placeholder("s", float32, {unknown, unknown}),
                 SparseTensor(Tensor({{0, 1}, {2, 0}, {2, 3}}), Tensor({1.f, 2.f, 3.f}), {3, 4}));
  }

  void output(const Values& values) {
    for (const Value& value : values) {
      signature.outputs[to_string("output_", signature.outputs.size())] = value;
    }
  }
  // Also the gradients of a function of it, and those of their squares, up to `order`.
  void output_with_gradients(Value y, const Values& xs, int order) {
    output(y);
    for (int i = 0; i < order; ++i) {
      const std::vector<Value> grads = gradients(reduce_sum(sin(y)), xs);
      output(grads);
      y = graph.constant(0.f);
      for (const Value& grad : grads) y = y + reduce_sum(square(grad));
    }
  }

  absl::Status save(const std::string& folder) {
    Session session(graph);
    or_throw(session.run(global_variables_initializer(graph)));
    return save_model(session, folder, {{"serving_default", signature}});
  }

  // The loaded model, and that saved and loaded again, give what the graph does, in two calls.
  void expect_round_trip() {
    const char* kept = std::getenv("RUNNEL_KEEP_MODELS");
    const char* name = ::testing::UnitTest::GetInstance()->current_test_info()->name();
    const std::string folder = kept != nullptr ? to_string(kept, '/', name) : path(name);
    or_throw(save(folder + "/model"));
    Loaded loaded(folder + "/model");
    EXPECT_EQ(loaded.model.summary().invalid_nodes, Texts());
    or_throw(save_model(loaded.session, folder + "/again", loaded.model.signatures()));
    Loaded again(folder + "/again");

    Session session(graph);
    or_throw(session.run(global_variables_initializer(graph)));
    NamedTensors record;
    const auto note = [&](const std::string& prefix, const NamedData& named) {
      for (const auto& [key, content] : named) {
        int i = 0;
        for (const Tensor& part : parts_of(content)) {
          record[to_string(prefix, key, '/', i++)] = part;
        }
      }
    };
    note("inputs/", data);
    for (const int turn : {0, 1}) {
      const NamedData expected = call(session, signature, data);
      expect_same(loaded(data), expected);
      expect_same(again(data), expected);
      note(to_string("call_", turn, '/'), expected);
    }
    or_throw(write_checkpoint(folder + "/record", record));
  }

  Graph graph;
  Signature signature;
  NamedData data;
};

TEST_F(Saving, Arithmetic) {
  const Value x = floats({3, 4}), row = floats({4}), n = input({7, -3});
  output({n % 4, floor_div(n, 2), cast(n, float64), x > row, is_nan(x) | ~(x < 0), round(3 * x),
          add_n({x, x, -x}), check_numerics(x, "x"), input({"a", ""}), stop_gradient(x)});
  output_with_gradients(where(x > 0, tanh(x) * row, sigmoid(x) / exp(row)) + relu(x) + elu(x) +
                            maximum(x, row) + pow(abs(x), 2) + softplus(x) + erf(x),
                        {x, row}, 2);
  expect_round_trip();
}

TEST_F(Saving, AttentionAndImages) {
  const Value x = ensure_shape(floats({2, 5, 4, 3}), {unknown, unknown, 4, 3});
  const Value filters = floats({2, 2, 3, 2});
  output_with_gradients(depthwise_conv2d(mirror_pad(x, {{0, 0}, {1, 2}, {0, 1}, {0, 0}}), filters),
                        {x, filters}, 1);
  output_with_gradients(dot_product_attention(x, gelu(x), x, {.is_causal = true}), {x}, 1);
  output({layer_norm("norm", resize_bilinear(x, {3, 7})), atan2(tan(x), cosh(roll(x, 2, 1))),
          bincount(bucketize(x, {-0.5, 0.5}), 3), searchsorted({{0.f, 1.f}}, floats({1, 4})),
          tensor_scatter_nd_update(x, {{1}}, floats({1, 5, 4, 3}))});
  expect_round_trip();
}

TEST_F(Saving, Spectra) {
  const Value signal = floats({2, 20});
  const Spectrum spectrum = stft(signal, 6, 3);
  output_with_gradients(irfft({spectrum.imaginary, spectrum.real}, 8), {signal}, 1);
  expect_round_trip();
}

TEST_F(Saving, TextAndExamples) {
  const Value tokens = string_split(string_lower(input(Tensor({"The cat", "", "a B c"}))));
  const std::map<std::string, Value> parsed =
      parse_example(input(Tensor({"\n\f\n\n\n\1i\22\5\32\3\n\1\7", ""})),
                    {{"i", {int64, std::nullopt}}, {"f", {float32, Shape(), Tensor(2.f)}}});
  output({ngrams(tokens, {1, 2}), reduce_join(tokens.values(), 0, "-"), parsed.at("i"),
          as_string(parsed.at("f"))});
  expect_round_trip();
}

TEST_F(Saving, ATableKeepsItsContent) {
  const HashTable table(graph, "words", Tensor({"a", "b"}), Tensor({int64_t{5}, int64_t{7}}));
  output({table.lookup(input(Tensor({"b", "?"})), -1)});
  Session session(graph);
  or_throw(session.run(table.initializer()));
  or_throw(save_model(session, path("model"), {{"serving_default", signature}}));
  EXPECT_EQ(Loaded(path("model"))(data).at("output_0").tensor(), Tensor({int64_t{7}, int64_t{-1}}));
}

TEST_F(Saving, ASaverTakesOtherNames) {
  const Variable old = graph.variable("old", Tensor(3.f));
  const Variable renamed = graph.variable("new", Tensor(0.f));
  const Saver before(graph, {old}), after(graph, std::map<std::string, Variable>{{"old", renamed}});
  Session session(graph);
  or_throw(session.run(global_variables_initializer(graph)));
  or_throw(before.save(session, path("checkpoint")));
  or_throw(after.restore(session, path("checkpoint")));
  EXPECT_EQ(or_throw(session.run(Value(renamed)))[0].scalar<float>(), 3);
}

TEST_F(Saving, ArrangementAndIndexing) {
  const Value x = floats({4, 6}), ids = input({3, 0, 3, 1});
  const Value wide = cast(ids, int64), one = input(Tensor(int64_t{1}));
  output(split(x, 2, one));
  output(split(x, {2, 4}, 1));
  output(unstack(x, 0, 4));
  output({shape(x, int64), size(x), rank(x), range(one, 5), fill({2, 2}, one),
          one_hot(wide, one + 3), argmax(x, 1), cumsum(x, one), unique(ids).indices,
          top_k(x, 2).indices, where(x > 0), reverse_sequence(x, ids, 1),
          segment_sum(x, {0, 0, 1, 2}), reduce_any(x > 0, 1), dynamic_partition(x, wide, 4)[3],
          dynamic_stitch({ids}, {x}), subscript(x, {one, Range{1, {}, 2}}),
          scatter_nd({{1}, {0}, {1}, {2}}, x, {3, 6})});
  const Value rows = subscript(x, {Range{1, 3}}) * subscript(x, {Range{0, 2}});
  output_with_gradients(concat({rows, gather(x, ids), tile(x, {2, 1}), pad(x, {{1, 0}, {0, 0}}),
                                reshape(transpose(x), {-1, 6}), reverse(x, {0}),
                                unsorted_segment_sum(x, ids, 4), reduce_max(stack({x, -x}), 0)},
                               0),
                        x, 2);
  expect_round_trip();
}

TEST_F(Saving, NeuralNetworks) {
  const Value images = floats({2, 6, 6, 2}), filters = floats({3, 3, 2, 3});
  const Value features = conv2d(images, filters, {.padding = Padding::same});
  const Value pooled = max_pool(features, {2, 2}, {2, 2}) + avg_pool(features, {2, 2}, {2, 2});
  const Value logits = reshape(matmul(pooled, pooled, {.transpose_b = true}), {2, -1}) / 10;
  output({softmax(logits), log_softmax(logits)});
  output_with_gradients(sparse_softmax_cross_entropy_with_logits({1, 0}, logits), {images, filters},
                        1);
  expect_round_trip();
}

TEST_F(Saving, Ctc) {
  const Value logits = floats({6, 2, 4}), lengths = input({6, 5});
  const Value labels = input(graph.sparse_placeholder("labels", int32, {unknown, unknown}),
                             SparseTensor(Tensor({{0, 0}, {0, 1}, {1, 0}}), {2, 1, 0}, {2, 2}));
  const CtcBeamSearchResult search = ctc_beam_search_decoder(logits, lengths, {.top_paths = 2});
  output({search.decoded[1], search.log_probability, ctc_greedy_decoder(logits, lengths).decoded,
          edit_distance(cast(search.decoded[0], int32), labels)});
  output_with_gradients(ctc_loss(labels, logits, lengths), logits, 1);
  expect_round_trip();
}

TEST_F(Saving, SparseRaggedAndStrings) {
  const Value s = sparse_matrix(), dense = floats({4, 2});
  const Value r = input(graph.ragged_placeholder("r", int32),
                        RaggedTensor::from_rows<int32_t>({{1, 2}, {}, {3}}));
  const Value slices =
      input(graph.slices_placeholder("g", float32, {unknown, 1}),
            IndexedSlices(Tensor(std::vector<int64_t>{2}), Tensor(std::vector{5.f}, {1, 1}),
                          Tensor(std::vector<int64_t>{3, 1})));
  output({s, r, slices, sparse_to_dense(s), sparse_transpose(s), sparse_reshape(s, {2, 6}),
          sparse_concat({s, s}, 1), sparse_slice(s, {1, 0}, {2, 2}), sparse_add(s, s),
          sparse_fill_empty_rows(s, 9).sparse, sparse_reduce_sum(s, 1), serialize_sparse(s),
          deserialize_many_sparse(serialize_many_sparse(s), float32, 2), ragged_to_tensor(r),
          ragged_to_sparse(r), ragged_gather(r, {2, 0}), ragged_from_row_splits(r, {0, 1, 3}),
          embedding_lookup_sparse(dense, cast(s, int64)), string_to_number(input({"1.5", "2"}))});
  output(decode_csv(input({"1,a", "2,b"}), {Tensor({0}), Tensor({"none"})}));
  output_with_gradients(sparse_dense_matmul(s, dense), {s.values(), dense}, 1);
  expect_round_trip();
}

TEST_F(Saving, EffectsKeepTheirOrder) {
  const Variable v = graph.variable("a variable: ü", {1.f, 2.f});
  const Value x = floats({2});
  output({v * 1, assign_add(v, x), v * 1});
  const Value steps = while_loop([&](const Value& i) { return i < 3; },
                                 [&](const Value& i) {
                                   const Value before = v * 1;
                                   assign(v, x);
                                   cond(
                                       i > 0, [&] { return assign_add(v, before); },
                                       [&] { return scatter_sub(v, {1}, {4.f}); });
                                   assert_that(i < 3);
                                   return i + 1;
                                 },
                                 graph.constant(0));
  output({steps, v * 1, group(graph, {assign_sub(v, {1.f, 1.f}), print({"saved", steps})}), v});
  expect_round_trip();
}

TEST_F(Saving, TrainingSteps) {
  const Variable table = graph.variable("table", {5, 3}, glorot_uniform());
  const Variable w = graph.variable("w", {3, 2}, glorot_uniform());
  const Value loss = reduce_sum(square(matmul(gather(table, input({4, 1, 4})), w)));
  output({loss, AdamOptimizer(0.1).minimize(loss),
          MomentumOptimizer(0.1, {.momentum = 0.9}).minimize(loss),
          AdagradOptimizer(0.1).minimize(loss), RMSPropOptimizer(0.1).minimize(loss), table, w});
  expect_round_trip();
}

TEST_F(Saving, SparseTraining) {
  const Variable even = graph.variable("even", {3, 2}, glorot_uniform());
  const Variable odd = graph.variable("odd", {2, 2}, glorot_uniform());
  const Variable biases = graph.variable("biases", {5}, ones_initializer());
  const Variable step = graph.variable("step", graph.constant(0, int64), {.trainable = false});
  const Value labels = reshape(input({4, 1, 4}), {3, 1});
  const Value x = embedding_lookup({even, odd}, input({0, 3, 3}), PartitionStrategy::mod);
  const Candidates drawn = {graph.constant({1, 2}), graph.constant(0.5), graph.constant(0.25)};
  const Value loss = reduce_sum(
      nce_loss({even, odd}, biases, labels, x, 2, 5, {.sampled_values = drawn}) +
      sampled_softmax_loss({even, odd}, biases, labels, x, 2, 5, {.sampled_values = drawn}));
  const GradientAccumulator sum("sum", gradients(loss, even)[0]);
  output({loss, sum.accumulate(),
          FtrlOptimizer(cosine_decay(0.1, step, 3)).minimize(loss, {.global_step = step}),
          FtrlOptimizer(0.1, {.l2_shrinkage_regularization_strength = 0.1}).minimize(loss),
          LazyAdamWOptimizer(exponential_decay(0.1, step, 2, 0.5)).minimize(loss, {.clip_norm = 1}),
          densify(sum.take_mean()), even, odd, biases});
  // What is drawn differs from TensorFlow's, but these counts do not depend on it.
  const SamplerOptions repeating = {.unique = false};
  output({uniform_candidate_sampler(labels, 3, 5, repeating).true_expected_count,
          log_uniform_candidate_sampler(labels, 3, 5, repeating).true_expected_count,
          fixed_unigram_candidate_sampler(labels, 3, {5, 4, 3, 2, 1}, 0.75, repeating)
              .true_expected_count});
  expect_round_trip();
}

TEST_F(Saving, NestedControlFlowAndItsGradients) {
  const Value x = floats({3, 2}), w = floats({2}), n = input(Tensor(3));
  const auto inner = [&](const Value& i, const Value& start) {
    return std::get<1>(while_loop([&](const Value& j, const Value&) { return j < i; },
                                  [&](const Value& j, const Value& h) {
                                    return std::tuple{
                                        j + 1, cond(
                                                   equal(j % 2, 0), [&] { return tanh(h * w); },
                                                   [&] { return h * gather(x, j); })};
                                  },
                                  std::tuple{graph.constant(0), start}));
  };
  const auto [steps, y] = while_loop([&](const Value& i, const Value&) { return i < n; },
                                     [&](const Value& i, const Value& h) {
                                       return std::tuple{i + 1, inner(i, h) + w};
                                     },
                                     std::tuple{graph.constant(0), w});
  output(steps);
  output_with_gradients(y, {x, w}, 2);
  expect_round_trip();
}

TEST_F(Saving, LoopsThatGrowOrShareTheirCondition) {
  const Value x = floats({2});
  Value doubled;
  output(while_loop(
      [&](const Value& v) {
        return size(doubled = concat({v, v}, 0)) < 20;
      },
      [&](const Value&) { return doubled + 1; }, x, {.shape_invariants = {{unknown}}}));
  expect_round_trip();
}

TEST_F(Saving, ArraysAndTheirGradients) {
  const Value x = floats({4, 2});
  const TensorArray rows = TensorArray(graph, float32, 4).unstack(x);
  const TensorArray grown = TensorArray(graph, float32, 0, {.dynamic_size = true})
                                .write(2, rows.read(1))
                                .write(0, square(rows.read(3)));
  const TensorArray pieces =
      TensorArray(graph, float32, 2, {.infer_shape = false}).split(x, {3, 1});
  output({grown, grown.size(), grown.read(1)});
  output_with_gradients(concat({rows.gather({3, 0, 3}), grown.stack(), pieces.concat(),
                                pieces.read(1), scan([](Value a, Value b) { return a * b; }, x)},
                               0),
                        x, 2);
  expect_round_trip();
}

TEST_F(Saving, RecurrentNetworks) {
  const Value x = input(graph.placeholder("x", float32, {unknown, unknown, 3}),
                        random_tensor(float32, {2, 4, 3}, 1));
  LSTMCell forward(3);
  GRUCell backward(2);
  const BidirectionalRNNResult result =
      bidirectional_dynamic_rnn(forward, backward, x, {.sequence_length = input({4, 2})});
  Values xs = graph.trainable_variables();
  xs.push_back(x);
  output_with_gradients(concat({result.forward.outputs, result.backward.outputs}, 2), xs, 1);
  expect_round_trip();
}

TEST_F(Saving, RandomOpsKeepTheirSeeds) {
  output({random_normal(graph, {3}), random_uniform(graph, {3}, 0, 9, {.dtype = int32})});
  or_throw(save(path("model")));
  Session session(graph);
  expect_same(Loaded(path("model"))({}), call(session, signature, {}));
}

TEST_F(Saving, SignaturesHoldOnlyWhatTheyNeedAndAreIndependent) {
  const Variable count = graph.variable("count", 0.f, {.trainable = false});
  const Variable extra = graph.variable("extra", 1.f);
  graph.variable("unused", 2.f);
  const Value step = graph.placeholder("step", float32, {});
  const Value large = graph.constant(random_tensor(float32, {10000}, 1));
  const Value added = assign_add(count, step);
  Session session(graph);
  or_throw(session.run(global_variables_initializer(graph)));
  const Signature add = {{{"step", step}}, {{"y", added}, {"z", large}}, {{"step", 5.f}}};
  or_throw(save_model(session, path("model"),
                      {{"add", add}, {"read", {{}, {{"y", count * 1}, {"z", large}}}}}, {{extra}}));

  EXPECT_LT(std::filesystem::file_size(path("model/saved_model.pb")), 50000);
  EXPECT_EQ(CheckpointReader::open(path("model/variables/variables"))->keys(),
            Texts({"count", "extra"}));
  Loaded loaded(path("model"));
  EXPECT_EQ(loaded.model.graph().trainable_variables().size(), 1);
  EXPECT_EQ(loaded({}, "read")["y"].scalar<float>(), 0);
  EXPECT_EQ(loaded({}, "add")["y"].scalar<float>(), 5);
  EXPECT_EQ(loaded({}, "read")["y"].scalar<float>(), 5);
}

TEST_F(Saving, AGraphDefGoesWithACheckpoint) {
  const Value x = graph.placeholder("x", float32, {unknown});
  const Value y = x * graph.variable("scope/w", 3.f);
  Session session(graph);
  or_throw(session.run(global_variables_initializer(graph)));
  or_throw(Saver(graph).save(session, path("weights")));
  or_throw(save_graph_def(path("graph.pb"), {{"y", y}}));

  const Model model = or_throw(Model::load(path("graph.pb"), {.checkpoint = path("weights")}));
  Session loaded(model.graph());
  or_throw(model.initialize(loaded));
  EXPECT_EQ(or_throw(loaded.run(*model.tensor("y"), {{*model.tensor("x"), Tensor({1.f, 2.f})}}))[0]
                .tensor(),
            Tensor({3.f, 6.f}));
  EXPECT_TRUE(is_error(save_graph_def(path("graph.pb"), {{"x", y}}), StatusCode::kInvalidArgument,
                       {"cannot be named 'x'"}));
}

TEST_F(Saving, AnInputPipelineStaysBehind) {
  const Queue rows = input_producer(graph, {1.f, 2.f, 3.f}, {.num_epochs = 1});
  const Value batched = batch(rows.dequeue(), 2)[0];
  const Value x = placeholder_with_default(batched, {unknown});
  const Variable w = graph.variable("w", 3.f);
  output({x * w, random_shuffle(x * 0)});
  Session session(graph);
  or_throw(session.run(global_variables_initializer(graph)));
  or_throw(Saver(graph).save(session, path("weights")));
  EXPECT_EQ(CheckpointReader::open(path("weights"))->keys(), Texts({"w"}));

  EXPECT_TRUE(
      is_error(save(path("model")), StatusCode::kUnimplemented,
               {"input pipeline cannot be saved", "batch/fifo_queue", "save_model_test.cc"}));
  for (const Value& cut : {x, batched}) {
    signature.inputs["x"] = cut;
    or_throw(save(path("model")));
    EXPECT_EQ(Loaded(path("model"))({{"x", Tensor({1.f, 2.f})}})["output_0"].tensor(),
              Tensor({3.f, 6.f}));
  }
}

TEST_F(Saving, RefusesWhatCannotBeSaved) {
  static const OpDef kOwn = {.name = "MyOwnOp",
                             .infer = [](const Node& node) { return Types{node.input(0)}; },
                             .compute = [](KernelContext& c) { c.output() = c.take(0); }};
  Value x = floats({2});
  Value inner;
  cond(
      true & (size(x) > 0), [&] { return inner = -x; }, [&] { return x; });
  const auto with = [&](const Value& y) {
    signature.outputs["y"] = y;
    return save(path("model"));
  };
  Graph other;
  const StatusCode invalid = StatusCode::kInvalidArgument;
  EXPECT_TRUE(is_error(save(path("model")), invalid, {"'serving_default'", "no outputs"}));
  EXPECT_TRUE(is_error(with(add_op(kOwn, {x})), StatusCode::kUnimplemented,
                       {"MyOwnOp cannot be saved", "save_model_test.cc"}));
  EXPECT_TRUE(is_error(with(x + graph.placeholder("z", float32)), invalid, {"placeholder 'z'"}));
  EXPECT_TRUE(is_error(with(inner), invalid, {"'y' is inside"}));
  EXPECT_TRUE(is_error(with(Value()), invalid, {"'y' is None"}));
  EXPECT_TRUE(is_error(with(other.constant(1)), invalid, {"another Graph"}));
  signature.outputs["y"] = graph.variable("v", 1.f);
  Session uninitialized(graph);
  EXPECT_TRUE(is_error(save_model(uninitialized, path("model"), {{"s", signature}}),
                       StatusCode::kFailedPrecondition, {"uninitialized value v"}));
  EXPECT_TRUE(std::filesystem::is_empty(path("")));
}

// Versions of a model that differ both in their graphs and in their variables.
class Replacing : public WithScratch {
 protected:
  absl::Status save(int version, const std::string& name = "model", int64_t padding = 1) const {
    Graph graph;
    const Value v = graph.variable(to_string("v", version % 3), std::vector(padding, version));
    Session session(graph);
    or_throw(session.run(global_variables_initializer(graph)));
    return save_model(session, path(name),
                      {{"serving_default", {{}, {{"v", v}, {"c", graph.constant(version)}}}}});
  }
  int saved_version() const {
    NamedData results = Loaded(path("model"))({});
    EXPECT_EQ(results["v"].values<int32_t>()[0], results["c"].scalar<int32_t>());
    return results["c"].scalar<int32_t>();
  }
};

TEST_F(Replacing, AKilledWriterLeavesOneWhole) {
  or_throw(save(0));
  for (int round = 0; round < 30; ++round) {
    const pid_t writer = fork();
    ASSERT_GE(writer, 0);
    if (writer == 0) {
      for (int n = 1; n < 10000; ++n) save(n).IgnoreError();
      _exit(0);
    }
    usleep(500 + 970 * round);
    kill(writer, SIGKILL);
    waitpid(writer, nullptr, 0);
    saved_version();
  }
  or_throw(save(7, "model/"));
  EXPECT_EQ(saved_version(), 7);
  EXPECT_FALSE(internal::exists(path("model.partial")));
}

TEST_F(Replacing, ThreeWritersAndAReaderLoseNothing) {
  race_writers(
      30, [&](int n) { return save(n); }, [&] { return saved_version(); });
  EXPECT_FALSE(internal::exists(path("model.partial.lock")));
}

TEST_F(Replacing, AFullDiskLeavesThePreviousOne) {
  or_throw(save(1));
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  for (const int64_t padding : {1, 10000}) {  // The graph does not fit, or the variables do not.
    const rlimit small = {300, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    const absl::Status status = save(2, "model", padding);
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_TRUE(is_error(status, StatusCode::kResourceExhausted, {padding > 1 ? ".data" : ".pb"}));
    EXPECT_EQ(saved_version(), 1);
    EXPECT_FALSE(internal::exists(path("model.partial")));
  }
}

TEST_F(Replacing, FollowsALinkAndSparesOtherFiles) {
  or_throw(save(1));
  std::filesystem::create_directory_symlink(path("model"), path("link"));
  or_throw(save(2, "link"));
  const std::string notes = write("model/notes.txt", "mine");
  EXPECT_TRUE(is_error(save(3), StatusCode::kFailedPrecondition, {"notes.txt"}));
  EXPECT_TRUE(is_error(save(3, "model/notes.txt"), StatusCode::kFailedPrecondition, {"folder"}));
  EXPECT_EQ(internal::read_file(notes), "mine");
  EXPECT_EQ(saved_version(), 2);
}

// The first release saved these folders, in the tests of their names. They are never regenerated:
// every later release must open them, and get the recorded results.
TEST(Compatibility, OpensWhatTheFirstReleaseSaved) {
  for (const std::string name : {"EffectsKeepTheirOrder", "NestedControlFlowAndItsGradients"}) {
    const std::string folder = "tests/io/saved/" + name;
    const CheckpointReader record = or_throw(CheckpointReader::open(folder + "/record"));
    Loaded loaded(folder + "/model");
    NamedData inputs;
    for (const auto& [key, value] : loaded.model.signatures().at("serving_default").inputs) {
      inputs[key] = or_throw(record.read("inputs/" + key + "/0"));
    }
    for (const auto& [key, result] : loaded(inputs)) {
      int i = 0;
      for (const Tensor& part : parts_of(result)) {
        EXPECT_TRUE(is_near(part, or_throw(record.read(to_string("call_0/", key, '/', i++)))));
      }
    }
  }
}

}  // namespace
}  // namespace runnel::testing
