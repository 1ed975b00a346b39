// Gradients that stay sparse, and the pass that sinks gathers.
#include <map>

#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

constexpr GradientOptions kKeepSparse = {.keep_sparse = true};
constexpr int64_t kRows = 20'000;
constexpr int64_t kTableBytes = kRows * 4 * sizeof(double);

// From a table of shape (rows, 4), and weights of shape (4, 4).
using Between = Value (*)(const Value& x, const Value& w);

Value cube(const Value& x) { return reshape(x, {-1, 2, 2}); }

const std::map<std::string, Between> kRowWise = {
    {"unary", [](auto& x, auto&) { return exp(-tanh(x)); }},
    {"twice", [](auto& x, auto&) { return x * x * sigmoid(x); }},
    {"scalar", [](auto& x, auto& w) { return x / (2 + reduce_sum(square(w))); }},
    {"row", [](auto& x, auto& w) { return reduce_sum(w, 0, {.keepdims = true}) * x; }},
    {"stretched",
     [](auto& x, auto&) {
       return broadcast_to(expand_dims(x, 1), {dim(x, 0), 3, 4});
     }},
    {"spread", [](auto& x, auto& w) { return x * broadcast_to(gather(w, 2), shape(x)); }},
    {"bias", [](auto& x, auto& w) { return bias_add(x, gather(w, 1)); }},
    {"where", [](auto& x, auto&) { return where(x > 0, x, sin(x) * stop_gradient(x)); }},
    {"matmul", [](auto& x, auto& w) { return matmul(matmul(x, w), w, {.transpose_b = true}); }},
    {"batches",
     [](auto& x, auto& w) {
       return matmul(matmul(reshape(x, {-1, 1, 4}), w), expand_dims(x, 2));
     }},
    {"softmax", [](auto& x, auto&) { return softmax(x) * log_softmax(x); }},
    {"sum",
     [](auto& x, auto&) {
       return reduce_sum(cube(x), {-1, 1});
     }},
    {"normalised", [](auto& x, auto&) { return x - reduce_mean(x, 1, {.keepdims = true}); }},
    {"extremes", [](auto& x, auto&) { return reduce_max(x, 1) * reduce_prod(x, -1); }},
    {"cumsum", [](auto& x, auto&) { return cumsum(x, 1); }},
    {"transpose",
     [](auto& x, auto&) {
       return transpose(cube(x), {0, 2, 1});
     }},
    {"squeeze", [](auto& x, auto&) { return squeeze(expand_dims(x, -1), {2}); }},
    {"joined",
     [](auto& x, auto&) {
       return concat({tile(x, {1, 2}), add_n({x, cos(x)})}, 1);
     }},
};

const std::map<std::string, Between> kMixing = {
    {"cumsum", [](auto& x, auto&) { return cumsum(x, -2); }},
    {"centred", [](auto& x, auto&) { return x - reduce_mean(x, 0); }},
    {"transpose", [](auto& x, auto&) { return transpose(transpose(x)); }},
    {"reshape",
     [](auto& x, auto&) {
       return reshape(x, {-1, 2});
     }},
    {"right", [](auto& x, auto& w) { return matmul(w, x, {.transpose_b = true}); }},
    {"transposed", [](auto& x, auto&) { return matmul(x, x, {.transpose_a = true}); }},
    {"softmax", [](auto& x, auto&) { return softmax(reduce_sum(x, 1)); }},
    {"tile",
     [](auto& x, auto&) {
       return tile(x, {2, 1});
     }},
};

Value sum_of_steps(const Value& ids, const std::function<Value(const Value&)>& step) {
  return std::get<1>(while_loop([&](Value i, Value) { return i < size(ids); },
                                [&](Value i, Value sum) {
                                  return std::tuple{i + 1, sum * 0.5 + step(gather(ids, i))};
                                },
                                std::tuple{0, ids.graph().constant(0, float64)}));
}

enum class Place { top, gather_in_loop, all_in_loop, gather_in_cond, ops_in_cond };

struct Lookup : Inputs {
  Lookup(Between between, Place place, bool known, int64_t rows, const Tensor& id_list)
      : x(add(random_tensor(float64, {rows, 4}, 1), {known ? rows : unknown, 4})),
        w(add(random_tensor(float64, {4, 4}, 2), {4, 4})),
        ids(add(id_list)) {
    const auto score = [](const Value& table, const Value& at) {
      return reduce_sum(sin(gather(table, at)));
    };
    const Value table = between(x, w);
    const Value yes = size(ids) >= 0;
    if (place == Place::top) loss = score(table, ids);
    if (place == Place::gather_in_loop) {
      loss = sum_of_steps(ids, [&](const Value& id) { return score(table, id); });
    } else if (place == Place::all_in_loop) {
      loss = sum_of_steps(
          ids, [&](const Value& id) { return score(between(x, w * cast(id, float64)), id); });
    } else if (place == Place::gather_in_cond) {
      loss = cond(
          yes, [&] { return score(table, ids); }, [&] { return score(x, ids); });
    } else if (place == Place::ops_in_cond) {
      loss = score(cond(
                       yes, [&] { return between(x, w); }, [&] { return table * 2; }),
                   ids);
    }
  }

