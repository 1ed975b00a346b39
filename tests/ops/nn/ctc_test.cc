#include "runnel/ops/nn/ctc.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "runnel/kernels/ctc/ctc.h"
#include "runnel/ops/math/elementwise.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

using Labels = std::vector<int>;
using Rows = std::vector<Labels>;
using Frames = std::vector<std::vector<double>>;  // Probabilities, with the blank last.

constexpr double kInfinity = std::numeric_limits<double>::infinity();

SparseTensor sparse_of(const Rows& rows) {
  std::vector<int64_t> indices;
  Labels values;
  int64_t longest = 0;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    for (int64_t i = 0; i < std::ssize(rows[row]); ++i) indices.insert(indices.end(), {row, i});
    values.insert(values.end(), rows[row].begin(), rows[row].end());
    longest = std::max<int64_t>(longest, std::ssize(rows[row]));
  }
  return {Tensor(indices, {std::ssize(values), 2}), values,
          std::vector<int64_t>{std::ssize(rows), longest}};
}

Value labels_in(Graph& graph, const Rows& rows) {
  const SparseTensor sparse = sparse_of(rows);
  return {Value::Kind::sparse,
          {graph.constant(sparse.indices()).output(), graph.constant(sparse.values()).output(),
           graph.constant(sparse.dense_shape()).output()}};
}

Rows rows_of(const Data& decoded) {
  const SparseTensor& sparse = decoded.sparse();
  Rows rows(sparse.dense_shape().values<int64_t>()[0]);
  for (int64_t i = 0; i < sparse.values().size(); ++i) {
    rows[sparse.indices().values<int64_t>()[2 * i]].push_back(sparse.values().values<int64_t>()[i]);
  }
  return rows;
}

/// Logits for a batch of one. `shift` is added to the first frame, twice to the second, and so on.
Tensor logits_of(const Frames& frames, double shift = 0) {
  std::vector<double> logits;
  for (size_t t = 0; t < frames.size(); ++t) {
    for (const double probability : frames[t]) {
      logits.push_back(std::log(probability) + shift * (t + 1));
    }
  }
  return {logits, {std::ssize(frames), 1, std::ssize(frames[0])}};
}

Frames random_frames(std::mt19937& random, int count, int classes, double spread) {
  Frames frames(count, std::vector<double>(classes));
  for (std::vector<double>& frame : frames) {
    double sum = 0;
    for (double& p : frame) sum += p = std::exp(spread * random() / std::mt19937::max());
    for (double& p : frame) p /= sum;
  }
  return frames;
}

Tensor to_float32(const Tensor& x) {
  const std::span<const double> values = x.values<double>();
  return {std::vector<float>(values.begin(), values.end()), x.shape()};
}

// The loss.

/// The probability of every labelling, by listing all alignments.
std::map<Labels, double> all_labellings(const Frames& frames, bool merge_repeated) {
  const int classes = static_cast<int>(frames[0].size());
  std::map<Labels, double> labellings;
  for (int alignment = 0; alignment < std::pow(classes, frames.size()); ++alignment) {
    Labels labels;
    double probability = 1;
    int previous = -1;
    for (int t = 0, rest = alignment; t < std::ssize(frames); ++t, rest /= classes) {
      const int k = rest % classes;
      probability *= frames[t][k];
      if (k != classes - 1 && !(merge_repeated && k == previous)) labels.push_back(k);
      previous = k;
    }
    labellings[labels] += probability;
  }
  return labellings;
}

kernels::CtcLoss loss_of(const Tensor& logits, const Labels& labels, bool merge_repeated = true) {
  const SparseTensor sparse = sparse_of({labels});
  return kernels::ctc_loss({}, logits, sparse.indices(), sparse.values(),
                           std::vector{logits.dim(0)}, {.merge_repeated = merge_repeated});
}

TEST(CtcLoss, IsTheSumOverAllAlignments) {
  std::mt19937 random(1);
  for (const int count : {1, 2, 6}) {
    const Frames frames = random_frames(random, count, 3, 4);
    for (const bool merge : {true, false}) {
      for (const auto& [labels, probability] : all_labellings(frames, merge)) {
        EXPECT_NEAR(loss_of(logits_of(frames, 3), labels, merge).loss.scalar<double>(),
                    -std::log(probability), 1e-10);
        EXPECT_NEAR(loss_of(to_float32(logits_of(frames)), labels, merge).loss.scalar<float>(),
                    -std::log(probability), 1e-5);
      }
    }
  }
}

