// The limits of docs/limits.md. Each is met with little address space to spare, as under
// `ulimit -v`, except in a build with a sanitizer, which needs terabytes of it.
#include <sys/resource.h>
#include <unistd.h>

#include "absl/base/config.h"
#include "runnel/core/graph_state.h"
#include "runnel/io/bytes.h"
#include "runnel/io/checkpoint.h"
#include "runnel/io/model.h"
#include "runnel/io/npy.h"
#include "runnel/io/save_model.h"
#include "runnel/runnel.h"
#include "tests/scratch.h"

namespace runnel::testing {
namespace {

using absl::StatusCode;

#if defined(ABSL_HAVE_ADDRESS_SANITIZER) || defined(ABSL_HAVE_THREAD_SANITIZER)
constexpr bool kHasSanitizer = true;
#else
constexpr bool kHasSanitizer = false;
#endif

class Limits : public WithScratch {
 protected:
  Limits() {
    getrlimit(RLIMIT_AS, &old_limit_);
    leave_room_for(256 << 20);
  }
  ~Limits() override { setrlimit(RLIMIT_AS, &old_limit_); }

  void leave_room_for(rlim_t bytes) const {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit limit = {pages * getpagesize() + bytes, old_limit_.rlim_max};
    if (!kHasSanitizer) setrlimit(RLIMIT_AS, &limit);
  }

  absl::Status load(const std::string& text) const {
    return Model::load(write("graph.pbtxt", text)).status();
  }

  static AssertionResult is_exhausted(const absl::Status& status, const Texts& parts) {
    return is_error(status, StatusCode::kResourceExhausted, parts);
  }

  Graph graph;
  Session session{graph, {.threads = 1}};