  // Checks the option against the default, and returns the table's gradient.
  Value compare() {
    graph.on_warning(ignore_warning);
    const std::vector<Value> usual = gradients(loss, {x, w});
    const std::vector<Value> kept = gradients(loss, {x, w}, {}, kKeepSparse);
    for (const int i : {0, 1}) {
      EXPECT_EQ(kept[i].has_value(), usual[i].has_value());
      if (usual[i]) {
        EXPECT_TRUE(is_near(run(kept[i], feeds), run(usual[i], feeds), 1e-10));
      }
    }
    return kept[0];
  }

  Value x, w, ids, loss;
};

const Tensor kIds = std::vector{3, 1, 3, 0};

TEST(KeepSparse, PassesEveryRowWiseOpWithTheSameValues) {
  for (const auto& [name, between] : kRowWise) {
    for (const Place place : {Place::top, Place::gather_in_loop, Place::all_in_loop,
                              Place::gather_in_cond, Place::ops_in_cond}) {
      for (const bool known : {true, false}) {
        SCOPED_TRACE(to_string(name, " at ", static_cast<int>(place), ", known: ", known));
        Lookup lookup(between, place, known, 6, kIds);
        lookup.graph.on_warning(throw_warning);
        EXPECT_TRUE(gradients(lookup.loss, lookup.x, {}, kKeepSparse)[0].is_slices());
        lookup.compare();
        Lookup(between, place, known, 6, Tensor::zeros(int32, {0})).compare();
      }
    }
  }
}

TEST(KeepSparse, FollowsRowsThatMoveWithTheSameValues) {
  const std::map<std::string, Between> moving = {
      {"padding row",
       [](auto& x, auto&) {
         return concat({x.graph().zeros({1, 4}, float64), subscript(x, {Range{1}})}, 0);
       }},
      {"shards",
       [](auto& x, auto&) {
         return concat({subscript(x, {Range{0, 2}}), tanh(x)}, 0);
       }},
      {"subscript", [](auto& x, auto&) { return subscript(x, {Range{2}}); }},
      {"dropout", [](auto& x, auto&) { return dropout(x, 0.5); }},
      {"sparse product",
       [](auto& x, auto&) {
         const Value entries = x.graph().constant({1, 2, 3}, float64);
         return sparse_dense_matmul(
             sparse_tensor({{0, 5}, {3, 1}, {3, 5}}, entries, Shape{4, x.shape()[0]}), x);
       }},
  };
  for (const auto& [name, between] : moving) {
    for (const int64_t rows : {int64_t{6}, kRows}) {  // Gathers are sunk only into the large one.
      SCOPED_TRACE(to_string(name, " of ", rows));
      EXPECT_TRUE(Lookup(between, Place::top, true, rows, kIds).compare().is_slices());
    }
  }
}

TEST(KeepSparse, StopsAtOpsThatMixRows) {
  for (const auto& [name, between] : kMixing) {
    SCOPED_TRACE(name);
    EXPECT_TRUE(Lookup(between, Place::top, false, 6, kIds).compare().is_dense());
  }
}