TEST(CtcLoss, KeepsItsPrecisionOnLongInputs) {
  std::mt19937 random(2);
  const Tensor logits = logits_of(random_frames(random, 1000, 21, 8));
  Labels labels(150);
  for (int& label : labels) label = static_cast<int>(random() % 20);
  const kernels::CtcLoss exact = loss_of(logits, labels);
  const kernels::CtcLoss rounded = loss_of(to_float32(logits), labels);
  EXPECT_TRUE(is_near(rounded.loss, to_float32(exact.loss), 1e-6));
  EXPECT_TRUE(is_near(rounded.gradient, to_float32(exact.gradient), 1e-3));
}

TEST(CtcLoss, Gradients) {
  const CtcLossOptions variants[] = {{},
                                     {.blank_index = 1},
                                     {.preprocess_collapse_repeated = true},
                                     {.ctc_merge_repeated = false}};
  for (const CtcLossOptions& options : variants) {
    const Function loss = [&](const std::vector<Value>& x) {
      return ctc_loss(labels_in(x[0].graph(), {{0, 0, 2, 0, 2}, {}, {2}}), x[0], {7, 3, 2},
                      options);
    };
    EXPECT_TRUE(gradients_match(loss, {random_tensor(float64, {7, 3, 4}, 1)}, 1));
  }
}

TEST(CtcLoss, HasNoSecondDerivative) {
  Graph graph;
  const Value logits = graph.placeholder("logits", float32, {3, 1, 3});
  const Value gradient = gradients(ctc_loss(labels_in(graph, {{0}}), logits, {3}), logits)[0];
  EXPECT_TRUE(
      throws([&] { gradients(square(gradient), logits); }, {"no second derivative", "CTCLoss"}));
}

TEST(CtcLoss, PaddingAndCollapsedLabelsAreDropped) {
  Inputs in;
  const Value logits = in.add(random_tensor(float32, {5, 1, 3}, 1));
  const auto loss = [&](const Labels& labels, const CtcLossOptions& options = {}) {
    return run(ctc_loss(labels_in(in.graph, {labels}), logits, {5}, options), in.feeds);
  };
  EXPECT_EQ(loss({1, 0, 2, 2}), loss({1, 0}));
  EXPECT_EQ(loss({2}), loss({}));
  EXPECT_EQ(loss({1, 1, 0, 0}, {.preprocess_collapse_repeated = true}), loss({1, 0}));
}

TEST(CtcLoss, WarnsOfAnImpossibleLabel) {
  Inputs in;
  const Value logits = in.add(Tensor::zeros(float64, {3, 2, 3}));
  const Value loss = ctc_loss(labels_in(in.graph, {{0, 0}, {0, 0}}), logits, {3, 2});
  const WarningCapture capture(in.graph);
  Session session(in.graph);
  const Results results = *session.run({loss, gradients(loss, logits)[0]}, in.feeds);
  EXPECT_NEAR(results[0].values<double>()[0], std::log(27), 1e-12);
  EXPECT_EQ(results[0].values<double>()[1], kInfinity);
  EXPECT_TRUE(is_near(results[1].tensor().row(0).row(1), {1. / 3, 1. / 3, 1. / 3}));
  ASSERT_EQ(capture.warnings().size(), 1);
  EXPECT_EQ(capture.warnings()[0].kind, Warning::Kind::impossible_ctc_label);
  EXPECT_TRUE(mentions(capture.warnings()[0].message, {"batch item 1", "zero_infinity"}));
}

