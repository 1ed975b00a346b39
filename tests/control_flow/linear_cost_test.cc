// Loops that touch one step of an outer value at a time cost bytes in proportion to their steps.
#include "runnel/runnel.h"
#include "tests/testing.h"

namespace runnel::testing {
namespace {

// Of x, which has the shape (2, steps, 3).
using Loop = std::function<Value(const Value& x)>;

Loop reading(const std::function<Value(const Value& x, const Value& i)>& read) {
  return [read](const Value& x) {
    const auto body = [&](Value i, Value h) {
      return std::tuple{i + 1, tanh(h + reduce_sum(read(x, i)))};
    };
    return std::get<1>(while_loop([&](Value i, Value) { return i < dim(x, 1); }, body,
                                  std::tuple{0, x.graph().zeros({}, x.dtype())}));
  };
}

// Each step adds a function of one row of a buffer to the next row.
Loop updating(const std::function<Value(const Value& buffer, const Value& i)>& read) {
  return [read](const Value& x) {
    const auto body = [&](Value i, Value buffer) {
      const Value row = expand_dims(tanh(read(buffer, i)), 0);
      return std::tuple{i + 1, tensor_scatter_nd_add(buffer, reshape(i + 1, {1, 1}), row)};
    };
    return reduce_sum(std::get<1>(while_loop([&](Value i, Value) { return i < dim(x, 1) - 1; },
                                             body, std::tuple{0, subscript(x, {0})})));
  };
}

// Each step reads the buffer's old value after it has made the new one.
Value reading_back(const Value& x) {
  const auto body = [&](Value i, Value h, Value buffer) {
    const Value next = tensor_scatter_nd_add(buffer, reshape(i, {1, 1}), expand_dims(h, 0));
    return std::tuple{i + 1, tanh(h + subscript(buffer, {floor_div(i, 2)})), next};
  };
  const auto [steps, h, buffer] =
      while_loop([&](Value i, Value, Value) { return i < dim(x, 1); }, body,
                 std::tuple{0, subscript(x, {1, 0}), subscript(x, {0})});
  return reduce_sum(buffer);
}

std::map<std::string, Loop> loops() {
  return {
      {"x[0][i]", reading([](Value x, Value i) { return subscript(subscript(x, {0}), {i}); })},
      {"x[:, i]", reading([](Value x, Value i) {
         return subscript(x, {Range{}, i});
       })},
      {"batch_dims", reading([](Value x, Value i) {
         return gather(x, stack({i, i}), 1, 1);
       })},
      {"reshape", reading([](Value x, Value i) {
         return gather(reshape(x, {-1, 6}), i);
       })},
      {"transpose", reading([](Value x, Value i) {
         return gather(transpose(x, {1, 0, 2}), i);
       })},
      {"scaling", reading([](Value x, Value i) {
         return subscript(x * 0.5, {1, i});
       })},
      {"chain", reading([](Value x, Value i) {
         return subscript(tanh(transpose(x * x, {1, 2, 0})), {i});
       })},
      {"in a cond", reading([](Value x, Value i) {
         const Value first = subscript(x, {0});
         return cond(
             i % 2 > 0, [&] { return gather(first, i); }, [&] { return subscript(first, {i}); });
       })},
      {"subscripted buffer", updating([](Value b, Value i) { return subscript(b, {i}); })},
      {"read after the update", reading_back},
      {"gathered buffer", updating([](Value b, Value i) { return gather(b, i); })},
  };
}

TEST(LinearCost, BytesFollowTheSteps) {
  for (const auto& [name, loop] : loops()) {
    for (const Shape& shape : {Shape{2, unknown, 3}, Shape::of_rank(3)}) {
      Graph graph;
      graph.on_warning(ignore_warning);
      const Value x = graph.placeholder("x", float32, shape);
      const Value grad = gradients(loop(x), x)[0];
      Session session(graph);
      const auto take = [&](int steps) {
        return session.run(grad, {{x, random_tensor(float32, {2, steps, 3}, 1)}}).value();
      };
      const Results few = take(200), many = take(800);
      EXPECT_LT(many.allocated_bytes(), 6 * few.allocated_bytes()) << name << ' ' << shape;
      EXPECT_LT(many.peak_bytes(), 6 * few.peak_bytes()) << name << ' ' << shape;
      const SparsityAudit audit =
          audit_sparsity(session, grad, {{x, random_tensor(float32, {2, 40, 3}, 1)}}).value();
      EXPECT_TRUE(audit.loops.empty()) << name << ' ' << shape << '\n' << audit;
    }
  }
}

TEST(LinearCost, GradientsMatchFiniteDifferences) {
  for (const auto& [name, loop] : loops()) {
    const auto function = [&loop = loop](const std::vector<Value>& in) { return loop(in[0]); };
    EXPECT_TRUE(gradients_match(function, {random_tensor(float64, {2, 4, 3}, 1)})) << name;
  }
}

TEST(LinearCost, ALoopOfNoStepsRunsNoneOfItsBody) {
  Inputs in;
  in.graph.on_warning(ignore_warning);
  const Value x = in.add(Tensor::zeros(float32, {2, 0, 3}));
  const Value y = reading([](Value v, Value i) { return gather(reshape(v, {7, 5}), i); })(x);
  EXPECT_EQ(run(gradients(y, x)[0], in.feeds).shape(), (Shape{2, 0, 3}));
}

}  // namespace
}  // namespace runnel::testing