TEST(KeepSparse, NeedsNothingOfTheTablesSize) {
  for (const auto& [name, between] : kRowWise) {
    for (const Place place : {Place::top, Place::all_in_loop, Place::gather_in_cond}) {
      for (const bool known : {true, false}) {
        SCOPED_TRACE(to_string(name, " at ", static_cast<int>(place), ", known: ", known));
        // What a loop does not change, it computes once and whole, unless that is huge.
        const bool is_loop = place == Place::all_in_loop;
        if (is_loop && !known) continue;
        // The pass cannot tell that a broadcast to unknown sizes keeps the number of rows.
        if (!known && (name == "stretched" || name == "spread")) continue;
        Lookup lookup(between, place, known, is_loop ? 70'000 : kRows, kIds);
        Values fetches = gradients(lookup.loss, {lookup.x, lookup.w}, {}, kKeepSparse);
        fetches.push_back(lookup.loss);
        Session session(lookup.graph);
        EXPECT_LT(session.run(fetches, lookup.feeds).value().allocated_bytes(), kTableBytes / 8);
      }
    }
  }
}

TEST(KeepSparse, CopesWithARowThatIsBroadcastOnlyAtRunTime) {
  for (const int64_t rows : {1, 5}) {
    Inputs in;
    const Value a = in.add(random_tensor(float64, {5, 2}, 1), {unknown, 2});
    const Value b = in.add(random_tensor(float64, {rows, 2}, 2), {unknown, 2});
    in.graph.on_warning(ignore_warning);
    const Value loss = reduce_sum(sin(gather(tanh(a * b), {4, 2, 4})));
    const std::vector<Value> usual = gradients(loss, {a, b});
    const std::vector<Value> kept = gradients(loss, {a, b}, {}, kKeepSparse);
    for (const int i : {0, 1}) {
      EXPECT_TRUE(kept[i].is_slices());
      EXPECT_TRUE(is_near(run(kept[i], in.feeds), run(usual[i], in.feeds), 1e-12));
    }
  }
}

TEST(KeepSparse, ListsNoMoreRowsForJoinedPaths) {
  Inputs in;
  const Value source = in.add(random_tensor(float64, {5, 2}, 1), {5, 2});
  Value before = source, x = sin(source);
  for (int i = 0; i < 60; ++i) before = std::exchange(x, tanh(x + before));
  const Value loss = gather(x, 1) + gather(before, 3);
  const Value kept = gradients(loss, source, {}, kKeepSparse)[0];
  EXPECT_LE(run(size(kept.indices()), in.feeds).scalar<int>(), 4);
  EXPECT_TRUE(is_near(run(kept, in.feeds), run(gradients(loss, source)[0], in.feeds), 1e-10));
}

TEST(KeepSparse, GivesZeroToRowsThatWereNeverGathered) {
  Inputs in;
  const Value x = in.add(std::vector{0.0, 2.0}, {2});
  const Value loss = gather(log(x), 1);
  EXPECT_TRUE(std::isnan(run(gradients(loss, x)[0], in.feeds).values<double>()[0]));
  EXPECT_EQ(run(gradients(loss, x, {}, kKeepSparse)[0], in.feeds), Tensor(std::vector{0.0, 0.5}));
}

TEST(KeepSparse, UsesAValueThatIsFedOnTheWay) {
  Inputs in;
  const Value hidden = tanh(in.add(random_tensor(float64, {3, 1}, 1), {3, 1}));
  const Value w = in.add(random_tensor(float64, {1, 1}, 2), {1, 1});
  const Value grad = gradients(gather(matmul(hidden, w), 2), w, {}, kKeepSparse)[0];
  in.feeds.emplace_back(hidden, Tensor(std::vector{5.0, 6.0, 7.0}).reshaped({3, 1}));
  EXPECT_EQ(run(grad, in.feeds).values<double>()[0], 7);
}

TEST(KeepSparse, IsSuggestedOnlyWhereItHelps) {
  for (const bool helps : {true, false}) {
    Lookup lookup(helps ? kRowWise.at("softmax") : kMixing.at("cumsum"), Place::top, false, 6,
                  kIds);
    const WarningCapture capture(lookup.graph);
    gradients(lookup.loss, lookup.x);
    EXPECT_EQ(static_cast<bool>(mentions(capture.warnings().at(0).message, {"--keep-sparse"})),
              helps);
  }
}

// The loss, the weights and some rows of the table after a step, and its peak bytes.
std::pair<Results, int64_t> train(bool is_sparse) {
  constexpr int64_t kVocabulary = 1'000'000;
  Graph graph;
  graph.on_warning(throw_warning);
  const Variable table = graph.variable("table", [&] {
    return sin(cast(expand_dims(range(graph.constant(kVocabulary)), 1), float32)) *
           random_tensor(float32, {64}, 1);
  });
  const Variable w = graph.variable("w", random_tensor(float32, {64, 64}, 2, -0.2, 0.2));
  const Value ids = graph.placeholder("ids", int32, {unknown});
  const Value loss = reduce_mean(square(gather(tanh(matmul(table, w)), ids) - 1));
  const Value step = GradientDescentOptimizer(10).minimize(loss, {.keep_sparse = is_sparse});
  std::vector<int32_t> batch(1024);
  for (int i = 0; i < 1024; ++i) batch[i] = static_cast<int32_t>(i % 1000 * 7919 % kVocabulary);

  Session session(graph, {.passes = {.sink_gathers = is_sparse}});
  EXPECT_TRUE(session.run(global_variables_initializer(graph)).ok());
  const int64_t peak = session.run({loss, step}, {{ids, batch}}).value().peak_bytes();
  return {
      session.run({loss, w, gather(table, ids), gather(table, ids + 1)}, {{ids, batch}}).value(),
      peak};
}

TEST(KeepSparse, TrainsAMillionRowsInAHundredthOfTheMemory) {
  const auto [dense, dense_peak] = train(false);
  const auto [sparse, sparse_peak] = train(true);
  EXPECT_GE(dense_peak, 100 * sparse_peak);
  for (size_t i = 0; i < dense.size(); ++i) {
    EXPECT_TRUE(is_near(sparse[i].tensor(), dense[i].tensor(), 1e-5)) << "fetch " << i;
  }
}

TEST(KeepSparse, TrainsThroughALoopWithNoCopyOfTheTable) {
  for (const bool ops_inside : {false, true}) {
    Graph graph;
    graph.on_warning(throw_warning);
    const Variable table = graph.variable("table", random_tensor(float64, {70'000, 4}, 1));
    const Variable w = graph.variable("w", random_tensor(float64, {4, 4}, 2));
    const Value outside = tanh(matmul(table, w));
    const Value loss = sum_of_steps(graph.constant(kIds), [&](const Value& id) {
      return reduce_sum(gather(ops_inside ? tanh(matmul(table, w)) : outside, id));
    });
    const Value step = MomentumOptimizer(0.01).minimize(loss, {.keep_sparse = true});
    Session session(graph);
    ASSERT_TRUE(session.run(global_variables_initializer(graph)).ok());
    const Results first = session.run({loss, step}).value();
    EXPECT_LT(first.allocated_bytes(), kTableBytes / 8);
    EXPECT_LT(session.run(loss).value()[0].scalar<double>(), first[0].scalar<double>());
  }
}

TEST(SinkGathers, KeepsValuesForIdsOfAnyShape) {
  for (const auto& [name, between] : kRowWise) {
    for (const Tensor& ids :
         {Tensor(int64_t{2}), kIds.reshaped({2, 2}), Tensor::zeros(int32, {2, 0})}) {
      SCOPED_TRACE(name);
      Lookup lookup(between, Place::top, false, 6, ids);
      const Value table = between(lookup.x, lookup.w);
      run_all({gather(table, lookup.ids), shape(table), shape(table, int64)}, lookup.feeds);
      lookup.compare();
    }
  }
}

TEST(SinkGathers, RefusesABadIdInTheSameWords) {
  for (const bool known : {true, false}) {
    for (const int bad : {-1, static_cast<int>(kRows)}) {
      Lookup lookup(kRowWise.at("matmul"), Place::top, known, kRows, std::vector{1, 1, bad});
      const absl::Status sunk = Session(lookup.graph).run(lookup.loss, lookup.feeds).status();
      Session plain(lookup.graph, {.passes = Passes::none()});
      EXPECT_TRUE(mentions(sunk.ToString(), {"indices[2]"}));
      EXPECT_EQ(sunk, plain.run(lookup.loss, lookup.feeds).status());
    }
  }
}

TEST(SinkGathers, LeavesWhatIsNeededWholeOrReadByALoop) {
  Lookup lookup(kRowWise.at("unary"), Place::gather_in_loop, true, kRows, kIds);
  const Value table = tanh(lookup.x);
  for (const Values& fetches : {Values(lookup.loss), Values{gather(table, lookup.ids), table}}) {
    Session with(lookup.graph), without(lookup.graph, {.passes = {.sink_gathers = false}});
    EXPECT_EQ(with.run(fetches, lookup.feeds).value().allocated_bytes(),
              without.run(fetches, lookup.feeds).value().allocated_bytes());
  }
}

TEST(SinkGathers, ReadsTheSnapshotThatTheOpsHad) {
  Graph graph;
  const Variable table = graph.variable("table", {kRows, 4}, ones_initializer());
  const Value doubled = table * 2;
  const Value write = assign(table, graph.zeros({kRows, 4}));
  EXPECT_EQ(run_all({write, reduce_sum(gather(doubled, {7}))})[1].scalar<float>(), 8);
}

TEST(SinkGathers, FollowsALongChain) {
  Inputs in;
  Value x = in.add(random_tensor(float64, {3, 2}, 1), {unknown, 2});
  const Value source = x;
  for (int i = 0; i < 1000; ++i) x = x + sin(x) * 0.001;
  const Value rows = gather(x, {2, 0});
  run_all({rows, gradients(rows, source, {}, kKeepSparse)[0]}, in.feeds);
}

}  // namespace
}  // namespace runnel::testing