TEST(CtcLoss, CanCountImpossibleLabelsAsZero) {
  Inputs in;
  in.graph.on_warning(throw_warning);
  const Value logits = in.add(Tensor::zeros(float64, {2, 2, 3}));
  const Value loss =
      ctc_loss(labels_in(in.graph, {{0, 0}, {0, 1, 0}}), logits, {2, 2}, {.zero_infinity = true});
  EXPECT_EQ(run(loss, in.feeds), (Tensor{0., 0.}));
  EXPECT_EQ(run(gradients(loss, logits)[0], in.feeds), Tensor::zeros(float64, {2, 2, 3}));
  const Value ignored = ctc_loss(labels_in(in.graph, {{0, 1, 0}, {0}}), logits, {2, 0},
                                 {.ignore_longer_outputs_than_inputs = true});
  EXPECT_EQ(run(ignored, in.feeds), (Tensor{0., 0.}));
}

TEST(CtcLoss, NamesItsMistakes) {
  Inputs in;
  const Value logits = in.add(Tensor::zeros(float32, {3, 1, 3}));
  const auto fails = [&](const Rows& rows, int64_t length, const Texts& parts) {
    return run_fails(ctc_loss(labels_in(in.graph, rows), logits, std::vector{length}), in.feeds,
                     parts);
  };
  EXPECT_TRUE(
      fails({{0, 1, 0}}, 2, {"CTCLoss", "required: 3, available: 2", "item 0", "ctc_test.cc"}));
  EXPECT_TRUE(fails({{7, 1}}, 3, {"1 follows 7"}));
  EXPECT_TRUE(fails({{-1}}, 3, {"negative", "-1"}));
  EXPECT_TRUE(fails({{0}, {1}}, 3, {"[1, 0]", "batch of 1"}));
  EXPECT_TRUE(fails({{0}}, 4, {"sequence_length[0] is 4", "3 frames"}));
  EXPECT_TRUE(fails({{0}}, (int64_t{1} << 32) + 1, {"3 frames"}));
  EXPECT_TRUE(fails({{0}}, -1, {"negative"}));
  EXPECT_TRUE(throws([&] { ctc_loss({{0, 1}}, logits, {3}); }, {"SparseTensor"}));
  const Tensor unordered = Tensor(std::vector<int64_t>{0, 1, 0, 0}, {2, 2});
  EXPECT_TRUE(throws(
      [&] {
        kernels::ctc_loss({}, Tensor::zeros(float32, {3, 1, 3}), unordered, {0, 1}, {3}, {});
      },
      {"[0, 0]", "out of order"}));
}

// The decoders.

using Paths = std::vector<std::pair<Labels, double>>;  // With their probabilities.

/// Prefix search with no shortcuts: every child of every visited prefix is tried.
Paths plain_beam_search(const Frames& frames, size_t width, bool textbook) {
  struct Mass {
    double blank, label;
    double total() const { return blank + label; }
  };
  using Beam = std::map<Labels, Mass>;
  const auto best_first = [](const Beam& beam) {
    Paths paths;
    for (const auto& [labels, mass] : beam) paths.emplace_back(labels, mass.total());
    std::sort(paths.begin(), paths.end(),
              [](const auto& a, const auto& b) { return a.second > b.second; });
    return paths;
  };
  Beam beam = {{{}, {1, 0}}};
  for (const std::vector<double>& y : frames) {
    const Beam old = beam;
    const auto from = [&](const Labels& prefix, int k) {
      if (!old.contains(prefix)) return 0.0;
      return !prefix.empty() && prefix.back() == k ? old.at(prefix).blank : old.at(prefix).total();
    };
    const auto is_admissible = [&](double total) {
      return total > (beam.size() < width ? 0 : best_first(beam).back().second);
    };
    for (auto& [prefix, mass] : beam) {
      mass.blank = mass.total() * y.back();
      if (prefix.empty()) continue;
      mass.label =
          (mass.label + from({prefix.begin(), prefix.end() - 1}, prefix.back())) * y[prefix.back()];
    }
    std::map<Labels, bool> refused;
    for (const auto& [prefix, total] : best_first(old)) {
      if (!is_admissible(total) || (refused[prefix] && !textbook)) continue;
      for (int k = 0; k < std::ssize(y) - 1; ++k) {
        Labels child = prefix;
        child.push_back(k);
        if (beam.contains(child)) continue;
        refused[child] = !is_admissible(from(prefix, k) * y[k]);
        if (refused[child]) continue;
        if (beam.size() == width) beam.erase(best_first(beam).back().first);
        beam[child] = {0, from(prefix, k) * y[k]};
      }
    }
  }
  return best_first(beam);
}

