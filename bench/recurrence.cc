#include "bench/recurrence.h"

#include <random>

#include "runnel/runnel.h"

namespace runnel::bench {
namespace {

Tensor uniform(const Shape& shape, float limit) {
  std::mt19937 bits(1);
  std::uniform_real_distribution<float> distribution(-limit, limit);
  Tensor tensor = Tensor::zeros(float32, shape);
  for (float& value : tensor.mutable_values<float>()) value = distribution(bits);
  return tensor;
}

std::function<Value(const Value&)> row_reader(Reader reader, const Value& x) {
  if (reader == Reader::gather_sparse) return [x](const Value& i) { return tanh(gather(x, i)); };
  const Value rows = tanh(x);
  if (reader == Reader::gather_dense) return [rows](const Value& i) { return gather(rows, i); };
  if (reader == Reader::slice) return [rows](const Value& i) { return subscript(rows, {i}); };
  const TensorArray array = TensorArray(x.graph(), float32, dim(x, 0)).unstack(rows);
  return [array](const Value& i) { return array.read(i); };
}

}  // namespace

Recurrence::Recurrence(const Workload& work, Reader reader, bool with_gradients,
                       const SessionOptions& options)
    : session_(graph_, options) {
  const int64_t width = work.row.dim(-1);
  const Value x = graph_.placeholder("x", float32, Shape{unknown} + work.row);
  const Value w = graph_.placeholder("w", float32, {width, width});
  const auto read = row_reader(reader, x);
  std::mt19937 bits(2);
  std::vector<int32_t> ids(work.steps);
  for (int32_t& id : ids) id = static_cast<int32_t>(bits() % work.rows);
  const auto [steps, last, total] =
      while_loop([&](Value i, Value, Value) { return i < work.steps; },
                 [&](Value i, Value h, Value sum) {
                   const Value id = work.steps != work.rows ? gather(ids, i) : i;
                   h = tanh(read(id) + matmul(h, w));
                   return std::tuple{i + 1, h, sum + h};
                 },
                 std::tuple{0, graph_.zeros(work.row), graph_.zeros(work.row)});
  const Value loss = reduce_sum(total);
  const WarningCapture capture(graph_);
  fetches_ = with_gradients ? Values(gradients(loss, {x, w})) : Values(loss);
  warned_ = !capture.warnings().empty();
  feeds_ = {{x, uniform(Shape{work.rows} + work.row, 1)}, {w, uniform({width, width}, 0.1F)}};
}

}  // namespace runnel::bench