 private:
  rlimit old_limit_{};
};

std::string repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

// Functions f0 to f`depth`, where each calls the one before it `calls` times, and a call of the
// last.
std::string nested_calls(int depth, int calls, const std::string& innermost = "") {
  std::string text = to_string("node { name: 'y' op: 'f", depth, "' } library {");
  for (int i = 0; i <= depth; ++i) {
    text += to_string("function { signature { name: 'f", i, "' } ", i == 0 ? innermost : "");
    for (int call = 0; i > 0 && call < calls; ++call) {
      text += to_string("node_def { name: 'n", call, "' op: 'f", i - 1, "' } ");
    }
    text += "}\n";
  }
  return text + "}";
}

Value in_loops(int depth, const Value& x) {
  if (depth == 0) return x * 3;
  return std::get<1>(while_loop([](const Value& i, const Value&) { return i < 1; },
                                [&](const Value& i, const Value& y) {
                                  return std::tuple{i + 1, in_loops(depth - 1, y)};
                                },
                                std::tuple{0, x}));
}

Value in_conds(int depth, const Value& x) {
  if (depth == 0) return x * 3;
  return cond(
      x > 0, [&] { return in_conds(depth - 1, x); }, [&] { return x; });
}

TEST_F(Limits, RankAndElements) {
  const Value sizes = graph.placeholder("sizes", int64);
  const auto fill_with = [&](const std::vector<int64_t>& given) {
    return session.run(fill(sizes, 1), {{sizes, given}}).status();
  };
  EXPECT_TRUE(fill_with(std::vector<int64_t>(8, 1)).ok());
  EXPECT_TRUE(is_error(fill_with(std::vector<int64_t>(9, 1)), StatusCode::kInvalidArgument,
                       {"at most 8 axes"}));
  EXPECT_TRUE(is_error(fill_with({int64_t{1} << 32, int64_t{1} << 32}),
                       StatusCode::kInvalidArgument, {"at most 2^48 elements"}));
  EXPECT_TRUE(is_exhausted(fill_with({int64_t{1} << 48}), {"Out of memory", "Fill"}));
  EXPECT_TRUE(throws([] { RaggedTensor({1}, std::vector(8, Tensor({0, 1}))); }, {"at most 7"}));
  EXPECT_TRUE(run_fails(TensorArray(graph, float32, int64_t{1} << 31).size(), {}, {"2147483647"}));
  EXPECT_TRUE(throws([&] { split(graph.zeros({0}), 100'001); }, {"to 100000"}));
}

TEST_F(Limits, NestedLoopsAndConds) {
  const Value x = graph.placeholder("x", float32, {});
  for (const Value& y : {in_loops(256, x), in_conds(512, x)}) {
    EXPECT_EQ(run(y, {{x, 2.f}}), Tensor(6.f));
  }
  EXPECT_EQ(run(gradients(in_conds(32, in_loops(32, x)), x)[0], {{x, 2.f}}), Tensor(9.f));
  EXPECT_TRUE(throws([&] { in_loops(1'000'000, x); }, {"256 loops or 512 conds"}));
  EXPECT_TRUE(throws([&] { in_conds(513, x); }, {"nest too deep"}));
}

TEST_F(Limits, NestedCallsAndMessages) {
  EXPECT_TRUE(load(nested_calls(198, 1)).ok());
  EXPECT_TRUE(is_error(load(nested_calls(5000, 1)), StatusCode::kInvalidArgument, {"200 deep"}));
  const std::string constant =
      to_string("node_def { name: 'c' op: 'Const' attr { key: 'value' value { tensor { ",
                "dtype: DT_STRING string_val: '", std::string(100'000, 'x'), "' } } } }");
  EXPECT_TRUE(is_exhausted(load(nested_calls(14, 2, constant)), {"bytes would expand"}));

  for (const std::string& deep :
       {"node { " + repeated("attr { value { func { ", 50'000), "other: " + repeated("[", 200'000),
        repeated("other: [{", 50'000)}) {
    EXPECT_TRUE(is_error(load(deep), StatusCode::kDataLoss, {"too deep"}));
  }
  // Each of these bytes opens a group, in a field that a GraphDef does not have.
  EXPECT_TRUE(is_error(Model::load(write("graph.pb", repeated("\x7b", 1'000'000))).status(),
                       StatusCode::kDataLoss, {"is damaged"}));
}

TEST_F(Limits, Files) {
  for (const char* name : {"huge.pb", "huge.index", "huge.npy"}) {
    std::filesystem::resize_file(write(name, ""), uint64_t{1} << 31);
  }
  EXPECT_TRUE(is_exhausted(Model::load(path("huge.pb")).status(), {"huge.pb", "2147483647 bytes"}));
  EXPECT_TRUE(is_exhausted(CheckpointReader::open(path("huge")).status(), {"huge.index is too"}));
  if (kHasSanitizer) return;
  EXPECT_TRUE(is_exhausted(read_npy(path("huge.npy")).status(), {"Out of memory"}));
  EXPECT_TRUE(is_exhausted(Model::load("/dev/zero").status(), {"Out of memory"}));
}

TEST_F(Limits, AnIndexCannotHaveOneBlockReadManyTimes) {
  const auto sealed = [](std::string block, uint32_t restarts) {
    internal::append_fixed(block, restarts);
    block += '\0';
    internal::append_fixed(block, internal::Checksum().add(block).masked());
    return block;
  };
  const auto varints = [](std::initializer_list<uint64_t> numbers) {
    std::string bytes;
    for (const uint64_t number : numbers) internal::append_varint(bytes, number);
    return bytes;
  };
  const std::string empty = sealed(std::string(1000, '\0'), 250);
  std::string handles;
  for (const char key : {'a', 'b'}) handles += varints({0, 1, 3}) + key + varints({0, 1004});
  std::string footer = varints({0, 0, empty.size(), handles.size() + 4});
  footer.resize(40);
  internal::append_fixed(footer, uint64_t{0xdb4775248b80fb57});
  write("twice.index", empty + sealed(handles, 0) + footer);
  EXPECT_TRUE(
      is_error(CheckpointReader::open(path("twice")).status(), StatusCode::kDataLoss, {"overlap"}));
}

// Each variable takes the next one's value, and the last one a vector in place of its scalar.
TEST_F(Limits, ALoadedLoopIsNotBuiltAgainForEachVariable) {
  constexpr int kCount = 200;
  std::string text;
  const auto add = [&](const std::string& name, const char* op, const std::string& rest) {
    text += to_string("node { name: '", name, "' op: '", op, "' ", rest, " }\n");
  };
  const auto holding = [](const char* tensor) {
    return to_string("attr { key: 'value' value { tensor { ", tensor, " } } }");
  };
  add("first", "Const", holding("dtype: DT_FLOAT float_val: 7"));
  add("vector", "Const",
      "input: '^m0' " + holding("dtype: DT_FLOAT tensor_shape { dim { size: 2 } }"));
  add("no", "Const", "input: '^m0' " + holding("dtype: DT_BOOL"));
  add("cond", "LoopCond", "input: 'no'");
  for (int i = 0; i < kCount; ++i) {
    add(to_string('e', i), "Enter", "input: 'first' attr { key: 'frame_name' value { s: 'f' } }");
    add(to_string('m', i), "Merge",
        to_string("input: ['e", i, "', 'n", i, "'] attr { key: 'N' value { i: 2 } }"));
    add(to_string('s', i), "Switch", to_string("input: ['m", i, "', 'cond']"));
    add(to_string('n', i), "NextIteration",
        i + 1 < kCount ? to_string("input: 's", i + 1, ":1'") : "input: 'vector'");
  }
  add("y", "Exit", "input: 's0'");
  const Model model = Model::load(write("loop.pbtxt", text)).value();
  EXPECT_LT(Access::state(model.graph()).nodes.size(), kCount * kCount / 2);
  EXPECT_EQ(run(model.tensor("y").value()), Tensor(7.f));
}

TEST_F(Limits, TheTextOfStringsCounts) {
  const Value text = graph.placeholder("text", string, {});
  const Value zeros = graph.zeros({2000}, int32);
  const TensorArray array = TensorArray(graph, string, 1).write(0, text);
  const Value no_entries = sparse_tensor(Tensor::zeros(int64, {0, 1}),
                                         graph.constant(Tensor::zeros(string, {0})), {2000});
  const Value doubled = while_loop([](const Value& x) { return size(x) < 2000; },
                                   [](const Value& x) {
                                     return concat({x, x}, 0);
                                   },
                                   expand_dims(text, 0), {.shape_invariants = {{unknown}}});
  const std::vector<Feed> feeds = {{text, std::string(1 << 20, 'x')}};
  for (const Value& copies :
       {fill({2000}, text), gather(expand_dims(text, 0), zeros), array.gather(zeros), doubled,
        one_hot(zeros, 1, text, ""), sparse_fill_empty_rows(no_entries, text).sparse,
        decode_csv(fill({2000}, graph.constant(",")), {text, ""})[0]}) {
    EXPECT_TRUE(is_exhausted(session.run(copies, feeds, {.max_bytes = 20'000'000}).status(),
                             {"its limit is 20000000"}))
        << copies;
  }
  const int64_t peak = session.run(reverse(fill({4}, text), {0}), feeds).value().peak_bytes();
  EXPECT_NEAR(peak, 8 << 20, 1000);
}

TEST_F(Limits, PlanningFoldsOnlySoMuch) {
  Value doubled = graph.constant({1.f});
  for (int i = 0; i < 40; ++i) doubled = concat({doubled, doubled}, 0);
  for (const Value& huge : {doubled, fill({10'000}, graph.constant(std::string(1 << 20, 'x')))}) {
    EXPECT_TRUE(is_exhausted(session.run(huge, {}, {.max_bytes = 1'000'000}).status(),
                             {"its limit is 1000000"}));
  }
}

// Without its own checks, each of these kernels would work for minutes and then succeed.
TEST_F(Limits, ATimeoutStopsOneLongKernel) {
  const Value n = graph.placeholder("n", int32, {});
  const Value row = sparse_from_dense(graph.ones({1, n}));
  const Value side = floor_div(n, 1000);
  const Value logits = random_uniform(graph, {side, 1, 1000}, 0, 1);
  const Value dense = graph.ones({1, n});
  const Value image = graph.ones({1, side, side, 1});
  for (const Value& slow :
       {edit_distance(row, row), max_pool(image, {900, 900}, {1, 1}, Padding::same),
        ctc_beam_search_decoder(logits, {side}, {.beam_width = 5000}).log_probability,
        sparse_dense_matmul(sparse_tensor(graph.zeros({n, 2}, int64), graph.ones({n}), {1, 1}),
                            dense)}) {
    const RunOptions options = {.timeout = std::chrono::milliseconds(200)};
    EXPECT_TRUE(is_error(session.run(slow, {{n, 1'000'000}}, options).status(),
                         StatusCode::kDeadlineExceeded))
        << slow;
  }
}

TEST_F(Limits, ThreadsThatCannotStart) {
  if (kHasSanitizer) GTEST_SKIP();
  const Value total = reduce_sum(graph.ones({1000, 1000}));
  batch({graph.constant(1)}, 2, {.num_threads = 500});
  leave_room_for(64 << 20);
  {
    Session crowded(graph, {.threads = 1000});
    const absl::StatusOr<Results> results = crowded.run(total);
    ASSERT_TRUE(results.ok()) << results.status();
    EXPECT_EQ((*results)[0].tensor(), Tensor(1e6f));
  }
  Coordinator coordinator;
  start_queue_runners(session, coordinator);
  EXPECT_TRUE(is_exhausted(coordinator.join(), {"Cannot start a thread"}));
}

TEST_F(Limits, RunningOutOfMemoryIsAStatus) {
  if (kHasSanitizer) GTEST_SKIP();
  leave_room_for(1 << 30);
  const Value x = graph.placeholder("x", float32);
  Value y = x;
  for (int i = 0; i < 20'000; ++i) y = -y;
  ASSERT_TRUE(save_graph_def(path("graph.pb"), {{"y", y}}).ok());
  const Value large = graph.ones({1 << 28});

  // This takes what the heap has free, so that there is only the room that is left on purpose.
  leave_room_for(0);
  std::vector<std::string> ballast;
  EXPECT_THROW(while (true) ballast.emplace_back(1 << 16, ' '), std::bad_alloc);
  for (int attempt = 0; attempt < 3; ++attempt) {
    leave_room_for(1 << 20);
    EXPECT_TRUE(is_exhausted(Model::load(path("graph.pb")).status(), {"Out of memory"}));
    EXPECT_TRUE(is_exhausted(session.run(y, {{x, 1.f}}).status(), {"Out of memory"}));
    EXPECT_TRUE(is_exhausted(session.run(large).status(), {"Out of memory"}));
  }
  leave_room_for(1 << 30);
  EXPECT_EQ(session.run(y, {{x, 1.f}}).value()[0].tensor(), Tensor(1.f));
}

TEST_F(Limits, ALongChainNeedsNoStack) {
  leave_room_for(rlim_t{2} << 30);
  const Value x = graph.placeholder("x", float32, {2});
  const Value one = graph.constant(1.f);
  Value y = x;
  for (int i = 0; i < (kHasSanitizer ? 4000 : 100'000); ++i) y = i % 2 == 0 ? y + one : -y;
  const Value slope = gradients(y * x, x)[0];
  EXPECT_EQ(run(slope, {{x, {1.f, 2.f}}}), Tensor({2.f, 4.f}));

  ASSERT_TRUE(save_graph_def(path("chain.pb"), {{"slope", slope}}).ok());
  const Model model = Model::load(path("chain.pb")).value();
  const std::vector<Feed> feeds = {{model.tensor("x").value(), {1.f, 2.f}}};
  EXPECT_EQ(Session(model.graph()).run(model.tensor("slope").value(), feeds).value()[0].tensor(),
            Tensor({2.f, 4.f}));
}

}  // namespace
}  // namespace runnel::testing