void expect_paths(const Tensor& logits, kernels::BeamSettings settings, const Paths& expected) {
  settings.paths = std::ssize(expected);
  const kernels::CtcPaths found =
      kernels::ctc_beam_search({}, logits, std::vector{logits.dim(0)}, settings);
  for (int64_t path = 0; path < settings.paths; ++path) {
    const int* labels = found.labels.data<int>() + path * logits.dim(0);
    const double score = logits.dtype() == float64 ? found.scores.values<double>()[path]
                                                   : found.scores.values<float>()[path];
    ASSERT_EQ(Labels(labels, labels + found.counts.values<int>()[path]), expected[path].first);
    ASSERT_NEAR(score, std::log(expected[path].second), logits.dtype() == float64 ? 1e-9 : 1e-4);
  }
}

TEST(CtcLoss, TakesDenseLabelsWithLengths) {
  const Tensor logits = random_tensor(float64, {6, 3, 4}, 5);
  const Tensor padded = {{1, 2, 2}, {2, -1, 99}, {0, 0, 0}};
  for (const int64_t blank : {-1, 0}) {
    Inputs in;
    const Value x = in.add(logits);
    const Value dense = ctc_loss(in.add(padded), x, {6, 5, 4},
                                 {.blank_index = blank, .label_length = in.add({3, 1, 0})});
    const Value sparse =
        ctc_loss(labels_in(in.graph, {{1, 2, 2}, {2}, {}}), x, {6, 5, 4}, {.blank_index = blank});
    EXPECT_EQ(run(dense, in.feeds), run(sparse, in.feeds));
  }
  EXPECT_TRUE(gradients_match(
      [&](const std::vector<Value>& x) {
        const Value lengths = x[0].graph().constant(Tensor({3, 1, 0}));
        return ctc_loss(padded, x[0], {6, 5, 4}, {.label_length = lengths});
      },
      {logits}, 1));
  for (const Tensor& lengths : {Tensor({4, 1, 0}), Tensor({3, -1, 0}), Tensor({3, 1})}) {
    Inputs in;
    const Value loss =
        ctc_loss(padded, in.add(logits), {6, 5, 4}, {.label_length = in.add(lengths)});
    EXPECT_TRUE(run_fails({loss}, in.feeds, {"label_length", "from 0 to 3"}));
  }
}

TEST(CtcBeamSearch, MatchesThePlainSearch) {
  std::mt19937 random(3);
  int differences = 0;
  for (int round = 0; round < 150; ++round) {
    const int width = 1 + round % 11;
    const Frames frames = random_frames(random, 1 + round % 17, 2 + round % 5, 1 + 3 * (round % 3));
    const Paths usual = plain_beam_search(frames, width, false);
    const Paths textbook = plain_beam_search(frames, width, true);
    expect_paths(logits_of(frames), {.width = width}, usual);
    expect_paths(logits_of(frames), {.width = width, .textbook = true}, textbook);
    expect_paths(to_float32(logits_of(frames)), {.width = width}, {usual[0]});
    differences += usual != textbook ? 1 : 0;
  }
  EXPECT_GT(differences, 5);
}

TEST(CtcBeamSearch, IsExactWhenTheBeamHoldsEverything) {
  std::mt19937 random(4);
  const Frames frames = random_frames(random, 6, 4, 3);
  const std::map<Labels, double> all = all_labellings(frames, true);
  Paths expected(all.begin(), all.end());
  std::sort(expected.begin(), expected.end(),
            [](const auto& a, const auto& b) { return a.second > b.second; });
  expect_paths(logits_of(frames), {.width = int64_t{1} << 40}, expected);
}

TEST(CtcBeamSearch, GivesTensorFlowsValues) {
  for (const double shift : {0., 50., -7.}) {
    expect_paths(logits_of({{.3, .7}, {.4, .6}}, shift), {.width = 2}, {{{0}, .58}, {{}, .42}});
  }
  expect_paths(logits_of({{.3, .7}, {.4, .6}}), {.width = 1}, {{{}, .42}});
  const Tensor three = logits_of({{.8, .2}, {.4, .6}, {.8, .2}});
  expect_paths(three, {.width = 3}, {{{0}, .592}, {{0, 0}, .384}, {{}, .024}});
  expect_paths(three, {.width = 1}, {{{0}, .416}});
}

