// Drawings and profiles.
#include <sstream>
#include <thread>

#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

int count(const std::string& text, const std::string& part) {
  int found = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

// The line of a drawing that holds `part`, or nothing.
std::string line_with(const std::string& dot, const std::string& part) {
  std::istringstream lines(dot);
  for (std::string line; std::getline(lines, line);) {
    if (line.find(part) != std::string::npos) return line;
  }
  return "";
}

std::string box(const std::string& dot, const std::string& name) {
  const std::string line = line_with(dot, "[label=\"" + name + '"');
  return line.empty() ? line_with(dot, "[label=\"" + name + "\\n") : line;
}

std::string arrow(const std::string& dot, const std::string& from, const std::string& to) {
  const auto id = [&](const std::string& name) {
    const std::string line = box(dot, name);
    return line.substr(0, line.find(' '));
  };
  return line_with(dot, id(from) + " -> " + id(to) + " [");
}

// The sum of the first `steps` rows of x, each through a cell.
Value recurrence(const Value& x, const Operand& steps) {
  return std::get<1>(while_loop([&](Value i, Value) { return i < steps; },
                                [&](Value i, Value h) {
                                  const Value next = i + 1;
                                  const Value row = gather(x, i);
                                  const NameScope scope(x.graph(), "cell");
                                  return std::tuple{next, sigmoid(h * row)};
                                },
                                std::tuple{0, x.graph().ones({4})}));
}

TEST(Dot, FoldsScopesToTheGivenDepth) {
  Graph graph;
  Value y = graph.placeholder("x", float32, {unknown, 3});
  {
    const NameScope outer(graph, "outer");
    y = exp(y);
    const NameScope inner(graph, "inner");
    y = tanh(y + 1);
  }
  const std::string folded = to_dot(y);
  EXPECT_TRUE(mentions(box(folded, "outer"), {"3 ops"}));
  EXPECT_TRUE(mentions(arrow(folded, "x", "outer"), {"(None, 3)"}));
  EXPECT_EQ(count(folded, "->"), 1);
  EXPECT_NE(arrow(to_dot(y, {.scope_depth = 1}), "outer/Exp", "outer/inner"), "");
  EXPECT_NE(arrow(to_dot(y, {.scope_depth = 2}), "outer/inner/AddV2", "outer/inner/Tanh"), "");
}

TEST(Dot, DrawsWhatIsNeededOrEverything) {
  Graph graph;
  const Value x = graph.placeholder("x", float32);
  const Value y = exp(x);
  const Value done = group(graph, {tanh(x)});
  EXPECT_EQ(box(to_dot(y), "Tanh"), "");
  EXPECT_NE(box(to_dot(graph), "Tanh"), "");
  EXPECT_TRUE(mentions(arrow(to_dot(done), "Tanh", "NoOp"), {"dotted"}));
  EXPECT_EQ(to_dot(Values()), "digraph {}\n");
}

TEST(Dot, LoopsAndBranchesAreClusters) {
  Graph graph;
  const Value x = graph.placeholder("x", float32, {unknown, 4});
  const Value y = cond(
      graph.placeholder("p", boolean, {}), [&] { return recurrence(x, 3); },
      [&] { return gather(x, 0); });
  const std::string dot = to_dot(exp(y));
  EXPECT_EQ(count(dot, "subgraph cluster_"), 4);
  EXPECT_EQ(count(dot, "dir=back"), 2);
  EXPECT_NE(arrow(dot, "p", "If"), "");
  EXPECT_NE(arrow(dot, "Less", "While"), "");
  EXPECT_NE(arrow(dot, "GatherV2", "cell"), "");
  gradients(y, x);
  EXPECT_EQ(count(to_dot(graph), "subgraph cluster_"), 8);
}

TEST(Dot, ALongChainOfCondsIsQuick) {
  Graph graph;
  const Value p = graph.placeholder("p", boolean, {});
  Value y = graph.placeholder("x", float32, {});
  const auto same = [&] { return y; };
  for (int i = 0; i < 100; ++i) y = cond(p, same, same);
  EXPECT_NE(arrow(to_dot(exp(y)), "x", "Exp"), "");
}

TEST(Dot, MarksSparseEdgesAndConversions) {
  Graph graph;
  const Value x = graph.placeholder("x", float32, {5, 4});
  const Variable table = graph.variable("table", graph.ones({5, 4}));
  const Value unused = graph.placeholder("unused", float32);
  const Value state = recurrence(-tanh(x), 3);
  const Value rows = exp(table);
  const NameScope scope(graph, "rest");
  const Value y = state * gather(rows, 1);
  const std::string dot = to_dot(y, explain_gradients(y, {x, table, unused}));
  EXPECT_TRUE(mentions(arrow(dot, "Neg", "GatherV2"), {"sparse gradient", "penwidth"}));
  EXPECT_TRUE(mentions(arrow(dot, "Tanh", "Neg"), {"sparse gradient"}));
  EXPECT_FALSE(mentions(arrow(dot, "x", "Tanh"), {"sparse"}));
  EXPECT_TRUE(mentions(box(dot, "Tanh"), {"dense, and warns", "tools_test.cc:"}));
  EXPECT_TRUE(mentions(box(dot, "Exp"), {"dense, silently"}));
  EXPECT_TRUE(mentions(box(dot, "x"), {"dense gradient"}));
  EXPECT_TRUE(mentions(box(dot, "unused"), {"no gradient"}));

  const std::string kept = to_dot(y, explain_gradients(y, {x, table}, {.keep_sparse = true}));
  EXPECT_EQ(count(kept, "makes slices dense"), 0);
  EXPECT_TRUE(mentions(arrow(kept, "table", "Exp"), {"sparse gradient"}));
}

TEST(Dot, NamesStayText) {
  Graph graph;
  const std::string name = "a\"]; b -> c <i>&lt; \\N é\n\xff\\";
  const std::string shown = R"(a\"]; b -> c <i>&amp;lt; \\N é\\n\\xff\\)";
  const Value x = graph.placeholder(name, float32, {3, 4});
  graph.placeholder(std::string(100000, 'x') + "end", float32);
  const NameScope scope(graph, name);
  recurrence(x, 3);
  const std::string dot = to_dot(graph);
  EXPECT_NE(box(dot, shown), "");
  EXPECT_TRUE(mentions(dot, {"\nlabel=\"" + shown, "xxend\""}));
  EXPECT_LT(dot.size(), 5000);
}

TEST(Dot, RefusesMistakes) {
  Graph graph, other;
  const Value x = graph.placeholder("x", float32, {});
  Value inner;
  const auto branch = [&] { return inner = exp(x); };
  cond(x > 0, branch, branch);
  EXPECT_TRUE(throws([&] { to_dot(inner); }, {"inside a while_loop or cond"}));
  EXPECT_TRUE(throws([&] { to_dot({x, other.constant(1)}); }, {"another Graph"}));
  EXPECT_TRUE(throws([&] { to_dot(x, {.scope_depth = -1}); }, {"scope_depth"}));
}

constexpr Passes kOpByOp = {.scalar_loops = false, .fuse_elementwise = false};

OpCost cost_of(const Profiler& profiler, const std::string& op) {
  for (const OpCost& cost : profiler.by_op()) {
    if (cost.op == op) return cost;
  }
  return {};
}

TEST(Profiler, CountsEveryCallAndByte) {
  Inputs inputs;
  const Value x = inputs.add(random_tensor(float32, {1000, 4}, 1));
  const Value y = recurrence(tanh(x), 1000) + recurrence(x, 500);
  for (const Passes& passes : {kOpByOp, Passes::none()}) {
    Profiler profiler;
    Session session(inputs.graph, {.passes = passes, .profiler = &profiler});
    const Results results = session.run(y, inputs.feeds).value();
    EXPECT_TRUE(is_near(results[0].tensor(), run(y, inputs.feeds)));
    EXPECT_EQ(cost_of(profiler, "Less").calls, 1502);
    EXPECT_EQ(cost_of(profiler, "Tanh").allocated_bytes, 16000);

    const std::vector<OpCost> nodes = profiler.by_node();
    int64_t bytes = 0;
    for (const OpCost& cost : nodes) bytes += cost.allocated_bytes;
    EXPECT_EQ(bytes, results.allocated_bytes());
    EXPECT_GE(nodes.front().seconds, nodes.back().seconds);
    EXPECT_TRUE(mentions(to_string(profiler), {"15.6 KiB  Tanh", "(all)", "tools_test.cc:"}));

    profiler.clear();
    EXPECT_TRUE(profiler.by_node().empty());
    EXPECT_EQ(count(profiler.chrome_trace(), "\"ph\""), 0);
  }
}

TEST(Profiler, AddsUpThreadsAndPlans) {
  Inputs inputs;
  const Value y = tanh(inputs.add(Tensor({1.0, 2.0})));
  const Value total = reduce_sum(y);
  Profiler profiler;
  Session session(inputs.graph, {.profiler = &profiler});
  const auto work = [&](const Value& fetch) {
    for (int i = 0; i < 200; ++i) EXPECT_TRUE(session.run(fetch, inputs.feeds).ok());
  };
  std::thread other(work, y);
  work(total);
  other.join();
  EXPECT_EQ(profiler.by_node().size(), 2);
  EXPECT_EQ(cost_of(profiler, "Tanh").calls, 400);
  EXPECT_TRUE(mentions(profiler.chrome_trace(), {"\"tid\": 1", "\"tid\": 2"}));
}

TEST(Profiler, ATraceDoesNotGrowWithALoop) {
  const auto trace = [](int steps) {
    Inputs inputs;
    const Value x = inputs.add(random_tensor(float32, {steps, 4}, 1));
    const NameScope scope(inputs.graph, "a\"\\\n\xff");
    Profiler profiler({.traced_calls = 5});
    Session session(inputs.graph, {.passes = kOpByOp, .profiler = &profiler});
    EXPECT_TRUE(session.run(reduce_max(recurrence(x, steps)), inputs.feeds).ok());
    return profiler.chrome_trace();
  };
  const std::string longer = trace(5000);
  EXPECT_EQ(count(longer, "\"ph\""), count(trace(50), "\"ph\""));
  EXPECT_EQ(count(longer, "\"name\": \"Less\""), 5);
  EXPECT_TRUE(mentions(longer, {"Later calls", "\"name\": \"Max\"", "\"a\\\"\\\\\\n\ufffd/"}));
  EXPECT_TRUE(throws([] { Profiler({.traced_calls = -1}); }, {"traced_calls"}));
}

}  // namespace
}  // namespace runnel::testing