// TensorFlow gives 0.4 for the first, and does not find the second's {0, 1}.
TEST(CtcBeamSearch, LosesNothingWhereTheBlankIsImpossible) {
  expect_paths(logits_of({{.4, 0, .6}, {1, 0, 0}}), {.width = 4}, {{{0}, 1}});
  expect_paths(logits_of({{.4, 0, .6}, {0, 1, 0}}), {.width = 4}, {{{1}, .6}, {{0, 1}, .4}});
}

TEST(CtcBeamSearch, TheTextbookOptionFindsAPathThatTensorFlowLoses) {
  Inputs in;
  const Value logits = in.add(logits_of({{.65, .05, .3}, {.8, .05, .15}}));
  for (const bool textbook : {false, true}) {
    const auto [decoded, scores] = ctc_beam_search_decoder(
        logits, {2}, {.beam_width = 3, .top_paths = 3, .textbook = textbook});
    const Results results = run_all({decoded[2], exp(scores)}, in.feeds);
    EXPECT_EQ(rows_of(results[0])[0], textbook ? (Labels{1, 0}) : (Labels{0, 1}));
    EXPECT_TRUE(is_near(results[1].tensor(), {{.8575, .045, textbook ? .04 : .0325}}));
  }
}

TEST(CtcBeamSearch, Edges) {
  const double nan = std::nan("");
  const Tensor logits = {
      {{nan, 0.}, {-kInfinity, -kInfinity}, {1., 0.}, {1., 0.}, {0., -kInfinity}}};
  Inputs in;
  const auto [decoded, scores] = ctc_beam_search_decoder(in.add(logits), {1, 1, 0, -3, 1});
  const Results results = run_all({decoded[0], scores}, in.feeds);
  EXPECT_EQ(rows_of(results[0]), (Rows{{}, {}, {}, {}, {0}}));
  EXPECT_TRUE(is_near(results[1].tensor(), {{nan}, {nan}, {0.}, {0.}, {0.}}));
  expect_paths(logits_of({{1}, {1}}), {}, {{{}, 1}});
}

TEST(CtcBeamSearch, NamesItsMistakes) {
  Inputs in;
  const Value logits = in.add({{{0., 1.}, {std::nan(""), 0.}}});
  const auto scores = [&](const Labels& lengths, CtcBeamSearchOptions options = {}) {
    return ctc_beam_search_decoder(logits, lengths, options).log_probability;
  };
  EXPECT_TRUE(run_fails(scores({1, 1}, {.top_paths = 2}), in.feeds,
                        {"Less leaves in the beam search than requested.", "item 1", "NaN"}));
  EXPECT_TRUE(run_fails(scores({1, 1}, {.top_paths = 3}), in.feeds, {"item 0 has 2 labellings"}));
  EXPECT_TRUE(run_fails(scores({1, 2}), in.feeds, {"sequence_length[1] is 2"},
                        absl::StatusCode::kFailedPrecondition));
  EXPECT_TRUE(run_fails(scores({1}), in.feeds, {"1 entries", "batch of 2"},
                        absl::StatusCode::kFailedPrecondition));
  EXPECT_TRUE(run_fails(scores({1, 1}, {.blank_index = 2}), in.feeds, {"2"}));
  EXPECT_TRUE(throws(
      [&] {
        scores({1, 1}, {.beam_width = 2, .top_paths = 3});
      },
      {"requested more paths than the beam width."}));
  EXPECT_TRUE(throws([&] { scores({1, 1}, {.beam_width = 0}); }, {"at least 1"}));
  EXPECT_TRUE(throws(
      [&] {
        ctc_beam_search_decoder(in.graph.zeros({1, 1, 2}), {1}, {.blank_index = 2});
      },
      {"blank_index is 2"}));
}

TEST(CtcBeamSearch, ManyClassesNeedLittleMemory) {
  Inputs in;
  const Value logits = in.add(random_tensor(float32, {100, 1, 1000}, 1, -3, 3));
  EXPECT_LT(run_all(ctc_beam_search_decoder(logits, {100}).decoded, in.feeds).peak_bytes(),
            1 << 20);
}

TEST(CtcDecoders, KeepDoubleLettersByDefault) {
  Inputs in;
  const Value logits = in.add(logits_of({{.9, .1}, {.9, .1}, {.1, .9}, {.9, .1}, {.9, .1}}));
  const CtcGreedyResult greedy = ctc_greedy_decoder(logits, {5});
  const Results results =
      run_all({greedy.decoded, ctc_beam_search_decoder(logits, {5}).decoded[0],
               ctc_greedy_decoder(logits, {5}, {.merge_repeated = false}).decoded,
               ctc_beam_search_decoder(logits, {5}, {.merge_repeated = true}).decoded[0],
               greedy.neg_sum_logits},
              in.feeds);
  EXPECT_EQ(rows_of(results[0])[0], (Labels{0, 0}));
  EXPECT_EQ(rows_of(results[1])[0], (Labels{0, 0}));
  EXPECT_EQ(rows_of(results[2])[0], (Labels{0, 0, 0, 0}));
  EXPECT_EQ(rows_of(results[3])[0], (Labels{0}));
  EXPECT_NEAR(results[4].scalar<double>(), -5 * std::log(.9), 1e-12);
}

TEST(Ctc, MovingTheBlankToTheFrontShiftsLabelsByOne) {
  std::mt19937 random(5);
  Frames frames = random_frames(random, 9, 4, 5);
  Inputs in;
  const auto results_with = [&](int64_t blank, const Labels& labels) {
    const Value logits = in.add(logits_of(frames));
    return run_all({ctc_loss(labels_in(in.graph, {labels}), logits, {9}, {.blank_index = blank}),
                    ctc_greedy_decoder(logits, {9}, {.blank_index = blank}).decoded,
                    ctc_beam_search_decoder(logits, {9}, {.blank_index = blank}).decoded[0]},
                   in.feeds);
  };
  const Results last = results_with(3, {0, 2, 1});
  for (std::vector<double>& frame : frames) {
    std::rotate(frame.begin(), frame.end() - 1, frame.end());
  }
  for (const int64_t blank : {0, -4}) {
    const Results first = results_with(blank, {1, 3, 2, 0});
    EXPECT_TRUE(is_near(first[0].tensor(), last[0].tensor()));
    for (const int decoder : {1, 2}) {
      Labels expected = rows_of(last[decoder])[0];
      ASSERT_FALSE(expected.empty());
      for (int& label : expected) ++label;
      EXPECT_EQ(rows_of(first[decoder])[0], expected);
    }
  }
}

TEST(Ctc, ItemsAreIndependentOfTheBatchAndTheThreads) {
  Inputs in;
  const Tensor content = random_tensor(float32, {60, 12, 9}, 1, -4, 4);
  const Value logits = in.add(content);
  const Value lengths = in.add({60, 9, 33, 60, 5, 41, 17, 60, 4, 58, 30, 50});
  const Value loss = ctc_loss(labels_in(in.graph, Rows(12, {3, 3, 7})), logits, lengths);
  const auto [decoded, scores] = ctc_beam_search_decoder(logits, lengths, {.beam_width = 10});
  const Values fetches = {loss, gradients(loss, logits)[0], scores, decoded[0].values()};
  const Results one = *Session(in.graph, {.threads = 1}).run(fetches, in.feeds);
  const Results three = *Session(in.graph, {.threads = 3}).run(fetches, in.feeds);
  for (size_t i = 0; i < fetches.size(); ++i) EXPECT_EQ(one[i].tensor(), three[i].tensor());

  std::vector<Tensor> frames;
  frames.reserve(33);
  for (int t = 0; t < 33; ++t) frames.push_back(content.row(t).rows(2, 3));
  const Tensor alone = Tensor::stacked(frames);
  EXPECT_EQ(loss_of(alone, {3, 3, 7}).loss, one[0].tensor().rows(2, 3));
  EXPECT_EQ(kernels::ctc_beam_search({}, alone, {33}, {.width = 10}).scores,
            one[2].tensor().rows(2, 3));
}

}  // namespace
}  // namespace runnel::testing
